package tiered

import (
	"context"
	"sync"
)

// openNoStore opens a scope for good, since nothing says when a context from NoStore is last used.
var openNoStore = sync.OnceFunc(openScope)

// NoStore returns a context that passes the caches by, for a transaction that only reads. One that writes belongs in [Group.Write].
//
// A read with it asks no tier and stores nothing. It calls the loader on the caller's goroutine, with the caller's
// context and within the database's budget. Its errors are the caller's own: nothing stands in for them, and they
// count against no breaker or level. [Cache.GetIfPresent] finds nothing, and [Cache.Set] and [Cache.Update] only invalidate.
func NoStore(ctx context.Context) context.Context {
	openNoStore()
	s := scopeOf(ctx)
	s.underNoStore = true
	return withScope(ctx, s)
}

func isNoStore(ctx context.Context) bool { return scopeOf(ctx).noStore }
