package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

func TestValueIsFreshForExactlyItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := alone(t, db.config(func(c *config) { c.RenewAhead = tiered.Off }))
		expect(t, c, "k", "v1", tiered.TierSource)
		db.put("k", "v2")
		time.Sleep(time.Minute - time.Nanosecond)
		expect(t, c, "k", "v1", tiered.TierL1)
		equal(t, "age", lookup(t, c, "k").Age, time.Minute-time.Nanosecond)
		time.Sleep(time.Nanosecond)
		expect(t, c, "k", "v2", tiered.TierSource)
		equal(t, "answers", c.Stats().Answers, tiered.AnswerStats{L1: 2, Source: 2})
	})
}

func TestHitDoesNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, newDatabase("k", "v").config(staleForAnHour))
		read := func() { _, _ = c.Get(t.Context(), "k") }
		for range 100 {
			read()
		}
		equal(t, "allocations", testing.AllocsPerRun(1000, read), 0)
	})
}

func TestJitterSpreadsExpiryWithinItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := alone(t, newDatabase().config(func(c *config) { c.TTL, c.Jitter = 100*time.Second, 0 }))
		for i := range 1000 {
			must(t, c.Set(t.Context(), strconv.Itoa(i), "v"))
		}
		fresh := func() (n int) {
			for i := range 1000 {
				if plumbing.CacheOf(c).Resident(strconv.Itoa(i)) {
					n++
				}
			}
			return n
		}
		time.Sleep(90 * time.Second)
		equal(t, "fresh at 90%", fresh(), 1000)
		time.Sleep(5 * time.Second)
		if n := fresh(); n < 380 || n > 620 {
			t.Fatalf("%d of 1000 are fresh at 95%%, want about half", n)
		}
		time.Sleep(5 * time.Second)
		equal(t, "fresh at 100%", fresh(), 0)
	})
}

func TestNotFoundIsRememberedAndNeverStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(revalidate))
		for range 3 {
			wantErr(t, lookup(t, c, "k").Err, tiered.ErrNotFound)
		}
		equal(t, "loads", db.loads.Load(), 1)
		time.Sleep(5 * time.Second)
		db.fail(errDatabase)
		wantErr(t, lookup(t, c, "k").Err, errDatabase)
	})
}

func TestNotFoundReplacesAStaleValueEvenWhenNotRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := alone(t, db.config(staleForAnHour, func(c *config) { c.NotFoundTTL = tiered.Off }))
		must(t, c.Set(t.Context(), "k", "gone"))
		time.Sleep(time.Minute)
		wantErr(t, lookup(t, c, "k").Err, tiered.ErrNotFound)
		db.fail(errDatabase)
		wantErr(t, lookup(t, c, "k").Err, errDatabase)
	})
}

func TestValidKeyComesBeforeAnyTier(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("bad", "v")
		c := alone(t, db.config(func(c *config) { c.ValidKey = func(k string) bool { return k != "bad" } }))
		wantErr(t, c.Set(t.Context(), "bad", "v"), tiered.ErrInvalidKey)
		wantErr(t, lookup(t, c, "bad").Err, tiered.ErrNotFound)
		equal(t, "loads", db.loads.Load(), 0)
	})
}

func TestFailedLoadFallsToStaleThenFallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := alone(t, db.config(staleForAnHour, func(c *config) {
			c.Fallback = func(_ context.Context, key string, cause error) (string, error) {
				if key == "none" || !errors.Is(cause, errDatabase) {
					return "", errors.New("no fallback either")
				}
				return "static", nil
			}
		}))
		expect(t, c, "k", "v", tiered.TierSource)
		wantErr(t, lookup(t, c, "absent").Err, tiered.ErrNotFound)
		db.fail(errDatabase)
		time.Sleep(time.Hour + time.Minute - time.Second)
		expectStale(t, c, "k", "v")
		time.Sleep(time.Second)
		expect(t, c, "k", "static", tiered.TierFallback)
		wantErr(t, lookup(t, c, "none").Err, errDatabase)
		db.fail(nil)
		expect(t, c, "k", "v", tiered.TierSource)
	})
}

func TestExpiryEndsStaleServingToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, end := newDatabase("k", "ticket"), time.Now().Add(90*time.Second)
		c := alone(t, db.config(staleForAnHour, func(c *config) { c.Expiry = func(string, string) time.Time { return end } }))
		expect(t, c, "k", "ticket", tiered.TierSource)
		db.fail(errDatabase)
		time.Sleep(89 * time.Second)
		expectStale(t, c, "k", "ticket")
		time.Sleep(time.Second)
		wantErr(t, lookup(t, c, "k").Err, errDatabase)

		db.fail(nil)
		expect(t, c, "k", "ticket", tiered.TierSource)
		expect(t, c, "k", "ticket", tiered.TierSource) // past its end, so never stored
	})
}

func TestRevalidateAnswersAtOnceAndRenewsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v1")
		c := alone(t, db.config(func(c *config) { c.StaleFor, c.Revalidate = tiered.Forever, true }))
		expect(t, c, "k", "v1", tiered.TierSource)
		db.put("k", "v2")
		time.Sleep(10 * time.Minute)
		held := db.holdNext()
		for range 100 {
			expectStale(t, c, "k", "v1")
		}
		held.release()
		synctest.Wait()
		expect(t, c, "k", "v2", tiered.TierL1)
		equal(t, "loads", db.loads.Load(), 2)
	})
}

func TestRenewalsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		c := guarded(t, degrade.Config{MaxConcurrent: 10_000}, db.config(revalidate, func(c *config) {
			c.Load = func(ctx context.Context, _ string) (string, error) {
				db.loads.Add(1)
				<-ctx.Done()
				return "", ctx.Err()
			}
		}))
		for i := range 1000 {
			must(t, c.Set(t.Context(), strconv.Itoa(i), "v"))
		}
		time.Sleep(time.Minute)
		for i := range 1000 {
			expectStale(t, c, strconv.Itoa(i), "v")
		}
		synctest.Wait()
		equal(t, "renewals at once", db.loads.Load(), 256)
	})
}

func TestConcurrentMissesShareOneLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c, held := alone(t, db.config()), db.holdNext()
		var results []<-chan tiered.Result[string]
		for range 200 {
			results = append(results, inBackground(t.Context(), c, "k"))
		}
		synctest.Wait()
		held.release()
		for _, r := range results {
			equal(t, "value", (<-r).Value, "v")
		}
		equal(t, "loads", db.loads.Load(), 1)
		equal(t, "shared", c.Stats().Answers.Shared, 199)
	})
}

func TestOnlyThoseWhoCancelFail(t *testing.T) {
	type traceKey struct{}
	for _, leavers := range [][]int{{0}, {1}, {0, 1}} {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase("k", "v")
			c, held := alone(t, db.config(func(c *config) {
				c.Load = func(ctx context.Context, key string) (string, error) {
					value, err := db.load(ctx, key)
					return fmt.Sprint(value, " for ", ctx.Value(traceKey{})), err
				}
			})), db.holdNext()
			results, cancels := map[int]<-chan tiered.Result[string]{}, map[int]context.CancelFunc{}
			call := func(i int) {
				var ctx context.Context
				ctx, cancels[i] = context.WithCancel(context.WithValue(t.Context(), traceKey{}, i))
				results[i] = inBackground(ctx, c, "k")
				synctest.Wait()
			}
			call(0)
			call(1)
			start := time.Now()
			for _, i := range leavers {
				cancels[i]()
				wantErr(t, (<-results[i]).Err, context.Canceled)
				delete(results, i)
			}
			call(2)
			held.release()
			for _, r := range results {
				equal(t, "value", (<-r).Value, "v for 0")
			}
			equal(t, "time taken", time.Since(start), 0)
			equal(t, "loads", db.loads.Load(), 1)
		})
	}
}

func TestCallerOutOfTimeGetsTheStaleValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v2")
		c := alone(t, db.config(staleForAnHour))
		must(t, c.Set(t.Context(), "k", "v1"))
		time.Sleep(time.Minute)
		held := db.holdNext()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		if r, err := c.Lookup(ctx, "k"); err != nil || r.Value != "v1" || !r.Stale {
			t.Fatalf("got %+v", r)
		}
		held.release()
		synctest.Wait()
		expect(t, c, "k", "v2", tiered.TierL1)
	})
}

func TestBrokenLoaderStrandsNobody(t *testing.T) {
	for name, breakDown := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		for _, where := range []string{"read", "renewal", "preload", "callback"} {
			t.Run(name+" in "+where, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					db, broken := newDatabase("k", "v"), true
					breakOnce := func(here bool) {
						if here && broken {
							broken = false
							time.Sleep(time.Millisecond)
							breakDown()
						}
					}
					c := guarded(t, degrade.Config{MaxConcurrent: 1, MaxWait: -1}, db.config(revalidate, func(c *config) {
						c.Load = func(ctx context.Context, key string) (string, error) {
							breakOnce(where != "callback")
							return db.load(ctx, key)
						}
						c.IsFailure = func(error) bool { breakOnce(true); return true }
					}))
					var errs []error
					switch where {
					case "renewal":
						must(t, c.Set(t.Context(), "k", "old"))
						time.Sleep(time.Minute)
						expectStale(t, c, "k", "old")
						time.Sleep(time.Second)
						expectStale(t, c, "k", "old")
						synctest.Wait()
					case "preload":
						errs = append(errs, plumbing.CacheOf(c).Preload(t.Context(), []string{"k"}, false)[0].Err)
					default:
						db.fail(errDatabase)
						first, second := inBackground(t.Context(), c, "k"), inBackground(t.Context(), c, "k")
						errs = append(errs, (<-first).Err, (<-second).Err)
						db.fail(nil)
					}
					for _, err := range errs {
						if err == nil || !strings.Contains(err.Error(), name) {
							t.Fatalf("got error %v", err)
						}
					}
					equal(t, "next read", lookup(t, c, "k").Value, "v")
					equal(t, "panics", c.Stats().Loads.Panicked, 1)
				})
			})
		}
	}
}

func TestHungLoaderKeepsItsSlotButNotItsCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unstuck := make(chan struct{})
		c := guarded(t, degrade.Config{MaxConcurrent: 1}, newDatabase().config(func(c *config) {
			c.LoadTimeout = 2 * time.Second
			c.Load = func(context.Context, string) (string, error) { <-unstuck; return "v", nil }
		}))
		start := time.Now()
		wantErr(t, lookup(t, c, "k").Err, context.DeadlineExceeded)
		equal(t, "wait for the load", time.Since(start), 2*time.Second)
		wantErr(t, lookup(t, c, "k").Err, tiered.ErrUnavailable, degrade.ErrOverloaded)
		equal(t, "wait for a slot", time.Since(start), 3*time.Second)
		close(unstuck)
		expect(t, c, "k", "v", tiered.TierSource)
	})
}

func TestHolderOfAStaleValueNeverQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v2", "slow", "v", "cold", "v")
		c := guarded(t, degrade.Config{MaxConcurrent: 1}, db.config(staleForAnHour, func(c *config) { c.LoadMany = db.loadMany }))
		must(t, c.Set(t.Context(), "k", "v1"))
		time.Sleep(time.Minute)
		held := db.holdNext()
		inBackground(t.Context(), c, "slow")
		<-held.reached
		start := time.Now()
		expectStale(t, c, "k", "v1")

		// Nor behind a batch that has taken the key into the queue with a cold one.
		var batch sync.WaitGroup
		batch.Go(func() { _, _ = c.GetMany(t.Context(), []string{"k", "cold"}) })
		synctest.Wait()
		expectStale(t, c, "k", "v1")
		equal(t, "time taken", time.Since(start), 0)
		held.release()
		batch.Wait()
		expect(t, c, "k", "v2", tiered.TierL1)
	})
}

func TestInnerLoadsRunWhenOuterOnesHoldEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, tiered.GroupConfig{Degrade: degrade.Config{MaxConcurrent: 2}})
		inner := newCache(t, g, newDatabase("a", "A", "b", "B").config())
		outer := newCache(t, g, config{Name: "outer", TTL: time.Minute, Load: func(ctx context.Context, key string) (string, error) {
			time.Sleep(time.Millisecond)
			return inner.Get(ctx, key)
		}})
		a, b := inBackground(t.Context(), outer, "a"), inBackground(t.Context(), outer, "b")
		synctest.Wait()
		queued := inBackground(t.Context(), inner, "a") // the inner load of "a" will have to join this one
		start := time.Now()
		equal(t, "values", (<-a).Value+(<-b).Value+(<-queued).Value, "ABA")
		equal(t, "time taken", time.Since(start), time.Millisecond)
	})
}

func TestASplitBatchBorrowsTheSlotOfALoaderThatWaitsForALaterPart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const query = 10 * time.Millisecond
		g := newGroup(t, tiered.GroupConfig{Degrade: degrade.Config{MaxConcurrent: 1}})
		inner := newCache(t, g, config{Name: "inner", TTL: time.Minute, LoadMany: func(_ context.Context, keys []string) (map[string]string, error) {
			if time.Sleep(query); len(keys) > 1 {
				return nil, errors.New("the batch failed")
			}
			return map[string]string{keys[0]: "row " + keys[0]}, nil
		}})
		outer := newCache(t, g, config{Name: "outer", TTL: time.Minute, Load: func(ctx context.Context, key string) (string, error) {
			time.Sleep(time.Millisecond)
			return inner.Get(ctx, key)
		}})
		batch := make(chan error, 1)
		go func() {
			_, err := inner.GetMany(t.Context(), []string{"a", "b"})
			batch <- err
		}()
		synctest.Wait()
		start := time.Now()
		expect(t, outer, "b", "row b", tiered.TierSource)
		must(t, <-batch)
		equal(t, "time taken", time.Since(start), 3*query+time.Millisecond)
	})
}

func TestValidKeyIsAskedOnAHitToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		valid := true
		c := alone(t, newDatabase("k", "v").config(func(c *config) { c.ValidKey = func(string) bool { return valid } }))
		expect(t, c, "k", "v", tiered.TierSource)
		valid = false
		_, err := c.Get(t.Context(), "k")
		wantErr(t, err, tiered.ErrNotFound)
	})
}
