package transport

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/tiercache/tiercache/internal/tally"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// health is what the shards' states add up to.
type health struct {
	failures, refusals atomic.Uint64
	latency            tally.Latency
	lastError          atomic.Pointer[timedError]
	refusalLog         rate.Sometimes
	// tried is set once the log's shard has come into use or failed to, and contacted once it has come into use.
	tried, contacted atomic.Bool
	changed          wait.Broadcast
	failingFor       atomic.Int64 // a time.Duration

	reporting sync.Mutex // guards reported, and keeps the calls of reachable in order
	reported  *bool
	reachable func(up bool)
}

type timedError struct {
	err error
	at  time.Time
}

// Up reports whether the log's shard is in use.
func (t *Transport) Up() bool { return t.LogShard().Up() }

// AllUp reports whether every shard is in use.
func (t *Transport) AllUp() bool {
	return !slices.ContainsFunc(t.Shards(), func(sh *Shard) bool { return !sh.Up() })
}

// Changed returns a channel that is closed when a shard next comes into use or goes out of it, or slots move.
func (t *Transport) Changed() <-chan struct{} { return t.health.changed.Next() }

// Health returns the shards' states and the counters.
func (t *Transport) Health() wire.Health {
	h := &t.health
	status := wire.Health{Up: true, Failures: h.failures.Load(), Refusals: h.refusals.Load(), Latency: &h.latency}
	for _, sh := range t.Shards() {
		shard := wire.Shard{Address: sh.Addr, Up: sh.Up(), Failures: sh.failures.Load()}
		if pace := sh.pinger.pace(); shard.Up {
			shard.Slow, shard.RoundTrip = pace.slow, pace.roundTrip
		}
		status.Slow, status.RoundTrip = status.Slow || shard.Slow, max(status.RoundTrip, shard.RoundTrip)
		if last := sh.lastError.Load(); last != nil {
			shard.LastError = last.err.Error()
		}
		status.Up, status.Shards = status.Up && shard.Up, append(status.Shards, shard)
	}
	if last := h.lastError.Load(); last != nil {
		status.LastError, status.LastErrorAt = last.err.Error(), last.at
	}
	return status
}

// reportChange calls reachable if the log's shard has come into use or gone out of it, and wakes all who wait for a change.
func (t *Transport) reportChange(ofLogShard bool) {
	h := &t.health
	h.reporting.Lock()
	defer h.reporting.Unlock()
	if up := t.Up(); t.Life.Err() == nil && (h.reported == nil || *h.reported != up) {
		h.reported = &up
		h.reachable(up)
	}
	if ofLogShard {
		h.tried.Store(true)
	}
	h.changed.Notify()
}

func (t *Transport) noteRefusal(err error) {
	t.health.refusals.Add(1)
	t.health.lastError.Store(&timedError{err, time.Now()})
	t.health.refusalLog.Do(func() {
		t.Logger.Error("Redis refuses a command; unless it is out of memory, ACL LOG names the command to allow", "error", err)
	})
}
