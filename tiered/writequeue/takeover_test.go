package writequeue_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// expireLease leaves the owner as a pause would: replaceable, and unaware of it.
func (f *fleet) expireLease() {
	f.Helper()
	f.must(f.server.Client().HSet(f.Context(), stateKey, "expires", 0).Err())
}

// watchedCodec tells when a cache is about to store a value.
type watchedCodec struct {
	tiered.JSON[int]
	onMarshal func()
}

func (c watchedCodec) Marshal(value int) ([]byte, error) {
	c.onMarshal()
	return c.JSON.Marshal(value)
}

func TestConsumerThatIsCutOffIsCancelledAndReplaced(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	proxy, url := f.proxy()
	began, cancelled := make(chan testWrite, 1), f.newGate()
	a := f.start(testConfig{URL: url, Lease: time.Second, ApplyTimeout: time.Hour, Apply: func(ctx context.Context, w testWrite) error {
		began <- w
		<-ctx.Done()
		cancelled.pass()
		return ctx.Err()
	}})
	f.set(a, "tea", 1, 2)
	first := <-began
	b := f.start(testConfig{Apply: f.apply, Lease: time.Second})
	proxy.Refuse()
	proxy.Cut()
	<-cancelled.reached

	f.drain(b)
	f.wantApplied("tea", 1, 2)
	if again := f.history("tea")[0]; again != first {
		t.Errorf("delivered first as %+v, then as %+v", first, again)
	}
}

func TestLeaseLastsThroughASlowApply(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	slow := f.newGate()
	config := testConfig{Lease: 2 * time.Second, Apply: func(ctx context.Context, w testWrite) error {
		slow.pass()
		if err := ctx.Err(); err != nil {
			t.Errorf("Apply was cancelled: %v", err)
		}
		return f.apply(ctx, w)
	}}
	a := f.start(config)
	f.start(config)
	f.set(a, "tea", 1, 2)
	<-slow.reached
	expiry := func() int64 {
		micros, _ := f.server.Client().HGet(t.Context(), stateKey, "expires").Int64()
		return micros
	}
	first := expiry()
	f.eventually("a whole lease to pass", func() bool { return expiry() > first+config.Lease.Microseconds() })
	slow.open()
	f.drain(a)
	f.wantApplied("tea", 1, 2)
}

func TestConsumerPausedInApplyNeitherCachesNorAcknowledges(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var stored atomic.Bool
	f.codec = watchedCodec{onMarshal: func() { stored.Store(true) }}
	former, successor := f.newGate(), f.newGate()
	a := f.start(testConfig{Lease: time.Hour, Codec: tiered.JSON[int]{}, Apply: func(ctx context.Context, w testWrite) error {
		defer former.pass()
		return f.apply(ctx, w)
	}})
	f.codec = nil
	f.set(a, "tea", 1, 2)
	<-former.reached
	f.expireLease()
	b := f.start(testConfig{Apply: func(ctx context.Context, w testWrite) error {
		successor.pass()
		return f.apply(ctx, w)
	}})
	<-successor.reached

	// The former consumer's last act is to remove this entry.
	f.wantCached(a.cache, "tea", 1)
	stored.Store(false)
	former.open()
	f.eventually("the former consumer to invalidate the key", func() bool {
		return f.server.Client().Exists(t.Context(), "shop:@prices:tea").Val() == 0
	})
	f.must(a.Close())
	if stats, err := b.Stats(t.Context()); stats.Waiting != 2 || err != nil || stored.Load() {
		t.Fatalf("the former consumer left %+v, %v, and stored its value: %v", stats, err, stored.Load())
	}
	successor.open()
	f.drain(b)
	f.wantApplied("tea", 1, 1, 2)
}

func TestConsumerPausedWhileCachingLeavesNoOlderValue(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	paused := f.newGate()
	f.codec = watchedCodec{onMarshal: paused.pass}
	a := f.start(testConfig{Apply: f.apply, Lease: time.Hour, Codec: tiered.JSON[int]{}})
	f.codec = nil
	f.set(a, "tea", 1, 2)
	<-paused.reached
	f.expireLease()
	f.drain(f.start(testConfig{Apply: f.apply}))

	// Waiting for the log keeps Close from cancelling the store that is under test.
	logged := f.server.Client().XLen(t.Context(), logKey).Val()
	paused.open()
	f.eventually("the former consumer to write", func() bool {
		return f.server.Client().XLen(t.Context(), logKey).Val() > logged
	})
	f.must(a.Close())
	f.wantApplied("tea", 1, 1, 2)
	f.wantCached(f.newCache(), "tea", 2)
	f.wantCached(a.cache, "tea", 2)
}

func TestWriteThatKillsItsConsumersIsSetAside(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.rows["tea"] = 0
	reader := f.start(testConfig{})
	f.wantCached(reader.cache, "tea", 0)
	f.set(reader, "tea", 1)
	f.set(reader, "jam", 1)
	for range 2 {
		dead := f.newGate()
		f.start(testConfig{MaxAttempts: 2, Lease: time.Hour, Apply: func(ctx context.Context, w testWrite) error {
			defer dead.pass()
			return f.apply(ctx, w)
		}})
		<-dead.reached
		f.expireLease()
	}
	survivor := f.start(testConfig{MaxAttempts: 2, Apply: f.apply})
	f.drain(survivor)
	f.wantApplied("jam", 1)
	if failed := f.setAside(survivor); len(failed) != 1 || failed[0].Attempts != 2 || !strings.Contains(failed[0].Reason, "stopped answering") {
		t.Fatalf("set aside: %+v", failed)
	}
	f.wantCached(survivor.cache, "tea", 1)
}

func TestCloseHandsOverWithoutCountingAnAttempt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	began := make(chan struct{})
	a := f.start(testConfig{MaxAttempts: 1, Lease: time.Hour, ApplyTimeout: time.Hour, Apply: func(ctx context.Context, _ testWrite) error {
		close(began)
		<-ctx.Done()
		return ctx.Err()
	}})
	f.set(a, "tea", 1)
	<-began
	f.must(a.Close())
	f.wantError(a.Set(t.Context(), "tea", 2), tiered.ErrClosed)
	_, err := a.Stats(t.Context())
	f.wantError(err, tiered.ErrClosed)
	f.must(a.cache.Delete(t.Context(), "tea")) // the group's client is still open

	f.drain(f.start(testConfig{MaxAttempts: 1, Apply: f.apply}))
	f.wantApplied("tea", 1)
}

func TestConsumerWhoseCacheIsClosedLeavesTheWriteToAnother(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a := f.start(testConfig{URL: f.url, Apply: f.apply, Lease: time.Second})
	f.must(a.cache.Group().Close())
	f.set(a, "tea", 1)
	f.eventually("the first delivery", func() bool { return len(f.values("tea")) > 0 })
	f.drain(f.start(testConfig{Apply: f.apply, Lease: time.Second}))
	f.wantApplied("tea", 1, 1)
}
