package l1

import (
	"math"
	"runtime"
	"sync"

	"github.com/dgraph-io/ristretto/v2"
)

const (
	// maxPending keeps Ristretto's buffer far from full, where it drops inserts.
	maxPending = 1024
	// Ristretto takes counts in batches, and drops them when three batches wait. A large
	// cache makes room less often, so its batches must be larger for a busy process to lose none.
	minCountBatch, maxCountBatch = 64, 4096
	// cleanupSeconds keeps Ristretto's timer quiet. It is given no deadlines to clean up after.
	cleanupSeconds = 24 * 60 * 60
)

// admission is Ristretto, which knows entries by hash and cost and says which must go.
// Anyone may call count. The other methods can block, and are for the cache's own goroutine.
type admission struct {
	alive            sync.RWMutex // keeps count away from a Ristretto that is closing, which would panic
	ristretto        *ristretto.Cache[uint64, struct{}]
	counters         int64
	batch, recounted int64 // how many counts Ristretto takes at once, and how many recount has made since it last yielded
	pending          int   // calls since Ristretto last caught up

	// Ristretto's goroutine appends to these, so read them only after wait has returned.
	rejected, evicted []uint64
}

// start replaces Ristretto by an empty one without a limit.
func (a *admission) start(counters, entries int64) {
	a.stop()
	a.batch, a.recounted = min(max(entries/slackShare, minCountBatch), maxCountBatch), 0
	fresh, err := ristretto.NewCache(&ristretto.Config[uint64, struct{}]{
		NumCounters:            counters,
		MaxCost:                math.MaxInt64,
		BufferItems:            a.batch,
		IgnoreInternalCost:     true,
		TtlTickerDurationInSec: cleanupSeconds,
		KeyToHash:              func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnReject:               func(item *ristretto.Item[struct{}]) { a.rejected = append(a.rejected, item.Key) },
		OnEvict:                func(item *ristretto.Item[struct{}]) { a.evicted = append(a.evicted, item.Key) },
	})
	if err != nil {
		panic(err) // only for a setting that is not positive
	}
	a.alive.Lock()
	defer a.alive.Unlock()
	a.ristretto, a.counters = fresh, counters
}

func (a *admission) stop() {
	a.alive.Lock()
	defer a.alive.Unlock()
	a.ristretto.Close()
	a.ristretto, a.counters, a.pending, a.rejected, a.evicted = nil, 0, 0, nil, nil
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

func (a *admission) limit(maxCost int64) { a.ristretto.UpdateMaxCost(maxCost) }

func (a *admission) offer(hash uint64, c cost) {
	if !a.ristretto.Set(hash, struct{}{}, int64(c)) {
		a.wait()
		a.rejected = append(a.rejected, hash)
	}
	a.pace()
}

func (a *admission) forget(hash uint64) {
	a.ristretto.Del(hash)
	a.pace()
}

func (a *admission) pace() {
	if a.pending++; a.pending >= maxPending {
		a.wait()
	}
}

func (a *admission) wait() {
	a.ristretto.Wait()
	a.pending = 0
}

// decisions returns the offers that were turned away and the entries that made
// room for the others. Both are valid until the next offer.
func (a *admission) decisions() (rejected, evicted []uint64) {
	a.wait()
	rejected, evicted = a.rejected, a.evicted
	a.rejected, a.evicted = rejected[:0], evicted[:0]
	return rejected, evicted
}
