package tiered

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// GroupStats is a snapshot of a group. Counters run from its start.
type GroupStats struct {
	Name string `json:"name"`
	// Guard has the level, its reason and history, and the database's budget.
	Guard degrade.Stats `json:"guard"`
	// Redis is nil for L1 alone.
	Redis    *RedisStats    `json:"redis"`
	Switches []SwitchStatus `json:"switches"`
	Caches   []CacheStats   `json:"caches"`
}

// RedisStats is a snapshot of a group's second tier.
type RedisStats struct {
	// Up is false while Redis's breaker is open.
	Up       bool `json:"up"`
	Bypassed bool `json:"bypassed"`
	// Following is set while this instance hears of the others' writes.
	Following bool `json:"following"`
	// LogLag is the time since the log was last read to its end, less half a second.
	LogLag time.Duration `json:"log_lag_ns"`
	// Outbox is how many writes Redis has yet to get.
	Outbox int `json:"outbox"`
	// Failures counts timeouts and broken connections.
	Failures uint64 `json:"failures"`
	// Refusals counts requests that Redis turned down, for an ACL or for lack of memory.
	Refusals uint64 `json:"refusals"`
	// Gaps counts the times that this instance missed part of the log.
	Gaps uint64 `json:"gaps"`
	// Losses counts the times that Redis came back empty or with an older history.
	Losses uint64 `json:"losses"`
	// Sent and Received count invalidations.
	Sent        uint64    `json:"sent"`
	Received    uint64    `json:"received"`
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Latency is of round trips, each of which may carry many callers' commands.
	Latency Histogram `json:"-"`
}

// CacheStats is a snapshot of a cache. Counters run from its start.
type CacheStats struct {
	Name     string `json:"name"`
	Optional bool   `json:"optional"`
	Static   bool   `json:"static"`
	// Breaker is the state of the database's breaker: "closed", "open" or "half-open".
	Breaker  string       `json:"breaker"`
	Answers  AnswerStats  `json:"answers"`
	Loads    LoadStats    `json:"loads"`
	Refusals RefusalStats `json:"refusals"`
	Writes   WriteStats   `json:"writes"`
	L1       L1Stats      `json:"l1"`
	// Filter is nil without one.
	Filter *FilterStats `json:"filter"`
	// Undecodable counts entries in Redis that were damaged, foreign or of another schema.
	Undecodable uint64 `json:"undecodable"`
	// Unstorable counts values that could not be encoded or were too long.
	Unstorable uint64 `json:"unstorable"`
	// Outdated counts writes and loads that were older than the version known.
	Outdated uint64 `json:"outdated"`
}

// AnswerStats counts reads, key by key. A tier's answers include not-found.
type AnswerStats struct {
	L1       uint64 `json:"l1"`
	L2       uint64 `json:"l2"`
	Source   uint64 `json:"source"`
	Fallback uint64 `json:"fallback"`
	// Stale is the part of L1 and L2 that was stale.
	Stale uint64 `json:"stale"`
	// Shared counts reads that joined another's flight.
	Shared uint64 `json:"shared"`
	// Invalid counts reads that ValidKey turned away.
	Invalid uint64 `json:"invalid"`
	// Errors counts reads that ended with an error other than not-found.
	Errors uint64 `json:"errors"`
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
	// LeaseWait counts waits for another instance's load that ran out of time.
	LeaseWait uint64 `json:"lease_wait"`
}

// WriteStats counts this instance's writes.
type WriteStats struct {
	Sets    uint64 `json:"sets"`
	Deletes uint64 `json:"deletes"`
	Clears  uint64 `json:"clears"`
	// Pending is the part of those that went to the outbox.
	Pending uint64 `json:"pending"`
}

// L1Stats describes a cache's first tier.
type L1Stats struct {
	Entries int64 `json:"entries"`
	// Bytes is the entries' size with their overhead. It is 0 under MaxEntries.
	Bytes int64 `json:"bytes"`
	// Fill is the share of the budget that is in use.
	Fill      float64 `json:"fill"`
	Evictions uint64  `json:"evictions"`
}

// FilterStats describes a cache's Bloom filter.
type FilterStats struct {
	// State is "ready" while the filter turns keys away. Otherwise it says why not:
	// "unbuilt", "incomplete" (cleared, or writes were missed), "cut-off" (from the log) or "too-old".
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
	stats := GroupStats{Name: g.name, Guard: g.guard.Stats(), Redis: g.redisStats(), Caches: []CacheStats{}}
	for _, c := range g.members() {
		stats.Caches = append(stats.Caches, c.Stats())
	}
	stats.Switches = slices.AppendSeq([]SwitchStatus{}, maps.Values(g.switchesOn()))
	slices.SortFunc(stats.Switches, func(a, b SwitchStatus) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Cache, b.Cache))
	})
	return stats
}

func (g *Group) redisStats() *RedisStats {
	if g.store == nil {
		return nil
	}
	s := g.store.Status()
	return &RedisStats{
		Up: s.Up, Bypassed: g.board.Bypass.Load(), Following: s.Following, LogLag: s.Lag, Outbox: s.Outbox,
		Failures: s.Failures, Refusals: s.Refusals, Gaps: s.Gaps, Losses: s.Losses, Sent: s.Sent, Received: s.Received,
		LastError: s.LastError, LastErrorAt: s.LastErrorAt, Latency: histogramOf(s.Latency),
	}
}
