package writequeue_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered/writequeue"
)

func TestFailingWriteIsSetAsideAndTheNextGoesOn(t *testing.T) {
	t.Parallel()
	for reason, fail := range map[string]func(context.Context) error{
		"rejects this row":  func(context.Context) error { return errRejected },
		"panic: boom":       func(context.Context) error { panic("boom") },
		"Goexit":            func(context.Context) error { runtime.Goexit(); return nil },
		"deadline exceeded": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(reason, func(t *testing.T) {
			f := newFleet(t)
			var attempts atomic.Int32
			a := f.start(testConfig{MaxAttempts: 3, ApplyTimeout: 10 * time.Millisecond, Apply: func(ctx context.Context, w testWrite) error {
				if w.Value != 2 {
					return f.apply(ctx, w)
				}
				attempts.Add(1)
				return fail(ctx)
			}})
			f.set(a, "tea", 1, 2, 3)
			if got, want := f.drain(a), (writequeue.Stats{SetAside: 1, Bytes: 4}); got != want || attempts.Load() != 3 {
				t.Fatalf("got %+v after %d attempts, want %+v after 3", got, attempts.Load(), want)
			}
			f.wantApplied("tea", 1, 3)
			if w := f.setAside(a)[0]; w.Key != "tea" || string(w.Value) != "2" || w.Attempts != 3 || !strings.Contains(w.Reason, reason) {
				t.Fatalf("set aside: %+v", w)
			}
		})
	}
}

func TestFailedAttemptStillInvalidates(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.rows["tea"] = 1
	a := f.start(testConfig{MaxAttempts: 1, Apply: func(ctx context.Context, w testWrite) error {
		return errors.Join(f.apply(ctx, w), errors.New("the commit's reply was lost"))
	}})
	f.wantCached(a.cache, "tea", 1)
	f.set(a, "tea", 2)
	f.drain(a)
	f.wantCached(a.cache, "tea", 2)
}

func TestTransientErrorsAreNotCounted(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	errDown := errors.New("the database is down")
	var calls atomic.Int32
	a := f.start(testConfig{
		MaxAttempts: 1,
		IsTransient: func(err error) bool { return errors.Is(err, errDown) },
		Apply: func(ctx context.Context, w testWrite) error {
			if calls.Add(1) <= 5 {
				return errDown
			}
			return f.apply(ctx, w)
		},
	})
	f.set(a, "tea", 1, 2)
	f.drain(a)
	f.wantApplied("tea", 1, 2)
}

func TestUnreadableEntriesAreSetAside(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	entries := [][]string{
		{"format", "1", "op", "set", "key", "tea", "value", "not a number"},
		{"format", "2", "op", "set", "key", "tea", "value", "1"},
		{"something", "else"},
	}
	for i, fields := range entries {
		f.must(f.server.Client().XAdd(t.Context(), &redis.XAddArgs{Stream: waitingKey, ID: fmt.Sprint(i + 1), Values: fields}).Err())
	}
	a := f.start(testConfig{Apply: f.apply, MaxAttempts: 1})
	f.set(a, "tea", 2)
	f.drain(a)
	f.wantApplied("tea", 2)
	failed := f.setAside(a)
	if len(failed) != 3 || string(failed[0].Value) != "not a number" || !strings.Contains(failed[1].Reason, `unknown format "2"`) {
		t.Fatalf("set aside: %+v", failed)
	}
}

func TestFullQueueRefusesAndDropsNothing(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]testConfig{"MaxWrites": {MaxWrites: 3}, "MaxBytes": {MaxBytes: 12}} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t)
			a := f.start(config)
			f.set(a, "tea", 1, 2, 3)
			f.wantError(a.Set(t.Context(), "tea", 4), writequeue.ErrFull)
			f.wantError(a.Delete(t.Context(), "tea"), writequeue.ErrFull)
			if s, err := a.Stats(t.Context()); s.Waiting != 3 || s.Bytes != 12 || s.Oldest <= 0 || s.Oldest > patience || err != nil {
				t.Errorf("Stats = %+v, %v", s, err)
			}
			f.drain(f.start(testConfig{Apply: f.apply}))
			f.set(a, "tea", 5)
			f.drain(a)
			f.wantApplied("tea", 1, 2, 3, 5)
		})
	}
}

func TestSetAsideWritesHoldTheirRoomUntilDiscarded(t *testing.T) {
	t.Parallel()
	const room = 40 // more than two pages
	f := newFleet(t)
	a := f.start(testConfig{MaxWrites: room, MaxAttempts: 1, Apply: func(context.Context, testWrite) error { return errRejected }})
	f.set(a, "tea", count(1, room)...)
	f.drain(a)
	f.wantError(a.Set(t.Context(), "tea", 0), writequeue.ErrFull)

	listed := 0
	for failed, err := range a.SetAside(t.Context()) {
		f.must(err)
		if listed++; string(failed.Value) != fmt.Sprint(listed) {
			t.Fatalf("listed %s in place %d", failed.Value, listed)
		}
		f.must(a.Discard(t.Context(), failed))
	}
	if stats := f.drain(a); listed != room || stats != (writequeue.Stats{}) {
		t.Fatalf("listed %d and left %+v", listed, stats)
	}
	f.set(a, "tea", 0)
	if a.Discard(t.Context(), writequeue.Failed{Key: "tea"}) == nil {
		t.Error("Discard took a write that was never listed")
	}
}

func TestRedisOutOfMemoryRefusesWritesAndStillDrains(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--maxmemory-policy", "volatile-lru")
	a := f.start(testConfig{})
	f.set(a, "tea", 1, 2)
	f.must(f.server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	if err := a.Set(t.Context(), "tea", 3); !redis.IsOOMError(err) {
		t.Fatalf("got %v, want Redis's OOM error", err)
	}
	f.drain(f.start(testConfig{Apply: f.apply}))
	f.wantApplied("tea", 1, 2)
}

func TestFrozenRedisCostsACallerOnlyItsDeadline(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	client := redis.NewClient(&redis.Options{Addr: f.server.Addr()}) // ignores contexts
	defer client.Close()
	a := f.start(testConfig{Client: client, Timeout: time.Hour})
	f.set(a, "tea", 1)
	f.server.Freeze()
	defer f.server.Thaw()
	for range 2 { // the first waits for Redis, the second for the first
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		f.wantError(a.Set(ctx, "tea", 2), context.DeadlineExceeded)
	}
}

func TestQueueWaitsForARedisThatIsDownAtStart(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.server.Kill()
	a := f.start(testConfig{Apply: f.apply, Lease: time.Second})
	if a.Set(t.Context(), "tea", 1) == nil {
		t.Fatal("Set succeeded without Redis")
	}
	f.server.Restart()
	f.eventually("a write to be accepted", func() bool { return a.Set(t.Context(), "tea", 2) == nil })
	f.drain(a)
	f.wantApplied("tea", 2)
}

func TestQueueOnItsOwnRedisOutlivesTheCaches(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--maxmemory-policy", "allkeys-lru")
	a := f.start(testConfig{URL: newFleet(t).url, Apply: f.apply})
	f.set(a, "tea", 1)
	f.drain(a)
	f.server.Kill()
	f.set(a, "tea", 2)
	f.drain(a)
	f.wantApplied("tea", 1, 2)
	f.wantCached(a.cache, "tea", 2)
}
