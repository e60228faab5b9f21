// Package drill puts a fleet of caches through faults under load, and checks
// what they answer and what their database sees.
//
//   - What to run: scenario.go lists the scenarios and fault.go the faults. stampede.go, smallfaults.go, brownout.go
//     and soak.go have the scenarios that need code of their own. contender.go is what a cache must provide, and
//     tiercache.go provides it for this library.
//   - A run: command.go and settings.go read the flags, run.go starts the fleet, host.go ties Redis to the run,
//     traffic.go sends the load, and database.go is the simulated database. A brown-out has those of limited.go
//     and postgres.go in its place.
//   - The outcome: member.go judges each answer, record.go keeps the measurements, promise.go and target.go check them,
//     and report.go and chart.go show them.
package drill

import (
	"context"

	"github.com/tiercache/tiercache/degrade"
)

// Contender is a cache that can be drilled.
type Contender struct {
	Name string
	// Open starts one instance of the fleet.
	Open func(Env) (Instance, error)
	// Bound is set if the cache makes tiercache's promises, so that a broken one fails the drill.
	Bound bool
	// Cluster is nil if the cache is not set up for Redis Cluster, and sits out a scenario that needs one.
	Cluster *ClusterKeys
}

// ClusterKeys tells a drill which shard holds what.
type ClusterKeys struct {
	// Row is the Redis key of a row, and Log the one through which instances hear of writes.
	Row func(id int64) string
	Log string
}

// Env is what an instance is built from.
type Env struct {
	Settings
	// RedisURL is in the form that l2.Config takes. RedisAddr is empty for a Cluster.
	RedisURL, RedisAddr string
	// Query reads rows from the database in one call, and leaves out the absent ones.
	Query func(ctx context.Context, ids []int64) (map[int64]Row, error)
}

// Instance is one process's cache.
type Instance struct {
	// Get returns or wraps tiered.ErrNotFound for an absent row.
	Get func(ctx context.Context, id int64) (Row, error)
	// Write tells the cache of a committed row. If it returns nil, this instance may not answer with an older one.
	Write func(ctx context.Context, row Row) error
	Close func()
	// GetMany warms the cache. Without it, Get does.
	GetMany func(ctx context.Context, ids []int64) (map[int64]Row, error)
	// Level is nil for a cache without levels.
	Level func() degrade.Level
}
