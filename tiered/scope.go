package tiered

import (
	"context"
	"sync/atomic"
)

// scope is what a context asks of the reads that are made with it. It is never changed once it is in a context.
type scope struct {
	// noStore is set under NoStore, and by scopeOf while write is running. underNoStore is the first alone.
	noStore, underNoStore bool
	// write is the call of Write whose context this is. scopeOf gives only one that is running.
	write *transaction
	// notes is set for a loader and for the function of an Update, whose results depend on what they read.
	notes *notes
	// trail is set for the loaders that Verify calls.
	trail *readTrail
}

type scopeKey struct{}

// openScopes counts the scopes that may be in use. While there is none, a hit need not search its context.
// Every hit reads it, so it has a cache line of its own.
var openScopes struct {
	_ [64]byte
	atomic.Int64
	_ [64]byte
}

// scoped reports whether the context has a scope. It is small enough to be inlined in a hit.
func scoped(ctx context.Context) bool { return openScopes.Load() != 0 && ctx.Value(scopeKey{}) != nil }

// scopeOf returns the zero scope for a context that has none.
func scopeOf(ctx context.Context) scope {
	if openScopes.Load() != 0 {
		if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
			now := *s
			now.write = s.write.running()
			now.noStore = s.underNoStore || now.write != nil
			return now
		}
	}
	return scope{}
}

// openScope must be called before a context with a scope is used, and closeScope once its reads no longer matter.
func openScope()  { openScopes.Add(1) }
func closeScope() { openScopes.Add(-1) }

func withScope(ctx context.Context, s scope) context.Context {
	return context.WithValue(ctx, scopeKey{}, &s)
}
