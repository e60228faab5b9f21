package l1

import (
	"runtime"
	"sync"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// Ristretto takes counts in batches, and drops them when three batches wait. A large
	// cache makes room less often, so its batches must be larger for a busy process to lose none.
	minCountBatch, maxCountBatch = 64, 4096
	// cleanupSeconds keeps Ristretto's timer quiet. It is given no deadlines to clean up after.
	cleanupSeconds = 24 * 60 * 60
)

// admission is Ristretto, which knows how often each key was used and says which of some entries must go. It holds
// entries only while it judges them, since its own record of an entry takes more heap than most values.
// Anyone may call count. The other methods can block, and are for the cache's own goroutine.
type admission struct {
	alive            sync.RWMutex // keeps count away from a Ristretto that is closing, which would panic
	ristretto        *ristretto.Cache[uint64, struct{}]
	counters         int64
	batch, recounted int64 // how many counts Ristretto takes at once, and how many recount has made since it last yielded

	losers map[uint64]bool // Ristretto's goroutine adds to it during judge
}

// start replaces Ristretto by one that has counted nothing.
func (a *admission) start(counters, entries int64) {
	a.stop()
	a.batch, a.recounted = min(max(entries/slackShare, minCountBatch), maxCountBatch), 0
	fresh, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:            counters,
		MaxCost:                1, // until judge sets it
		BufferItems:            a.batch,
		IgnoreInternalCost:     true,
		TtlTickerDurationInSec: cleanupSeconds,
		KeyToHash:              func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnReject:               func(item *ristretto.Item[struct{}]) { a.losers[item.Key] = true },
		OnEvict:                func(item *ristretto.Item[struct{}]) { a.losers[item.Key] = true },
	})
	if err != nil {
		panic(err) // only for a setting that is not positive
	}
	a.alive.Lock()
	defer a.alive.Unlock()
	a.ristretto, a.counters, a.losers = fresh, counters, map[uint64]bool{}
}

func (a *admission) stop() {
	a.alive.Lock()
	defer a.alive.Unlock()
	a.ristretto.Close()
	a.ristretto, a.counters, a.losers = nil, 0, nil
}

// count tells Ristretto of so many uses of a key. They are dropped if it is too busy or not running.
func (a *admission) count(hash uint64, by uint32) {
	if a.alive.TryRLock() {
		for range by {
			a.ristretto.Get(hash)
		}
		a.alive.RUnlock()
	}
}

// recount is count for a caller that counts many keys in a row. It yields after
// each batch, because Ristretto drops counts that come faster than it takes them.
func (a *admission) recount(hash uint64, by uint32) {
	a.count(hash, by)
	if a.recounted += int64(by); a.recounted >= a.batch {
		a.recounted -= a.batch
		runtime.Gosched()
	}
}

// judge gives Ristretto the entries in their order, with only so much room for them, and then has it forget all but their
// frequencies. It returns those that Ristretto turned away or evicted, which is valid until the next call.
func (a *admission) judge(entries []ticket, room int64) (losers map[uint64]bool) {
	clear(a.losers)
	a.ristretto.UpdateMaxCost(room)
	for _, t := range entries {
		a.ristretto.Set(t.hash, struct{}{}, int64(t.cost))
	}
	for _, t := range entries {
		a.ristretto.Del(t.hash)
	}
	a.ristretto.Wait()
	return a.losers
}
