package drill

import (
	"cmp"
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/testserver"
)

type scenario struct {
	name, title string
	plan        func(Settings) plan
	fleet       int  // the default number of instances; 0 means 1
	cold        bool // the caches start empty
	spare       bool // the last instance starts empty, and gets none of the usual load
	cluster     bool // Redis is a Cluster
	onRequest   bool // left out of "all"
	// adjust overrules the flags that would blur what the scenario checks.
	adjust func(*Settings)
	// database is set for a brown-out, whose load follows from that database's capacity.
	database func(testserver.TB, Settings) *limitedDatabase
	// drive makes the load and the faults. The default is [run.driveFaults].
	drive   func(*run, context.Context)
	targets []target
}

var scenarios = []scenario{
	{name: "stampede", title: "1,000 callers on one cold key", plan: stampedePlan, fleet: 4, cold: true,
		drive: (*run).driveStampede, targets: []target{lastWaiterPrompt}},
	{name: "mass-expiry", title: "All keys expire together", plan: massExpiryPlan},
	{name: "absent-flood", title: "A flood of absent keys", plan: once(absentFlood, 3*time.Second)},
	{name: "redis-frozen", title: "Redis frozen", plan: once(redisFrozen, 6*time.Second), targets: []target{allAnswered, p99Low}},
	{name: "redis-killed", title: "Redis killed", plan: once(redisKilled, 5*time.Second)},
	{name: "redis-flushed", title: "Redis flushed", plan: once(redisFlush, 3*time.Second)},
	{name: "db-slow", title: "Database slow", plan: once(databaseSlow, 5*time.Second)},
	{name: "db-down", title: "Database down", plan: once(databaseDown, 5*time.Second), targets: []target{allAnswered, databaseSpared}},
	{name: "both-down", title: "Redis and the database down", plan: once(bothDown, 5*time.Second)},
	{name: "surge", title: "Five times the traffic", plan: once(surge, 4*time.Second)},
	{name: "cold-start", title: "A start with both tiers empty", plan: coldStartPlan, cold: true},
	{name: "bad-row", title: "One row cannot be loaded", plan: once(oneBadRow, 6*time.Second),
		adjust: withoutStaleValues, drive: (*run).driveBadRow},
	{name: "burst", title: "20,000 reads at once, all in Redis", plan: burstPlan, fleet: 2, spare: true,
		adjust: withRoomForBurst, drive: (*run).driveBurst},
	{name: "lost-write", title: "A restart of Redis loses one write", plan: once(fault{}, 3*time.Second), fleet: 3, spare: true,
		adjust: withoutOtherLoads, drive: (*run).driveLostWrite},
	{name: "shard-away", title: "One Cluster shard of three away", plan: once(fault{}, 6*time.Second), fleet: 3, spare: true, cluster: true,
		adjust: withoutOtherLoads, drive: (*run).driveShardAway},
	{name: "brownout", title: "Twice what the database can answer", plan: once(overload, overloadLength), fleet: 8, cold: true,
		adjust: withLibraryDefaults, database: queueingDatabase},
	{name: "brownout-contended", title: "Twice what a database with contention can answer", plan: once(overload, overloadLength), fleet: 8, cold: true,
		adjust: withLibraryDefaults, database: contendedDatabase},
	{name: "brownout-postgres", title: "Twice what PostgreSQL can answer", plan: once(overload, overloadLength), fleet: 8, cold: true,
		adjust: withLibraryDefaults, database: postgresDatabase, onRequest: true},
	{name: "soak", title: "Recurring faults", plan: soakPlan, fleet: 2, onRequest: true, drive: (*run).driveSoak},
}

func once(f fault, length time.Duration) func(Settings) plan {
	return func(s Settings) plan {
		end := s.Lead + cmp.Or(s.Fault, length)
		return plan{episodes: []episode{{f, s.Lead, end}}, length: end + s.Recovery}
	}
}

// massExpiryPlan needs no fault: the keys were warmed together, just before the run.
func massExpiryPlan(s Settings) plan {
	s.Lead = s.TTL * 3 / 4
	return once(fault{}, s.TTL/4+3*time.Second)(s)
}

func coldStartPlan(s Settings) plan {
	s.Lead = 0
	return once(fault{}, 4*time.Second)(s)
}
