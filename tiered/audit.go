package tiered

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// auditGrace is how long a write may take from its commit until this instance hears of it.
	// An entry that differs from the database for less than that is not wrong.
	auditGrace = 2 * time.Second
	// maxAudits bounds the entries that a cache is comparing at once.
	maxAudits = 64
)

// AuditStats counts the sampled answers that were compared with the database.
type AuditStats struct {
	Right uint64 `json:"right"`
	Wrong uint64 `json:"wrong"`
	// Skipped counts samples without a verdict: the budget had no room, the load failed, or the row was changing.
	Skipped uint64 `json:"skipped"`
}

// auditor compares a sample of fresh hits with the database, and repairs those that are wrong.
type auditor[K comparable, V any] struct {
	share    float64
	keys     entry.Keys[K]
	l1       local.View[K, V]
	loader   *loader[K, V]
	life     *lifetime
	upToDate func() bool
	repair   func(entry.Key[K])

	right, wrong, skipped atomic.Uint64

	mu      sync.Mutex                 // guards samples
	samples map[*entry.Entry[V]]uint64 // for each entry that is being compared, how many sampled hits the result will count for
}

func (a *auditor[K, V]) sample(key K, e *entry.Entry[V]) {
	if e == nil || rand.Float64() >= a.share || !a.begin(e) {
		return
	}
	owned, _, _ := a.keys.Of(key) // L1 holds no key without a text
	// Close does not wait for this goroutine, on which the user's loader runs.
	go func() {
		verdict := &a.skipped
		defer func() { verdict.Add(a.end(e)) }()
		if verdict = a.judge(owned, e); verdict == &a.wrong {
			a.repair(owned)
		}
	}()
}

func (a *auditor[K, V]) begin(e *entry.Entry[V]) (first bool) {
	spare := a.loader.database.guard.HasSpare()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.samples[e] == 0 && (len(a.samples) >= maxAudits || !spare) {
		a.skipped.Add(1)
		return false
	}
	a.samples[e]++
	return a.samples[e] == 1
}

func (a *auditor[K, V]) end(e *entry.Entry[V]) (samples uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	samples = a.samples[e]
	delete(a.samples, e)
	return samples
}

// judge returns the counter of its verdict. An entry is wrong only if the database
// has the same other row twice, and no write of the key is heard in between.
func (a *auditor[K, V]) judge(key entry.Key[K], e *entry.Entry[V]) *atomic.Uint64 {
	first := a.load(key)
	switch {
	case first == nil || first.Value.Version().Below(e.Value.Version()): // a replica that lags
		return &a.skipped
	case a.sameRow(first, e):
		return &a.right
	case !wait.Sleep(a.life, auditGrace) || !a.trusted(key, e):
		return &a.skipped
	}
	if second := a.load(key); second == nil || !a.sameRow(first, second) || !a.upToDate() || !a.trusted(key, e) {
		return &a.skipped
	}
	return &a.wrong
}

// trusted reports whether no write of the key has been heard since e was stored, and none can have been missed.
func (a *auditor[K, V]) trusted(key entry.Key[K], e *entry.Entry[V]) bool {
	return a.l1.Peek(key.Key) == e && !a.l1.IsSuspect(e)
}

// load returns nil if the database gives no answer to compare with.
func (a *auditor[K, V]) load(key entry.Key[K]) *entry.Entry[V] {
	waiters := []waiter[K, V]{{key: key}}
	a.loader.loadAlone(a.life, waiters, request[K, V]{kind: kindAudit})
	if s := &waiters[0].call.State; s.err == nil && s.stale == nil && !s.unconfirmed {
		// The row is compared again seconds later, and the loader may have changed it by then.
		if item := &s.draft.Value; item.Found && crash.Contain(func() error { item.Row = a.loader.maker.Keep(item.Row); return nil }) != nil {
			return nil
		}
		return &s.draft.Entry
	}
	return nil
}

func (a *auditor[K, V]) sameRow(x, y *entry.Entry[V]) bool {
	return x.Value.Found == y.Value.Found && (!x.Value.Found || a.loader.maker.Same(x.Value.Row, y.Value.Row))
}

func (a *auditor[K, V]) stats() *AuditStats {
	if a == nil {
		return nil
	}
	return &AuditStats{Right: a.right.Load(), Wrong: a.wrong.Load(), Skipped: a.skipped.Load()}
}

// upToDate reports whether this instance has heard of the writes made a moment ago.
func (g *Group) upToDate() bool {
	s := g.redisStats(false)
	return s == nil || s.Up && s.Following && s.LogLag < auditGrace/2
}
