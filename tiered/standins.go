package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// standIns notes the stale values and fallbacks that a loader, or the function of an Update, was answered with.
// What is built on a stand-in is a stand-in, and is never stored as fresh.
type standIns struct {
	mu         sync.Mutex // guards the rest
	worst      error      // a fallback is worse than a stale value, and a routine renewal is the least bad
	onFallback bool
}

type standInsKey struct{}

// standInsOf returns nil if nobody is noting them. The methods allow that.
func standInsOf(ctx context.Context) *standIns {
	s, _ := ctx.Value(standInsKey{}).(*standIns)
	return s
}

// notingStandIns returns a context in which stand-ins are noted. If the caller is a loader,
// they go to that loader's notes, since its result is built on them too.
func notingStandIns(ctx context.Context) context.Context {
	if standInsOf(ctx) != nil {
		return ctx
	}
	return context.WithValue(ctx, standInsKey{}, new(standIns))
}

func (s *standIns) note(cache string, tier Tier, cause error) {
	if s == nil {
		return
	}
	kind := errBuiltOnStale
	if tier == TierFallback {
		kind = errBuiltOnFallback
	}
	cause = fmt.Errorf("%w of cache %s: %w", kind, cache, cause)
	onFallback, routine := errors.Is(cause, errBuiltOnFallback), errors.Is(cause, errRenewing)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.worst == nil || onFallback || !routine && !s.onFallback {
		s.worst, s.onFallback = cause, onFallback
	}
}

// cause returns why the result is only a stand-in, if it is.
func (s *standIns) cause() error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.worst
}
