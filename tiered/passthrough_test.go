package tiered_test

import (
	"context"
	"fmt"
	"iter"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func passThrough(t *testing.T, g *tiered.Group, cache string) {
	t.Helper()
	must(t, g.SetPassThrough(t.Context(), cache, tiered.Switch{}))
}

func TestEveryKindOfReadPassesThrough(t *testing.T) {
	for name, change := range map[string]func(*config){
		"plain":        func(*config) {},
		"revalidating": revalidate,
		"soft timeout": func(c *config) { c.StaleFor, c.SoftTimeout = time.Hour, time.Millisecond },
		"with MaxLag":  func(c *config) { c.MaxLag = 2 * time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db, ctx := newDatabase("k", "old"), t.Context()
				c := alone(t, db.config(change))
				expect(t, c, "k", "old", tiered.TierSource)
				wantErr(t, lookup(t, c, "new").Err, tiered.ErrNotFound)
				passThrough(t, c.Group(), "rows")
				equal(t, "the status", c.Stats().PassThrough, true)

				for i, read := range []func() (string, error){
					func() (string, error) { return c.Get(ctx, "k") },
					func() (string, error) { r, err := c.Lookup(ctx, "k"); return r.Value, err },
					func() (string, error) { rows, err := c.GetMany(ctx, []string{"k", "k"}); return rows["k"], err },
					func() (string, error) {
						return c.GetOrLoad(ctx, "k", func(ctx context.Context) (string, error) { return db.load(ctx, "k") })
					},
				} {
					db.put("k", fmt.Sprint(i))
					got, err := read()
					must(t, err)
					equal(t, "the value", got, fmt.Sprint(i))
				}
				db.put("new", "row")
				expect(t, c, "new", "row", tiered.TierSource)
				_, present, err := c.GetIfPresent(ctx, "k")
				must(t, err)
				equal(t, "present", present, false)

				must(t, c.Group().LiftPassThrough(ctx, "rows"))
				expect(t, c, "k", "old", tiered.TierL1) // nothing was stored meanwhile
			})
		})
	}
}

func TestPassThroughGivesTheFallbackButNoStaleValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "cached")
		bare := alone(t, db.config(staleForAnHour))
		backed := newCache(t, bare.Group(), db.config(staleForAnHour, func(c *config) {
			c.Name, c.Fallback = "backed", func(context.Context, string, error) (string, error) { return "fallback", nil }
		}))
		lookup(t, bare, "k")
		lookup(t, backed, "k")
		passThrough(t, bare.Group(), "")
		db.fail(errDatabase)
		wantErr(t, lookup(t, bare, "k").Err, errDatabase)
		expect(t, backed, "k", "fallback", tiered.TierFallback)

		db.fail(nil)
		must(t, bare.Group().SetStatic(t.Context(), "backed", tiered.Switch{}))
		expect(t, backed, "k", "fallback", tiered.TierFallback)
	})
}

func TestPassThroughIsGuarded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := guarded(t, degrade.Config{Rate: 10, Burst: 1}, db.config(staleForAnHour))
		lookup(t, c, "k")
		passThrough(t, c.Group(), "")
		began := time.Now()
		for range 20 { // each waits for its turn, though L1 has a value
			expect(t, c, "k", "v", tiered.TierSource)
		}
		equal(t, "the time of 20 reads", time.Since(began).Round(100*time.Millisecond), 2*time.Second)

		db.fail(errDatabase)
		for range 100 {
			lookup(t, c, "k")
		}
		wantErr(t, lookup(t, c, "k").Err, degrade.ErrBreakerOpen)
	})
}

func TestPassThroughSkipsTheFilterAndEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "v")
		c := alone(t, db.config(withFilterOf("k")))
		synctest.Wait()
		db.put("unlisted", "row")
		wantErr(t, lookup(t, c, "unlisted").Err, tiered.ErrNotFound)
		must(t, c.Group().SetPassThrough(t.Context(), "", tiered.Switch{For: time.Second}))
		expect(t, c, "unlisted", "row", tiered.TierSource)
		time.Sleep(time.Second)
		synctest.Wait()
		wantErr(t, lookup(t, c, "unlisted").Err, tiered.ErrNotFound)
		wantMention(t, c.Group().SetPassThrough(t.Context(), "typo", tiered.Switch{}), `no cache "typo"`)
		wantMention(t, c.Group().LiftPassThrough(t.Context(), "typo"), `no cache "typo"`)
	})
}

func withFilterOf(key string) func(*config) {
	return func(c *config) {
		c.Filter = &tiered.Filter[string]{Capacity: 1000, Keys: func(context.Context) iter.Seq2[string, error] {
			return func(yield func(string, error) bool) { yield(key, nil) }
		}}
	}
}

func TestPassThroughSharesOnlyAQueryThatBeginsAfterTheRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "old")
		c := alone(t, db.config())
		passThrough(t, c.Group(), "")
		hold := db.holdNext()
		first := inBackground(t.Context(), c, "k")
		<-hold.reached
		db.put("k", "new") // and nobody tells the cache
		var later []<-chan tiered.Result[string]
		for range 100 {
			later = append(later, inBackground(t.Context(), c, "k"))
		}
		synctest.Wait()
		next := db.holdNext()
		hold.release()
		synctest.Wait()
		next.release()
		equal(t, "the first read", (<-first).Value, "old")
		for _, read := range later {
			equal(t, "a later read", (<-read).Value, "new")
		}
		equal(t, "queries", db.loads.Load(), 2)
	})
}

// readEvery starts n reads at a steady pace, each with a deadline of 250 ms, and returns how many were answered.
func readEvery(t *testing.T, c *cache, pause time.Duration, n int, keyOf func(i int) string) (answered int64) {
	var reads sync.WaitGroup
	var count atomic.Int64
	for i := range n {
		reads.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
			defer cancel()
			if _, err := c.Get(ctx, keyOf(i)); err == nil {
				count.Add(1)
			}
		})
		time.Sleep(pause)
	}
	reads.Wait()
	return count.Load()
}

func TestPassThroughKeepsTheDatabaseSafeFromCallersWhoLeave(t *testing.T) {
	passing := func(t *testing.T, takes func(key string) time.Duration) *cache {
		c := alone(t, config{Name: "rows", TTL: time.Minute, Load: func(_ context.Context, key string) (string, error) {
			time.Sleep(takes(key)) // as a database finishes a query whose client has left
			return key, nil
		}})
		passThrough(t, c.Group(), "")
		t.Cleanup(func() { time.Sleep(time.Hour) })
		return c
	}
	t.Run("overloaded", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			free := time.Now()
			c := passing(t, func(string) time.Duration { // 20 queries a second, one at a time
				mu.Lock()
				defer mu.Unlock()
				free = time.Now().Add(max(time.Until(free), 0) + 50*time.Millisecond)
				return time.Until(free)
			})
			readEvery(t, c, 100*time.Millisecond, 50, strconv.Itoa)
			readEvery(t, c, 5*time.Millisecond, 4000, strconv.Itoa)
			if n := readEvery(t, c, 5*time.Millisecond, 2000, strconv.Itoa); n < 160 {
				t.Fatalf("%d reads were answered in 10 s, in which the database can answer 200", n)
			}
		})
	})
	t.Run("hung", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := passing(t, func(string) time.Duration { return time.Minute })
			began := time.Now()
			readEvery(t, c, 20*time.Millisecond, 500, strconv.Itoa)
			equal(t, "the time of the reads", time.Since(began).Round(time.Second), 10*time.Second)
			equal(t, "the breaker is closed", c.Stats().Breaker == "closed", false)
		})
	})
	t.Run("one hot row that is slow", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := passing(t, func(key string) time.Duration {
				if key == "0" {
					return 2 * time.Second
				}
				return 5 * time.Millisecond
			})
			equal(t, "answered", readEvery(t, c, 5*time.Millisecond, 3000, func(i int) string { return strconv.Itoa(i % 2 * i) }), 1500)
		})
	})
}

func TestPassThroughReachesTheFleetAndWritesStillInvalidate(t *testing.T) {
	t.Parallel()
	server, db, ctx := redistest.Start(t), newDatabase("set", "old", "deleted", "old", "updated", "old", "kept", "old"), t.Context()
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	for _, key := range db.keys() {
		lookup(t, a, key)
		expect(t, b, key, "old", tiered.TierL2)
	}
	must(t, a.Group().SetPassThrough(ctx, "rows", tiered.Switch{Reason: "ruling it out"}))
	stored := server.Client().HGet(ctx, "tiercache:#{tiercache}:state", "switch1:pass-through:rows").Val()
	if !regexp.MustCompile(`^\d{16}pass1 \{"reason":"ruling it out","since":"[^"]+Z"\}$`).MatchString(stored) {
		t.Fatalf("Redis has the switch as %q", stored)
	}
	eventually(t, "the switch", func() bool { return b.Stats().PassThrough })
	expect(t, b, "kept", "old", tiered.TierSource)
	expect(t, instance(t, server.Addr(), db.config()), "kept", "old", tiered.TierSource) // a late starter

	for _, key := range []string{"set", "deleted", "updated"} {
		db.put(key, "new")
	}
	must(t, a.Set(ctx, "set", "not to be stored"))
	must(t, a.Delete(ctx, "deleted"))
	_, err := a.Update(ctx, "updated", func(context.Context) (string, error) { return "not to be stored", nil })
	must(t, err)
	must(t, b.Group().WaitFor(ctx, a.Group().Token()))
	must(t, b.Group().LiftPassThrough(ctx, "rows"))
	for _, key := range []string{"set", "deleted", "updated"} {
		expect(t, b, key, "new", tiered.TierSource)
	}
	expect(t, b, "kept", "old", tiered.TierL1)
}

func TestPassThroughGivesNoReaderTheLoadersOwnValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := guarded(t, degrade.Config{Rate: 10, Burst: 1}, tiered.Config[string, []string]{
			Name: "rows", TTL: time.Minute, Load: func(context.Context, string) ([]string, error) { return []string{"row"}, nil },
		})
		passThrough(t, c.Group(), "")
		lookup(t, c, "other") // takes the turn, so that the next load queues and can be shared
		go func() {
			mine := []string{"row"}
			_, _ = c.GetOrLoad(t.Context(), "k", func(context.Context) ([]string, error) { return mine, nil })
			mine[0] = "changed by its caller"
		}()
		synctest.Wait()
		rows, err := c.GetMany(t.Context(), []string{"later", "k"})
		must(t, err)
		equal(t, "the row", rows["k"][0], "row")
	})
}

func TestAReadThatLoadsAloneUnderPassThroughWaitsItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c *cache
		var tries atomic.Int64
		c = guarded(t, degrade.Config{Rate: 2, Burst: 1}, config{
			Name: "rows", TTL: time.Minute,
			Tenant: func(string) string {
				if tries.Add(1) > 100 {
					panic("the read asks the guard again and again")
				}
				return ""
			},
			LoadMany: func(ctx context.Context, keys []string) (_ map[string]string, err error) {
				if len(keys) > 1 {
					_, err = c.Get(ctx, "parent") // which would deadlock if it waited for this batch
				}
				return map[string]string{keys[0]: "row", "parent": "row"}, err
			},
		})
		lookup(t, c, "parent")
		passThrough(t, c.Group(), "")
		_, err := c.GetMany(t.Context(), []string{"child", "parent"})
		must(t, err)
	})
}

func TestAWarmUpUnderPassThroughStoresAKeyThatIsBeingRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("hot", "v")
		c := alone(t, db.config())
		passThrough(t, c.Group(), "")
		hold := db.holdNext()
		read := inBackground(t.Context(), c, "hot")
		<-hold.reached
		time.AfterFunc(time.Second, hold.release)
		must(t, plumbing.CacheOf(c.Handle()).Preload(t.Context(), []string{"hot"}, false)[0].Err)
		equal(t, "the read", (<-read).Value, "v")
		must(t, c.Group().LiftPassThrough(t.Context(), ""))
		expect(t, c, "hot", "v", tiered.TierL1)
	})
}

func TestPassThroughOfAKeyThatIsWrittenAllTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const query = 800 * time.Millisecond
		c := alone(t, config{Name: "rows", TTL: time.Minute, Load: func(context.Context, string) (string, error) {
			defer time.Sleep(query)
			return time.Now().Format(time.StampMilli), nil
		}})
		passThrough(t, c.Group(), "")
		var reads sync.WaitGroup
		for i := range 1000 {
			if i%10 == 0 {
				must(t, c.Delete(t.Context(), "k"))
			}
			reads.Go(func() {
				began := time.Now()
				queried, err := c.Get(t.Context(), "k")
				if took := time.Since(began); err != nil || queried < began.Format(time.StampMilli) || took > 2*query {
					t.Errorf("a read at %v got %q, %v after %v", began, queried, err, took)
				}
			})
			time.Sleep(7 * time.Millisecond)
		}
		reads.Wait()
	})
}
