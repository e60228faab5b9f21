package warmup_test

import (
	"context"
	"iter"
	"math"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func TestResultAccountsForEveryKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: func(_ context.Context, _ int64, keys []int) error {
			if keys[0] == 13 {
				return errDatabase
			}
			return nil
		}}).cache(t, alone, oneByOne)
		_, err := c.Get(t.Context(), 1)
		must(t, err)

		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: warmup.Text([]byte("1\n2\n3\n2\n-1\nx\n13\n"))})
		wantErr(t, err, errDatabase)
		wantCounts(t, p, counts{State: warmup.Failed, Total: 7, Loaded: 2, Cached: 1, Absent: 1, Failed: 1, Invalid: 1, Repeated: 1, Resident: 3})
		equal(t, "problems", len(p.Problems), 2)
		equal(t, "the failed key", p.Problems[1].Key, "13")
		equal(t, "its line", p.Problems[1].Line, 7)
	})
}

func TestFillsWhatIsMissingOrReloads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(database)
		c := db.cache(t, alone)
		wantCounts(t, warm(t, c, first(c, 3000)), counts{State: warmup.Done, Total: 3000, Loaded: 3000, Resident: 3000})
		equal(t, "queries", db.queries.Load(), 31)

		db.version.Store(1)
		wantCounts(t, warm(t, c, streamed(c, 3100, nil)), counts{State: warmup.Done, Total: 3100, Loaded: 100, Cached: 3000, Resident: 3100})
		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: first(c, 3000), Reload: true})
		must(t, err)
		wantCounts(t, p, counts{State: warmup.Done, Total: 3000, Loaded: 3000, Resident: 3000})
		r, _ := c.Lookup(t.Context(), 7)
		equal(t, "value", r.Value, row(7, 1))
		equal(t, "tier", r.Tier, tiered.TierL1)
	})
}

func TestResidentLeavesOutWhatHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		p := warm(t, c, streamed(c, 10, func() error {
			time.Sleep(time.Second)
			return c.Delete(t.Context(), 3, 4)
		}))
		wantCounts(t, p, counts{State: warmup.Done, Total: 10, Loaded: 10, Resident: 8})
	})
}

func TestStopsAtCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, size := range []int{10, 55, 1000, 2345} {
			fresh := func() *cache { return new(database).cache(t, alone, holding(int64(size))) }
			c := fresh()
			wantCounts(t, warm(t, c, first(c, size)), counts{State: warmup.Done, Total: size, Loaded: size, Resident: size})
			c = fresh()
			wantCounts(t, warm(t, c, first(c, size+1)), counts{State: warmup.Full, Total: size + 1, Loaded: size, Skipped: 1, Resident: size})
			c = fresh()
			p := warm(t, c, streamed(c, math.MaxInt, nil))
			wantCounts(t, p, counts{State: warmup.Full, Loaded: size, Skipped: p.Skipped, Resident: size})
		}
	})
}

func TestStopsAtCapacityInBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone, func(c *config) {
			c.MaxEntries, c.MaxBytes, c.Cost = 0, 1<<20, func(string) int64 { return 3000 }
		})
		p := warm(t, c, first(c, 5000))
		equal(t, "state", p.State, warmup.Full)
		if fill := c.Stats().L1.Fill; fill < 0.95 || p.Resident < p.Loaded-2 {
			t.Fatalf("L1 is %.2f full, with %d of the %d keys loaded", fill, p.Resident, p.Loaded)
		}
	})
}

func TestWorksOnAnL1ThatTrafficHasFilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone, holding(1000))
		for key := range 1500 {
			_, err := c.Get(t.Context(), 5000+key)
			must(t, err)
		}
		wantCounts(t, warm(t, c, first(c, 150)), counts{State: warmup.Done, Total: 150, Loaded: 150, Resident: 150})
	})
}

func TestReadsLittleAheadAndKeepsAFewQueriesUnderWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := &database{during: taking(time.Second)}
		c := db.cache(t, alone)
		var read atomic.Int64
		r := newRunner(t, c, warmup.Config{Concurrency: 3, Source: warmup.Seq(c, func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				for yield(int(read.Add(1)), nil) {
				}
			}
		})})
		most := 0
		for range 30 {
			time.Sleep(time.Second)
			synctest.Wait()
			most = max(most, c.Group().Stats().Guard.Running)
			if ahead := int(read.Load()) - r.Status().Progress.Done; ahead > 2100 {
				t.Fatalf("the source is %d keys ahead", ahead)
			}
		}
		equal(t, "queries at once", most, 3)
	})
}

func TestRetriesWithGrowingPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var at []time.Time
		c := (&database{during: func(_ context.Context, query int64, _ []int) error {
			if at = append(at, time.Now()); query <= 4 {
				return errDatabase
			}
			return nil
		}}).cache(t, alone)
		wantCounts(t, warm(t, c, first(c, 5)), counts{State: warmup.Done, Total: 5, Loaded: 5, Resident: 5})
		for i := range 4 {
			if pause, longest := at[i+1].Sub(at[i]), 250*time.Millisecond<<i; pause > longest || pause < longest*3/4 {
				t.Errorf("pause %d is %v, want nearly %v", i, pause, longest)
			}
		}
	})
}

func TestRetriesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for retries, queries := range map[int]int64{tiered.Off: 1, 2: 3, 0: 6} {
			db := &database{during: func(context.Context, int64, []int) error { return errDatabase }}
			c := db.cache(t, alone)
			p, err := newRunner(t, c, warmup.Config{Retries: retries}).Run(t.Context(), warmup.Request{Source: first(c, 5)})
			wantErr(t, err, errDatabase)
			wantCounts(t, p, counts{State: warmup.Failed, Total: 5, Failed: 5})
			equal(t, "queries", db.queries.Load(), queries)
		}
	})
}

func TestGivesUpOnADeadDatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: func(context.Context, int64, []int) error { return errDatabase }}).cache(t, alone)
		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: first(c, 40_000)})
		wantErr(t, err, errDatabase)
		wantText(t, p.Error, "gave up")
		wantCounts(t, p, counts{State: warmup.Failed, Total: 40_000, Failed: p.Failed, Skipped: 40_000 - p.Failed})
		equal(t, "problems", len(p.Problems), 100)
		if p.Failed > 5000 {
			t.Fatalf("it went on until %d keys had failed", p.Failed)
		}
	})
}

func TestSourceIsRetriedUntilItHasBegun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		reads := 0
		source := warmup.Seq(c, func(context.Context) iter.Seq2[int, error] {
			return func(yield func(int, error) bool) {
				if reads++; reads < 3 || yield(1, nil) {
					yield(0, errDatabase)
				}
			}
		})
		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: source})
		wantErr(t, err, errDatabase)
		wantCounts(t, p, counts{State: warmup.Failed, Loaded: 1, Resident: 1})
		equal(t, "readings", reads, 3)
	})
}

func TestBudgetHoldsAndLiveTrafficComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const rate, burst, slots = 100, 20, 4
		var mu sync.Mutex
		var at []time.Time
		c := (&database{during: func(ctx context.Context, query int64, keys []int) error {
			mu.Lock()
			at = append(at, time.Now())
			mu.Unlock()
			return taking(20*time.Millisecond)(ctx, query, keys)
		}}).cache(t, guarded(degrade.Config{Rate: rate, Burst: burst, MaxConcurrent: slots, MaxWait: -1}), oneByOne)
		r := newRunner(t, c, warmup.Config{Source: first(c, 500), Concurrency: 16})

		var readers sync.WaitGroup
		for key := 1000; r.Status().Running; key++ {
			readers.Go(func() {
				if _, err := c.Get(t.Context(), key); err != nil {
					t.Errorf("a live read, which may not wait, failed: %v", err)
				}
			})
			time.Sleep(time.Second / 70)
		}
		readers.Wait()
		wantCounts(t, *r.Status().Progress, counts{State: warmup.Done, Total: 500, Loaded: 500, Resident: 500})
		equal(t, "changes of level", len(c.Group().Stats().Guard.History), 0)
		if excess := excessOver(at, rate); excess > burst+0.01 {
			t.Fatalf("some span had %.1f queries above the rate; the burst is %d", excess, burst)
		}
	})
}

// excessOver is the most by which the events of any span exceed the rate.
func excessOver(at []time.Time, rate float64) (most float64) {
	slices.SortFunc(at, time.Time.Compare)
	bucket := 0.0
	for i := range at {
		bucket = max(bucket-rate*at[i].Sub(at[max(i-1, 0)]).Seconds(), 0) + 1
		most = max(most, bucket)
	}
	return most
}

// crashes are the ways in which the user's code can fail to return.
var crashes = map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit}

func TestCrashingSourceFailsOnlyItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, crash := range crashes {
			c := new(database).cache(t, alone)
			r := newRunner(t, c, warmup.Config{})
			p, _ := r.Run(t.Context(), warmup.Request{Source: streamed(c, 3, func() error { crash(); return nil })})
			wantCounts(t, p, counts{State: warmup.Failed, Loaded: 3, Resident: 3})
			wantText(t, p.Error, name)
			_, err := r.Run(t.Context(), warmup.Request{Source: first(c, 5)})
			must(t, err)
		}
	})
}

func TestCrashingValidKeyFailsOnlyItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for name, crash := range crashes {
			c := new(database).cache(t, alone, func(c *config) { c.ValidKey = func(int) bool { crash(); return true } })
			p, _ := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Source: first(c, 3)})
			wantCounts(t, p, counts{State: warmup.Failed, Total: 3, Failed: 3})
			wantText(t, p.Error, name)
		}
	})
}

func TestKeyWithNoTextIsReportedByPosition(t *testing.T) {
	c := newCache(t, alone, tiered.Config[string, string]{Name: "echo", TTL: time.Hour, Load: echo})
	p := warm(t, c, warmup.Slice(c, []string{"", " a\n\xff", strings.Repeat("k", tiered.MaxKeyBytes+1)}))
	wantCounts(t, p, counts{State: warmup.Done, Total: 3, Loaded: 2, Invalid: 1, Resident: 2})
	equal(t, "position", p.Problems[0].Line, 3)
	equal(t, "length of the key shown", len(p.Problems[0].Key), 100)
}

func echo(_ context.Context, key string) (string, error) { return key, nil }

func TestHotWithoutRedisIsThisInstancesOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		_, err := c.GetMany(t.Context(), []int{1, 2, 3, -4})
		must(t, err)
		p, err := newRunner(t, c, warmup.Config{}).Run(t.Context(), warmup.Request{Reload: true})
		must(t, err)
		equal(t, "source", p.Source, "hot")
		wantCounts(t, p, counts{State: warmup.Done, Total: 3, Loaded: 3, Resident: 3})
	})
}
