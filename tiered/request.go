package tiered

import (
	"context"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
)

// request is how a caller wants its calls run.
type request[K comparable, V any] struct {
	kind      requestKind
	batch     bool                             // use LoadMany, if the cache has it
	loadOne   func(context.Context) (V, error) // in place of the cache's loaders
	outer     *loadContext                     // set if the caller is itself a loader
	loan      *guard.Loan                      // the slot of the nearest loader of this group that is waiting for the caller
	notBefore time.Time                        // entries in Redis that were loaded earlier count as misses
	began     time.Time                        // set for a read that is served in parts, which share one SoftTimeout

	uncachedSince time.Time // set past MaxLag: see reader.uncachedSince
	checkedHits   uint64    // set for a check and the loads that it needs: the hits on the hottest of its keys
}

func (r *request[K, V]) uncached() bool { return !r.uncachedSince.IsZero() }

// skipsRedis reports whether the calls go straight to the database, whatever L1 has. Redis
// may have missed the same writes as L1, or pass-through has taken both out of the path.
func (r *request[K, V]) skipsRedis() bool {
	return r.kind == kindCheck || r.kind == kindPassThrough || r.uncached()
}

// requestKind says what the calls are for, and so which of the steps of a miss they take.
type requestKind uint8

const (
	// kindRead is an ordinary miss. The caller asks Redis itself, and then waits for a load that others may share.
	kindRead requestKind = iota
	// kindHurriedRead is a miss that has a stale value to return at SoftTimeout.
	// Another goroutine asks Redis, so that a slow Redis cannot hold the caller up.
	kindHurriedRead
	// kindUnsharedRead loads on the caller's goroutine and stores nothing. It is for
	// a key that cannot be cached, and for a loader that would deadlock if it waited.
	kindUnsharedRead
	// kindNoStoreRead is kindUnsharedRead under [NoStore]. Its failures do not count against the database.
	kindNoStoreRead
	// kindPassThrough is kindRead under the pass-through switch. It asks no tier and stores nothing.
	kindPassThrough
	// kindAudit loads a row to compare it with a cached one, and stores nothing.
	kindAudit
	// kindRenewal replaces a stale entry in the background.
	kindRenewal
	// kindEarlyRenewal replaces a fresh entry in the background, and leaves it alone unless it gets a fresh one.
	kindEarlyRenewal
	// kindCheck loads a fresh entry again because a write of it may have gone unheard, and leaves it alone if that fails.
	kindCheck
	// kindIfPresent asks Redis and never loads.
	kindIfPresent
	// kindPreload fills both tiers, even if L1 has a fresh entry.
	kindPreload
	// kindPreloadLookup is a preload's first pass, which asks Redis and never loads.
	kindPreloadLookup
	// kindPreloadMissing is kindPreload for the keys that Redis is thought to lack.
	kindPreloadMissing
)

// priority is how the kind's loads compete for the database.
func (k requestKind) priority() guard.Priority {
	switch k {
	case kindRead, kindHurriedRead, kindUnsharedRead, kindNoStoreRead, kindPassThrough:
		return guard.Patient
	case kindRenewal:
		return guard.Renewal
	}
	return guard.Spare
}

// history returns what the guard is told of a key whose loads have failed as in past.
// Under NoStore the caller's transaction may be at fault, so a failure says nothing of the database.
func (k requestKind) history(past guard.KeyHistory) guard.KeyHistory {
	if k == kindNoStoreRead {
		return guard.Blameless()
	}
	return past
}

func (k requestKind) sharedRead() bool {
	return k == kindRead || k == kindHurriedRead || k == kindPassThrough
}

// alone reports whether the calls load on the caller's goroutine, for nobody else, and store nothing.
func (k requestKind) alone() bool {
	return k == kindUnsharedRead || k == kindNoStoreRead || k == kindAudit
}

func (k requestKind) storesNothing() bool { return k.alone() || k == kindPassThrough }

func (k requestKind) redisOnly() bool { return k == kindIfPresent || k == kindPreloadLookup }

// unasked reports whether the calls replace entries that still answer reads, so that no reader needs them.
func (k requestKind) unasked() bool { return k == kindEarlyRenewal || k == kindCheck }

// replacesFresh reports whether a call begins even if L1 has a fresh entry.
func (k requestKind) replacesFresh() bool { return k.unasked() || k.preloads() }

func (k requestKind) preloads() bool {
	return k == kindPreload || k == kindPreloadLookup || k == kindPreloadMissing
}
