package tiered

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/wire"
)

// Tracer is told of each miss and write, and of their steps, but of no L1 hit.
// Package tracing has one for OpenTelemetry. It must be safe for concurrent use.
type Tracer interface {
	// Start begins a step. Its own steps, and the user's loader, get the context that Start returns.
	// A nil Span leaves the step out.
	Start(ctx context.Context, step Step) (context.Context, Span)
}

// Step is something that a cache does.
type Step struct {
	// Name is "read", "set", "delete", "update", "clear", "invalidate" or "write" for what a caller has asked for.
	// Inner steps are "redis.lookup", "redis.claim", "redis.fill", "redis.write",
	// "redis.lock", "wait.shared", "wait.lease", "wait.budget" and "load".
	Name  string
	Inner bool
	// Cache is empty for a step of the whole group.
	Group, Cache string
}

// Span is a step under way.
type Span interface {
	// Link ties a read to a load that another caller has begun. ctx is what Start returned for that load.
	Link(ctx context.Context)
	End(StepResult)
}

// StepResult is how a step has ended. A read of several keys reports its worst answer.
type StepResult struct {
	// Outcome is "ok", "not-found", "stale", "fallback", "pending", "outdated" or "error",
	// or "miss" when [Cache.GetIfPresent] finds nothing.
	Outcome string
	// Tier is set for a read that was answered.
	Tier Tier
	// Cause is why a step has failed or fallen short, in a fixed word such as "rate-limited".
	Cause string
	// Err is the same in full, and may quote keys.
	Err error
	// Keys is how many keys or tags the step was for, where that is known. Key is the text of the only key.
	Keys int
	Key  string
}

// tracer is a cache's use of the group's Tracer, which may be nil.
type tracer struct {
	Tracer
	group, cache string
}

// span does nothing without a Tracer.
type span struct{ Span }

func (t *tracer) start(ctx context.Context, name string) (context.Context, span) {
	return t.begin(ctx, name, false)
}

func (t *tracer) startInner(ctx context.Context, name string) (context.Context, span) {
	return t.begin(ctx, name, true)
}

func (t *tracer) begin(ctx context.Context, name string, inner bool) (context.Context, span) {
	if t.Tracer == nil {
		return ctx, span{}
	}
	ctx, s := t.Start(ctx, Step{Name: name, Inner: inner, Group: t.group, Cache: t.cache})
	return ctx, span{s}
}

// end takes an empty key unless there is just one.
func (s span) end(keys int, key string, err error) {
	if s.Span != nil {
		s.End(stepResult(keys, key, err))
	}
}

func stepResult(keys int, key string, err error) StepResult {
	r := StepResult{Outcome: "error", Cause: causeOf(err), Err: err, Keys: keys, Key: key}
	switch {
	case err == nil:
		r.Outcome = "ok"
	case errors.Is(err, ErrNotFound):
		r.Outcome, r.Cause, r.Err = "not-found", "", nil
	case errors.Is(err, ErrPending):
		r.Outcome = "pending"
	case errors.Is(err, ErrOutdated) && !errors.Is(err, ErrUnavailable):
		r.Outcome = "outdated"
	}
	return r
}

var causes = []struct {
	err  error
	name string
}{
	{errBuiltOnFallback, "built-on-fallback"}, {errBuiltOnStale, "built-on-stale"}, {errRenewing, "renewing"}, {errQueued, "queued"},
	{errSoftTimeout, "soft-timeout"}, {errStatic, "static"}, {errLeaseWait, "lease-wait"}, {ErrPending, "redis-unavailable"},
	{degrade.ErrRateLimited, "rate-limited"}, {degrade.ErrOverloaded, "overloaded"}, {degrade.ErrBreakerOpen, "breaker-open"}, {degrade.ErrShed, "shed"},
	{wire.ErrBacklog, "backlog"}, {ErrOutdated, "outdated"}, {ErrCycle, "cycle"}, {ErrClosed, "closed"}, {ErrLockLost, "lock-lost"}, {ErrInvalidKey, "invalid-key"},
	{ErrInvalidValue, "invalid-value"}, {ErrInvalidTag, "invalid-tag"}, {ErrUnavailable, "unavailable"}, {crash.Err, "panic"},
	{context.DeadlineExceeded, "timeout"}, {context.Canceled, "cancelled"},
}

func causeOf(err error) string {
	if err == nil {
		return ""
	}
	for _, cause := range causes {
		if errors.Is(err, cause.err) {
			return cause.name
		}
	}
	return "failed"
}

// endRead links a read to the loads that it has shared, and reports its worst answer.
func endRead[K comparable, V any](s span, waiters []waiter[K, V]) {
	if s.Span == nil {
		return
	}
	var worst StepResult
	rank := func(r StepResult) int {
		return slices.Index([]string{"miss", "not-found", "ok", "stale", "fallback", "error"}, r.Outcome)<<8 + int(r.Tier)
	}
	linked := map[*loadContext]bool{nil: true}
	for _, w := range waiters {
		if w.call != nil && !w.leads {
			if load := w.call.State.load.Load(); !linked[load] {
				linked[load] = true
				s.Link(load.parent)
			}
		}
		r := stepResult(len(waiters), "", cmp.Or(w.result.Cause, w.result.Err))
		switch r.Tier = w.result.Tier; {
		case r.Tier == TierFallback:
			r.Outcome = "fallback"
		case w.result.Stale:
			r.Outcome = "stale"
		case r.Tier == 0 && r.Err == nil:
			r.Outcome = "miss"
		case r.Tier == 0:
			r.Outcome = "error"
		}
		if rank(r) > rank(worst) {
			worst = r
		}
	}
	if len(waiters) == 1 {
		worst.Key = waiters[0].key.Text
	}
	s.End(worst)
}

func endCalls[K comparable, V any](s span, calls []*call[K, V], err error) {
	if len(calls) == 1 {
		s.end(1, calls[0].Key.Text, err)
	} else {
		s.end(len(calls), "", err)
	}
}

func firstFailure(replies []wire.Reply) error {
	for i := range replies {
		if replies[i].Err != nil {
			return replies[i].Err
		}
	}
	return nil
}

// tracedWrites adds a span to each write to Redis.
type tracedWrites struct {
	wire.Remote
	tracer *tracer
}

func (t tracedWrites) trace(ctx context.Context, name string, step func() error) (err error) {
	_, s := t.tracer.startInner(ctx, name)
	defer func() { s.end(0, "", err) }()
	return step()
}

func (t tracedWrites) Set(ctx context.Context, key string, value *wire.Value) error {
	return t.trace(ctx, "redis.write", func() error { return t.Remote.Set(ctx, key, value) })
}

func (t tracedWrites) Delete(ctx context.Context, version entry.Version, keys ...string) error {
	return t.trace(ctx, "redis.write", func() error { return t.Remote.Delete(ctx, version, keys...) })
}

func (t tracedWrites) Clear(ctx context.Context) error {
	return t.trace(ctx, "redis.write", func() error { return t.Remote.Clear(ctx) })
}

func (t tracedWrites) Lock(ctx context.Context, key string, lost func()) (unlock func(), err error) {
	err = t.trace(ctx, "redis.lock", func() error {
		unlock, err = t.Remote.Lock(ctx, key, lost)
		return err
	})
	return unlock, err
}
