package tiered

import (
	"cmp"
	"slices"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// GroupStats is a snapshot of a group. Counters run from its start.
type GroupStats struct {
	Name string `json:"name"`
	// Instance is what [Group.Instance] returns.
	Instance string `json:"instance"`
	// Guard has the level, its reason and history, and the database's budget.
	Guard degrade.Stats `json:"guard"`
	// Redis is nil for L1 alone.
	Redis    *RedisStats    `json:"redis"`
	Switches []SwitchStatus `json:"switches"`
	Caches   []CacheStats   `json:"caches"`
	Tags     TagStats       `json:"tags"`
	Feeds    []FeedStats    `json:"feeds"`
	// Warnings are those of all the caches.
	Warnings []Warning `json:"warnings"`
	// PendingLifts names the switches that were lifted here, and may be on elsewhere until Redis hears of it.
	PendingLifts []SwitchStatus `json:"pending_lifts,omitempty"`
	// Unconfirmed has the journal's entries for the changes that operators have made here, and that Redis has yet to confirm.
	Unconfirmed []JournalEntry `json:"unconfirmed"`
}

// RedisStats is a snapshot of a group's second tier.
type RedisStats struct {
	// Up is false while Redis, or any of its Shards, is out of use.
	Up       bool `json:"up"`
	Bypassed bool `json:"bypassed"`
	// Slow is set while any of the Shards is slow, and RoundTrip is the longest of theirs.
	Slow      bool          `json:"slow"`
	RoundTrip time.Duration `json:"round_trip_ns"`
	// Following is set while this instance hears of the others' writes.
	Following bool `json:"following"`
	// LogLag is for how long the writes in the log may have gone unheard. It is 0 while all is well.
	LogLag time.Duration `json:"log_lag_ns"`
	// Outbox is how many writes Redis has yet to get.
	Outbox int `json:"outbox"`
	// OutboxBytes is the memory that they take, as l2.Config.OutboxBytes counts it.
	OutboxBytes int64 `json:"outbox_bytes"`
	// Failures counts timeouts and broken connections.
	Failures uint64 `json:"failures"`
	// Refusals counts requests that Redis turned down, for an ACL or for lack of memory.
	Refusals uint64 `json:"refusals"`
	// Gaps counts the times that this instance missed part of the log.
	Gaps uint64 `json:"gaps"`
	// Losses counts the times that all entries in Redis were lost: it came back empty,
	// or with an older history whose missing writes could not be replayed.
	Losses uint64 `json:"losses"`
	// Replays counts the times that Redis lost writes and the fleet repeated them.
	// Replayed counts the keys and Clears that this instance sent for that.
	Replays  uint64 `json:"replays"`
	Replayed uint64 `json:"replayed"`
	// Sent and Received count invalidations.
	Sent        uint64    `json:"sent"`
	Received    uint64    `json:"received"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Latency is of round trips, each of which may carry many callers' commands.
	Latency Histogram `json:"-"`
	// Shards are the masters, by address: one, unless Redis is a Cluster.
	Shards []ShardStats `json:"shards"`
}

// ShardStats is a snapshot of one Redis master.
type ShardStats struct {
	// Address is "FailoverClient" under Sentinel. It is empty for a wrapped
	// client, and for the masters of a Cluster that are not known yet.
	Address string `json:"address"`
	// Up is false while its keys are served from L1 and the database.
	Up bool `json:"up"`
	// Slow is set while it is in use, but has lately taken a quarter of l2.Config.Timeout or more to answer.
	Slow bool `json:"slow"`
	// RoundTrip is the median time of its recent pings. It is 0 while it is out of use, and before the first ping.
	RoundTrip time.Duration `json:"round_trip_ns"`
	Failures  uint64        `json:"failures"`
	LastError string        `json:"last_error,omitempty"`
}

// CacheStats is a snapshot of a cache. Counters run from its start.
type CacheStats struct {
	Name        string `json:"name"`
	Optional    bool   `json:"optional"`
	Static      bool   `json:"static"`
	PassThrough bool   `json:"pass_through"`
	HasFallback bool   `json:"has_fallback"`
	// Breaker is the state of the database's breaker: "closed", "open" or "half-open".
	Breaker  string       `json:"breaker"`
	Answers  AnswerStats  `json:"answers"`
	Loads    LoadStats    `json:"loads"`
	Refusals RefusalStats `json:"refusals"`
	Writes   WriteStats   `json:"writes"`
	L1       L1Stats      `json:"l1"`
	// Filter is nil without one.
	Filter *FilterStats `json:"filter"`
	// RenewedAhead counts the entries that were replaced before they expired, by a load or by a newer entry from Redis.
	RenewedAhead uint64 `json:"renewed_ahead"`
	// Lag is what [Result.Lag] is at present, and MaxLag is [Config.MaxLag].
	Lag    time.Duration `json:"lag_ns"`
	MaxLag time.Duration `json:"max_lag_ns"`
	Checks CheckStats    `json:"checks"`
	// Undecodable counts entries in Redis that were damaged, foreign or of another schema.
	Undecodable uint64 `json:"undecodable"`
	// Unstorable counts values that were too long or too deep, or had invalid tags.
	Unstorable uint64 `json:"unstorable"`
	// Outdated counts writes and loads that were older than the version known.
	Outdated uint64 `json:"outdated"`
	// DroppedByTag counts the reads that passed over an entry because one of its tags had been invalidated.
	DroppedByTag DropStats `json:"dropped_by_tag"`
	// BackingOff is how many keys are not loaded at present, because their loads fail while others succeed.
	BackingOff int `json:"backing_off"`
	// LastError is that of the last load that failed, even if a stand-in hid it from every caller.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	Warnings    []Warning `json:"warnings"`
	// Audit is nil unless Config.Audit is set.
	Audit *AuditStats `json:"audit"`
}

// AnswerStats counts reads, key by key. A tier's answers include not-found.
type AnswerStats struct {
	L1       uint64 `json:"l1"`
	L2       uint64 `json:"l2"`
	Source   uint64 `json:"source"`
	Fallback uint64 `json:"fallback"`
	// Stale is the part of L1 and L2 that was stale.
	Stale uint64 `json:"stale"`
	// Shared counts reads that joined another's call.
	Shared uint64 `json:"shared"`
	// Invalid counts reads that ValidKey turned away.
	Invalid uint64 `json:"invalid"`
	// Errors counts reads that ended with an error other than not-found.
	Errors uint64 `json:"errors"`
	// SoftTimeouts is the part of Stale that SoftTimeout caused.
	SoftTimeouts uint64 `json:"soft_timeouts"`
	// Unshared counts reads that loaded for themselves, as under NoStore and the pass-through switch.
	Unshared uint64 `json:"unshared"`
	// PastMaxLag counts reads that nothing cached could answer, because of this cache's MaxLag or that of the cache whose loader made them.
	PastMaxLag uint64 `json:"past_max_lag"`
	// Misses counts calls of GetIfPresent that found nothing.
	Misses uint64 `json:"misses"`
}

// LoadStats counts calls of the loaders by outcome. A batch is one call.
type LoadStats struct {
	Found    uint64    `json:"found"`
	NotFound uint64    `json:"not_found"`
	Failed   uint64    `json:"failed"`
	TimedOut uint64    `json:"timed_out"`
	Panicked uint64    `json:"panicked"`
	Latency  Histogram `json:"-"`
}

// Total is the number of calls that have ended.
func (s LoadStats) Total() uint64 { return s.Found + s.NotFound + s.Failed + s.TimedOut + s.Panicked }

// RefusalStats counts loads that were not made, by reason.
type RefusalStats struct {
	Rate        uint64 `json:"rate"`
	Concurrency uint64 `json:"concurrency"`
	Breaker     uint64 `json:"breaker"`
	Level       uint64 `json:"level"`
	Static      uint64 `json:"static"`
	// Abandoned counts loads that were dropped from the queue because all their callers had left.
	Abandoned uint64 `json:"abandoned"`
	// LeaseWait counts waits for another instance's load that ran out of time.
	LeaseWait uint64 `json:"lease_wait"`
	// Backlog counts reads that found too many of this instance's calls waiting for a Redis that answers.
	Backlog uint64 `json:"backlog"`
	// Backoff counts loads of keys that were backing off.
	Backoff uint64 `json:"backoff"`
}

// WriteStats counts this instance's writes.
type WriteStats struct {
	Sets    uint64 `json:"sets"`
	Deletes uint64 `json:"deletes"`
	Clears  uint64 `json:"clears"`
	// Pending is the part of those that went to the outbox.
	Pending uint64 `json:"pending"`
}

// FilterStats describes a cache's Bloom filter.
type FilterStats struct {
	// State is "ready" while the filter turns keys away. Otherwise it says why not:
	// "unbuilt", "incomplete" (cleared, or writes were missed), "cut-off" (from the log or a feed) or "too-old".
	State    string `json:"state"`
	Building bool   `json:"building"`
	// Keys is an estimate, and Fill its share of Capacity.
	Keys       int       `json:"keys"`
	Capacity   int       `json:"capacity"`
	Fill       float64   `json:"fill"`
	Rejections uint64    `json:"rejections"`
	Builds     uint64    `json:"builds"`
	BuiltAt    time.Time `json:"built_at,omitzero"`
	LastError  string    `json:"last_error,omitempty"`
}

// Histogram counts durations. Counts[i] is of those above Bounds[i-1] and up to
// Bounds[i], and the one further count is of those above the last bound.
type Histogram struct {
	Bounds []time.Duration
	Counts []uint64
	Sum    time.Duration
}

// Stats returns a snapshot of the group and its caches.
func (g *Group) Stats() GroupStats {
	stats := GroupStats{Name: g.name, Guard: g.guard.Stats(), Redis: g.redisStats(g.switches.Bypass.Load()), Switches: []SwitchStatus{}, Caches: []CacheStats{}}
	stats.Instance, stats.Warnings, stats.Tags, stats.Feeds = g.instance, []Warning{}, g.tagStats(), g.feedStats()
	stats.Unconfirmed = journalEntries(g.journal.Pending())
	for _, c := range g.allCaches() {
		cache := c.Stats()
		stats.Caches, stats.Warnings = append(stats.Caches, cache), append(stats.Warnings, cache.Warnings...)
	}
	for _, sw := range g.switches.On() {
		stats.Switches = append(stats.Switches, SwitchStatus(sw))
	}
	if stats.Redis != nil {
		for _, sw := range g.switches.PendingLifts() {
			stats.PendingLifts = append(stats.PendingLifts, SwitchStatus(sw))
		}
	}
	slices.SortFunc(stats.Switches, func(a, b SwitchStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Cache, b.Cache))
	})
	return stats
}
