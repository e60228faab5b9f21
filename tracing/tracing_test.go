package tracing_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tracing"
)

type cache = tiered.Cache[string, string]

// traced is instances that report to one recorder.
type traced struct {
	*testing.T
	*tracetest.SpanRecorder
	provider *sdk.TracerProvider
	keys     bool
	load     func(context.Context, string) (string, error)
}

func newTraced(t *testing.T) *traced {
	recorder := tracetest.NewSpanRecorder()
	return &traced{T: t, SpanRecorder: recorder, provider: sdk.NewTracerProvider(sdk.WithSpanProcessor(recorder)),
		load: func(context.Context, string) (string, error) { return "v", nil }}
}

func (tr *traced) instance(cfg tiered.GroupConfig) *cache {
	tr.Helper()
	cfg.Tracer, cfg.Logger = tracing.New(tracing.Config{Provider: tr.provider, Keys: tr.keys}), slog.New(slog.DiscardHandler)
	g, err := tiered.NewGroup(cfg)
	if err != nil {
		tr.Fatal(err)
	}
	tr.Cleanup(func() { _ = g.Close() })
	c, err := tiered.New(g, tiered.Config[string, string]{Name: "rows", TTL: time.Minute, StaleFor: time.Hour,
		Load: func(ctx context.Context, key string) (string, error) { return tr.load(ctx, key) }})
	if err != nil {
		tr.Fatal(err)
	}
	return c
}

// request runs fn in a trace of its own.
func (tr *traced) request(fn func(context.Context)) trace.SpanID {
	ctx, span := tr.provider.Tracer("test").Start(tr.Context(), "request")
	defer span.End()
	fn(ctx)
	return span.SpanContext().SpanID()
}

func (tr *traced) get(c *cache, key string) trace.SpanID {
	return tr.request(func(ctx context.Context) { _, _ = c.Get(ctx, key) })
}

func (tr *traced) children(parent trace.SpanID) []sdk.ReadOnlySpan {
	return slices.DeleteFunc(tr.Ended(), func(s sdk.ReadOnlySpan) bool { return s.Parent().SpanID() != parent })
}

// tree writes the spans under a parent as name=outcome/tier/cause(children).
func (tr *traced) tree(parent trace.SpanID) string {
	var parts []string
	for _, span := range tr.children(parent) {
		var values []string
		for _, a := range span.Attributes() {
			if slices.Contains([]string{"tiercache.outcome", "tiercache.tier", "tiercache.cause"}, string(a.Key)) {
				values = append(values, a.Value.AsString())
			}
		}
		part := strings.TrimPrefix(span.Name(), "tiercache.") + "=" + strings.Join(values, "/")
		if inner := tr.tree(span.SpanContext().SpanID()); inner != "" {
			part += "(" + inner + ")"
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, " ")
}

func (tr *traced) want(request trace.SpanID, want string) {
	tr.Helper()
	if got := tr.tree(request); got != want {
		tr.Errorf("got spans  %s\nwant spans %s", got, want)
	}
}

func TestStepsThroughRedisAreChildrenOfTheRequest(t *testing.T) {
	tr, cfg := newTraced(t), tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: redistest.Start(t).URL(), Timeout: 3 * time.Second}}
	a, b := tr.instance(cfg), tr.instance(cfg)
	tr.load = func(ctx context.Context, _ string) (string, error) {
		_, query := tr.provider.Tracer("test").Start(ctx, "query")
		query.End()
		return "v", nil
	}
	tr.want(tr.get(a, "k"), "read=ok/source(redis.lookup=ok redis.claim=ok load=ok(query=) redis.fill=ok)")
	tr.want(tr.get(b, "k"), "read=ok/l2(redis.lookup=ok)")
	tr.want(tr.get(b, "k"), "")
	tr.want(tr.request(func(ctx context.Context) {
		_ = a.Set(ctx, "k", "v")
		_ = a.Delete(ctx, "k")
		_, _ = a.Update(ctx, "k", func(context.Context) (string, error) { return "v", nil })
		_ = a.Clear(ctx)
	}), "set=ok(redis.write=ok) delete=ok(redis.write=ok) update=ok(redis.lock=ok redis.write=ok) clear=ok(redis.write=ok)")
	tr.want(tr.request(func(ctx context.Context) {
		_ = a.Group().Invalidate(ctx, "red")
		_ = a.Group().Invalidate(ctx, "red", "")
	}), "invalidate=ok(redis.write=ok) invalidate=error/invalid-tag(redis.write=ok)")

	before := len(tr.Ended())
	plumbing.CacheOf(a).Preload(t.Context(), []string{"warm"}, false)
	if spans := len(tr.Ended()) - before; spans != 1 {
		t.Errorf("a warm-up outside any trace has %d spans, want only the loader's own", spans)
	}
}

func TestSharedLoadIsLinkedFromEachCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraced(t)
		tr.load = func(context.Context, string) (string, error) { time.Sleep(time.Second); return "v", nil }
		c, requests := tr.instance(tiered.GroupConfig{}), make([]trace.SpanID, 3)
		var callers sync.WaitGroup
		for i := range requests {
			callers.Go(func() { requests[i] = tr.get(c, "k") })
			synctest.Wait()
		}
		callers.Wait()
		tr.want(requests[0], "read=ok/source(load=ok)")
		load := tr.children(tr.children(requests[0])[0].SpanContext().SpanID())[0].SpanContext()
		for _, request := range requests[1:] {
			tr.want(request, "read=ok/source(wait.shared=ok)")
			if links := tr.children(request)[0].Links(); len(links) != 1 || !links[0].SpanContext.Equal(load) {
				t.Errorf("got links %v, want one to %v", links, load)
			}
		}
	})
}

func TestSpansSayWhyAReadWasSlowOrStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := newTraced(t)
		c := tr.instance(tiered.GroupConfig{Degrade: degrade.Config{Rate: 1, Burst: 1, MaxWait: 2 * time.Second}})
		tr.get(c, "k")
		tr.want(tr.get(c, "next"), "read=ok/source(wait.budget=ok load=ok)")

		time.Sleep(time.Minute)
		tr.load = func(ctx context.Context, _ string) (string, error) { <-ctx.Done(); return "", ctx.Err() }
		tr.want(tr.get(c, "k"), "read=stale/l1/timeout(load=error/timeout)")
		failed := tr.get(c, "other")
		tr.want(failed, "read=error/timeout(load=error/timeout)")
		if status := tr.children(failed)[0].Status(); status.Code != codes.Error {
			t.Errorf("got status %v", status)
		}
	})
}

func TestKeysAreLeftOutUnlessAskedFor(t *testing.T) {
	for _, keys := range []bool{false, true} {
		tr := newTraced(t)
		tr.keys, tr.load = keys, func(_ context.Context, key string) (string, error) { return "", errors.New("no row " + key) }
		tr.get(tr.instance(tiered.GroupConfig{}), "secret\xff")
		text := fmt.Sprint(tracetest.SpanStubsFromReadOnlySpans(tr.Ended()))
		if strings.Contains(text, "secret") != keys || strings.Contains(text, "\xff") {
			t.Errorf("with Keys %v, got %s", keys, text)
		}
	}
}

func TestKeyThatIsNotCachedIsNoAbsentRow(t *testing.T) {
	tr := newTraced(t)
	tr.load = func(context.Context, string) (string, error) { return "", tiered.ErrNotFound }
	c := tr.instance(tiered.GroupConfig{})
	tr.want(tr.request(func(ctx context.Context) { _, _, _ = c.GetIfPresent(ctx, "k") }), "read=miss")
	tr.want(tr.get(c, "k"), "read=not-found/source(load=ok)")
}

func TestInvalidationOfATagHasNoKey(t *testing.T) {
	tr := newTraced(t)
	tr.keys = true
	g := tr.instance(tiered.GroupConfig{}).Group()
	request := tr.request(func(ctx context.Context) {
		_ = g.Invalidate(ctx, "shop")
		_ = g.Invalidate(ctx, "")
	})
	tr.want(request, "invalidate=ok invalidate=error/invalid-tag")
	if got := attribute.NewSet(tr.children(request)[0].Attributes()...); got.HasValue("tiercache.key") {
		t.Errorf("got attributes %v", got.ToSlice())
	}
}

func TestHitAllocatesNothing(t *testing.T) {
	tr := newTraced(t)
	c := tr.instance(tiered.GroupConfig{})
	tr.get(c, "k")
	if n := testing.AllocsPerRun(100, func() { _, _ = c.Get(t.Context(), "k") }); n != 0 {
		t.Errorf("a hit makes %v allocations", n)
	}
}
