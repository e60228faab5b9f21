package tiered

import (
	"context"
	"sync/atomic"
)

type noStoreKey struct{}

// noStoreUsed spares each hit a search of its context, in a program that has never called NoStore.
var noStoreUsed atomic.Bool

// NoStore returns a context that passes the caches by, for use inside a transaction.
//
// A read with it asks no tier and stores nothing. It calls the loader on the caller's goroutine, with the caller's
// context and within the database's budget. Its errors are the caller's own: nothing stands in for them, and they
// count against no breaker or level. [Cache.GetIfPresent] finds nothing, and [Cache.Set] and [Cache.Update] only invalidate.
func NoStore(ctx context.Context) context.Context {
	if !noStoreUsed.Load() {
		noStoreUsed.Store(true)
	}
	return context.WithValue(ctx, noStoreKey{}, true)
}

func isNoStore(ctx context.Context) bool { return noStoreUsed.Load() && ctx.Value(noStoreKey{}) != nil }
