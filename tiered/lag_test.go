package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// deafGroup is a group whose Redis never answers, so that its lag is its age. It opens no socket, and so can run in a synctest bubble.
func deafGroup(t *testing.T, guard degrade.Config) *tiered.Group {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:1", MaxRetries: -1, Dialer: func(context.Context, string, string) (net.Conn, error) {
		ours, theirs := net.Pipe()
		return ours, theirs.Close()
	}})
	t.Cleanup(func() { _ = client.Close(); time.Sleep(time.Minute) })
	return newGroup(t, tiered.GroupConfig{Redis: l2.Config{Client: client, Prefix: "tiercache"}, Degrade: guard})
}

func keptForAnHour(c *config) { c.TTL, c.NotFoundTTL = time.Hour, time.Hour }

func maxLagOfTwoSeconds(c *config) { c.MaxLag = 2 * time.Second }

// builtOn is a cache whose value for a key is that of the inner one, in brackets.
func builtOn(inner *cache, name string, changes ...func(*config)) config {
	cfg := config{Name: name, TTL: time.Hour, Load: func(ctx context.Context, key string) (string, error) {
		value, err := inner.Get(ctx, key)
		return "(" + value + ")", err
	}}
	for _, change := range changes {
		change(&cfg)
	}
	return cfg
}

// keepReading calls read ten times a second for the given time.
func keepReading(d time.Duration, read func()) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		read()
	}
}

func TestEveryResultHasTheLag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, db := time.Now(), newDatabase("a", "1", "b", "2")
		c := newCache(t, deafGroup(t, degrade.Config{}), db.config(staleForAnHour, func(c *config) {
			c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
		}))
		wantLag := func(results ...tiered.Result[string]) {
			t.Helper()
			for _, r := range results {
				equal(t, fmt.Sprintf("the lag of %+v", r), r.Lag, time.Since(began))
			}
		}
		time.Sleep(time.Second)
		wantLag(lookup(t, c, "a"), lookup(t, c, "a"), lookup(t, c, "absent"), lookup(t, c, "absent"))
		wantLag(c.LookupMany(t.Context(), []string{"a", "b"})...)
		time.Sleep(2 * time.Minute)
		db.fail(errDatabase)
		wantLag(lookup(t, c, "a"), lookup(t, c, "c"))
		equal(t, "the lag in Stats", c.Stats().Lag, time.Since(began))

		lone := alone(t, newDatabase("a", "1").config(maxLagOfTwoSeconds))
		expect(t, lone, "a", "1", tiered.TierSource)
		time.Sleep(30 * time.Second)
		expect(t, lone, "a", "1", tiered.TierL1)
		equal(t, "the lag without Redis", lookup(t, lone, "a").Lag, 0)
	})
}

func TestMaxLagThatCannotBeKeptIsRefused(t *testing.T) {
	for maxLag, words := range map[time.Duration]string{-1: "positive", 2: "give it a unit", 999 * time.Millisecond: "at least 1s"} {
		_, err := tiered.New(newGroup(t, tiered.GroupConfig{}), newDatabase().config(func(c *config) { c.MaxLag = maxLag }))
		wantMention(t, err, words)
	}
}

func TestPastMaxLagEachReadLoadsOrFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, db := t.Context(), newDatabase("a", "old")
		c := newCache(t, deafGroup(t, degrade.Config{BreakerFailures: 100}), db.config(keptForAnHour, revalidate, maxLagOfTwoSeconds, func(c *config) {
			c.LoadMany, c.SoftTimeout = db.loadMany, time.Millisecond
		}))
		expect(t, c, "a", "old", tiered.TierSource)
		wantErr(t, lookup(t, c, "b").Err, tiered.ErrNotFound)
		expect(t, c, "a", "old", tiered.TierL1)
		time.Sleep(3 * time.Second)
		db.put("b", "new row")
		expect(t, c, "b", "new row", tiered.TierSource)
		for name, read := range map[string]func() (string, error){
			"Get":    func() (string, error) { return c.Get(ctx, "a") },
			"Lookup": func() (string, error) { r, err := c.Lookup(ctx, "a"); return r.Value, err },
			"GetMany": func() (string, error) {
				values, err := c.GetMany(ctx, []string{"a", "b"})
				return values["a"], err
			},
			"GetOrLoad": func() (string, error) {
				return c.GetOrLoad(ctx, "a", func(ctx context.Context) (string, error) { return db.load(ctx, "a") })
			},
		} {
			db.put("a", name)
			db.fail(nil)
			value, err := read()
			must(t, err)
			equal(t, "the value", value, name)
			db.fail(errDatabase)
			_, err = read()
			wantErr(t, err, errDatabase)
			time.Sleep(10 * time.Second)
		}
		_, _, err := c.GetIfPresent(ctx, "a")
		wantErr(t, err, tiered.ErrUnavailable)
		equal(t, "reads past MaxLag", c.Stats().Answers.PastMaxLag, 12)
	})
}

func TestPastMaxLagReadersShareOnlyALoadThatIsRecentEnough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1")
		c := newCache(t, deafGroup(t, degrade.Config{}), db.config(maxLagOfTwoSeconds))
		time.Sleep(3 * time.Second)
		held := db.holdNext()
		first := inBackground(t.Context(), c, "a")
		time.Sleep(time.Second)
		second := inBackground(t.Context(), c, "a")
		db.put("a", "2")
		time.Sleep(2500 * time.Millisecond)
		third, fourth := inBackground(t.Context(), c, "a"), inBackground(t.Context(), c, "a")
		synctest.Wait()
		next := db.holdNext()
		held.release()
		synctest.Wait()
		next.release()
		equal(t, "the answers", (<-first).Value+(<-second).Value+(<-third).Value+(<-fourth).Value, "1122")
		equal(t, "loads", db.loads.Load(), 2)
	})
}

func TestMaxLagThatPassesDuringALoadBarsTheStaleValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1")
		c := newCache(t, deafGroup(t, degrade.Config{}), db.config(staleForAnHour, maxLagOfTwoSeconds, func(c *config) { c.TTL = 10 * time.Millisecond }))
		expect(t, c, "a", "1", tiered.TierSource)
		time.Sleep(20 * time.Millisecond)
		db.holdNext()
		wantErr(t, lookup(t, c, "a").Err, context.DeadlineExceeded)
	})
}

func TestPastMaxLagLoadsWaitForTheGuard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1")
		c := newCache(t, deafGroup(t, degrade.Config{Rate: 10, Burst: 1}), db.config(staleForAnHour, maxLagOfTwoSeconds))
		time.Sleep(3 * time.Second)
		began := time.Now()
		for range 6 {
			expect(t, c, "a", "1", tiered.TierSource)
		}
		equal(t, "the time for six loads", time.Since(began).Round(10*time.Millisecond), 500*time.Millisecond)
	})
}

func TestALoadPastMaxLagIsBuiltOnNothingCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := deafGroup(t, degrade.Config{}), newDatabase("a", "old")
		rows := newCache(t, g, db.config(keptForAnHour, staleForAnHour, func(c *config) {
			c.Fallback = func(context.Context, string, error) (string, error) { return "fallback", nil }
		}))
		parts := newCache(t, g, builtOn(rows, "parts"))
		pages, others := newCache(t, g, builtOn(parts, "pages", maxLagOfTwoSeconds)), newCache(t, g, builtOn(rows, "others"))
		expect(t, pages, "a", "((old))", tiered.TierSource)
		expect(t, others, "a", "(old)", tiered.TierSource)
		time.Sleep(3 * time.Second)
		db.put("a", "new")
		expect(t, rows, "a", "old", tiered.TierL1)
		expect(t, pages, "a", "((new))", tiered.TierSource)
		synctest.Wait()
		expect(t, others, "a", "(new)", tiered.TierSource)
		db.fail(errDatabase)
		wantErr(t, lookup(t, pages, "a").Err, errDatabase)
	})
}

func TestALoadPastMaxLagPassesTheFilterOfAnotherGroupsCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		rows := alone(t, db.config(func(c *config) {
			c.Filter = &tiered.Filter[string]{Keys: func(context.Context) iter.Seq2[string, error] {
				return func(yield func(string, error) bool) { yield("other", nil) }
			}}
		}))
		pages := newCache(t, deafGroup(t, degrade.Config{}), builtOn(rows, "pages", maxLagOfTwoSeconds))
		time.Sleep(3 * time.Second)
		db.put("a", "new")
		wantErr(t, lookup(t, rows, "a").Err, tiered.ErrNotFound)
		expect(t, pages, "a", "(new)", tiered.TierSource)
	})
}

func TestEntriesInUseAreCheckedEveryTenSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("changed", "old", "same", "1", "idle", "old", "deleted", "old")
		began := time.Now()
		c := newCache(t, deafGroup(t, degrade.Config{}), db.config(keptForAnHour, func(c *config) { c.LoadMany = db.loadMany }))
		inUse := []string{"changed", "same", "deleted", "added"}
		c.LookupMany(t.Context(), append(inUse, "idle"))
		db.put("changed", "new")
		db.put("added", "new")
		db.put("idle", "new")
		db.mu.Lock()
		delete(db.rows, "deleted")
		db.mu.Unlock()
		read := func() {
			for _, key := range inUse {
				_, _ = c.Get(t.Context(), key)
			}
		}
		keepReading(9800*time.Millisecond-time.Since(began), read)
		equal(t, "queries within 10 s", db.batches.Load()+db.loads.Load(), 1)
		keepReading(1500*time.Millisecond, read)
		expect(t, c, "changed", "new", tiered.TierL1)
		expect(t, c, "added", "new", tiered.TierL1)
		wantErr(t, lookup(t, c, "deleted").Err, tiered.ErrNotFound)
		equal(t, "checks", c.Stats().Checks, tiered.CheckStats{Same: 1, Changed: 3})
		keepReading(35*time.Second, read)
		equal(t, "queries within 46 s", db.batches.Load()+db.loads.Load(), 5)
		expect(t, c, "idle", "old", tiered.TierL1)
	})
}

func TestACheckThatFailsOrHangsLeavesTheEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "old")
		c := newCache(t, deafGroup(t, degrade.Config{}), db.config(keptForAnHour))
		expect(t, c, "a", "old", tiered.TierSource)
		db.put("a", "new")
		db.fail(errDatabase)
		read := func() {
			asked := time.Now()
			expect(t, c, "a", "old", tiered.TierL1)
			equal(t, "the time for a hit", time.Since(asked), 0)
		}
		keepReading(25*time.Second, read)
		equal(t, "checks", c.Stats().Checks, tiered.CheckStats{Failed: 2})
		db.holdNext()
		keepReading(15*time.Second, read)
		equal(t, "failed checks", c.Stats().Checks.Failed, 3)
		db.fail(nil)
		keepReading(70*time.Second, func() { lookup(t, c, "a") })
		expect(t, c, "a", "new", tiered.TierL1)
	})
}

func TestTheHottestKeysOfAllCachesAreCheckedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, loaded := deafGroup(t, degrade.Config{Rate: 10}), make(chan string, 100)
		open := func(name string) *cache {
			return newCache(t, g, config{Name: name, TTL: time.Hour, Load: func(_ context.Context, key string) (string, error) {
				loaded <- key
				return key, nil
			}})
		}
		caches := []*cache{open("even"), open("odd")}
		keepReading(14*time.Second, func() {
			for key := range 4 {
				for range 1 + key {
					lookup(t, caches[key%2], strconv.Itoa(key))
				}
			}
		})
		time.Sleep(2 * time.Second)
		order := ""
		for len(loaded) > 0 {
			order += <-loaded
		}
		equal(t, "the loads", order, "0123"+"3210")
	})
}

func TestAHitOnADerivedValueHasItsSourcesChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := deafGroup(t, degrade.Config{}), newDatabase("a", "old", "b", "same")
		rows := newCache(t, g, db.config(keptForAnHour))
		idle, top := newCache(t, g, builtOn(rows, "idle")), rows
		for level := range 3 {
			top = newCache(t, g, builtOn(top, "level"+strconv.Itoa(level)))
		}
		idle.LookupMany(t.Context(), []string{"a", "b"})
		read := func() { top.LookupMany(t.Context(), []string{"a", "b"}) }
		read()
		db.put("a", "new")
		keepReading(13*time.Second, read)
		expect(t, top, "a", "(((new)))", tiered.TierL1)
		equal(t, "checks of rows", rows.Stats().Checks, tiered.CheckStats{Same: 1, Changed: 1})
		expect(t, idle, "a", "(new)", tiered.TierSource)
		expect(t, idle, "b", "(same)", tiered.TierL1)
	})
}

func TestSourcesAreAsHotAsWhatIsBuiltFromThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := deafGroup(t, degrade.Config{Rate: 10}), newDatabase("a", "old")
		rows := newCache(t, g, db.config(keptForAnHour))
		pages := newCache(t, g, builtOn(rows, "pages"))
		expect(t, pages, "a", "(old)", tiered.TierSource)
		db.put("a", "new")
		round := 0
		keepReading(16*time.Second, func() {
			for range 10 {
				lookup(t, pages, "a")
			}
			round++
			lookup(t, rows, strconv.Itoa(round%20)) // more than can be checked
		})
		expect(t, pages, "a", "(new)", tiered.TierL1)
	})
}

func TestGetOrLoadIsChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := deafGroup(t, degrade.Config{}), newDatabase("a", "old")
		withLoader := newCache(t, g, db.config(keptForAnHour))
		renewing := newCache(t, g, config{Name: "renewing", TTL: time.Hour, RenewAhead: 0.2})
		bare := newCache(t, g, config{Name: "bare", TTL: time.Hour})
		calls, got := map[*cache]*atomic.Int64{withLoader: {}, renewing: {}, bare: {}}, map[*cache]string{}
		keepReading(12*time.Second, func() {
			for c, n := range calls {
				got[c], _ = c.GetOrLoad(t.Context(), "a", func(ctx context.Context) (string, error) { n.Add(1); return db.load(ctx, "a") })
			}
			db.put("a", "new")
		})
		equal(t, "the values", got[withLoader]+got[renewing]+got[bare], "newnewnew")
		equal(t, "calls", [3]int64{calls[withLoader].Load(), calls[renewing].Load(), calls[bare].Load()}, [3]int64{1, 2, 2})
		equal(t, "checks", bare.Stats().Checks, tiered.CheckStats{Changed: 1})
	})
}

func TestAReadThatJoinsACheckWhoseCallerLeavesLoadsForItself(t *testing.T) {
	for _, late := range []error{nil, context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			const ttl = 15 * time.Second
			bare := newCache(t, deafGroup(t, degrade.Config{}), config{Name: "bare", TTL: ttl, Jitter: tiered.Off})
			wantErr(t, bare.Set(t.Context(), "a", "old"), tiered.ErrPending)
			expires := time.Now().Add(ttl)
			time.Sleep(ttl - 50*time.Millisecond)
			var checks atomic.Int64
			go func() {
				_, _ = bare.GetOrLoad(t.Context(), "a", func(context.Context) (string, error) {
					checks.Add(1)
					time.Sleep(200 * time.Millisecond)
					return "from a buffer that another request has by now", late
				})
			}()
			time.Sleep(time.Until(expires) + 10*time.Millisecond)
			equal(t, "checks", checks.Load(), 1)
			got, err := bare.GetOrLoad(t.Context(), "a", func(context.Context) (string, error) { return "new", nil })
			must(t, err)
			equal(t, "the value", got, "new")
		})
	}
}

func TestACallerWaitsOnlyBrieflyForACheckWithItsFunctionAndALateResultIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bare := newCache(t, deafGroup(t, degrade.Config{}), config{Name: "bare", TTL: time.Hour})
		wantErr(t, bare.Set(t.Context(), "a", "old"), tiered.ErrPending)
		var calls atomic.Int64
		keepReading(35*time.Second, func() {
			began := time.Now()
			got, err := bare.GetOrLoad(t.Context(), "a", func(ctx context.Context) (string, error) {
				if time.Sleep(200 * time.Millisecond); ctx.Err() != nil {
					calls.Add(1)
				}
				return "from a buffer that another request has by now", nil
			})
			if got != "old" || err != nil || time.Since(began) > 100*time.Millisecond {
				t.Fatalf("after %v: got %q, error %v", time.Since(began), got, err)
			}
		})
		equal(t, "calls, all cancelled", calls.Load(), 3)
		equal(t, "checks", bare.Stats().Checks, tiered.CheckStats{Failed: 3})
	})
}

func TestTheSourcesOfAValueWithoutALoaderAreChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db := deafGroup(t, degrade.Config{}), newDatabase("a", "old", "b", "unrelated")
		rows := newCache(t, g, db.config(keptForAnHour))
		parts, pages := newCache(t, g, builtOn(rows, "parts")), newCache(t, g, config{Name: "pages", TTL: time.Hour})
		lookup(t, rows, "b")
		_, err := pages.GetOrLoad(t.Context(), "page", func(ctx context.Context) (string, error) { return parts.Get(ctx, "a") })
		must(t, err)
		db.put("a", "new")
		var present bool
		keepReading(12*time.Second, func() { _, present, _ = pages.GetIfPresent(t.Context(), "page") })
		equal(t, "the old page is present", present, false)
		equal(t, "warned", slices.ContainsFunc(pages.Stats().Warnings, func(w tiered.Warning) bool { return w.Kind == "unchecked" }), true)
		equal(t, "checks of rows", rows.Stats().Checks, tiered.CheckStats{Changed: 1})
	})
}

func TestAnExcusedErrorThatACheckMeetsEndsTheEntryAndWhatWasBuiltFromIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, db, revoked := deafGroup(t, degrade.Config{}), newDatabase("a", "secret"), errors.New("revoked")
		rows := newCache(t, g, db.config(keptForAnHour, func(c *config) { c.IsFailure = func(err error) bool { return !errors.Is(err, revoked) } }))
		pages := newCache(t, g, builtOn(rows, "pages"))
		expect(t, pages, "a", "(secret)", tiered.TierSource)
		db.fail(revoked)
		keepReading(12*time.Second, func() { lookup(t, rows, "a") })
		wantErr(t, lookup(t, pages, "a").Err, revoked)
	})
}

// The database runs so many queries at once. Each takes 5 ms, and 0.1 ms for each further key.
// With -v the test prints the share of the database's time that the checks take.
func TestAFleetsChecksTakeATenthOfTheDatabase(t *testing.T) {
	const instances, queryTime, measured = 4, 5 * time.Millisecond, 20 * time.Second
	for _, tc := range []struct {
		workers, keys int
		rate, batched bool
	}{{1, 100, false, false}, {1, 100, true, false}, {1, 2000, false, true}, {1, 2000, true, true}, {8, 100, false, false}, {8, 500, true, false}} {
		t.Run(fmt.Sprintf("%+v", tc), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var busy, checked atomic.Int64
				workers, guard := make(chan struct{}, tc.workers), degrade.Config{Instances: instances}
				if tc.rate {
					guard.Rate = float64(tc.workers) / queryTime.Seconds()
				}
				query := func(keys int) {
					took := queryTime + time.Duration(keys-1)*100*time.Microsecond
					workers <- struct{}{}
					time.Sleep(took)
					<-workers
					busy.Add(int64(took))
					checked.Add(int64(keys))
				}
				cfg := config{Name: "rows", TTL: time.Hour, Load: func(context.Context, string) (string, error) { query(1); return "", tiered.ErrNotFound }, NotFoundTTL: time.Hour}
				if tc.batched {
					cfg.LoadMany = func(_ context.Context, keys []string) (map[string]string, error) { query(len(keys)); return nil, nil }
				}
				var readers sync.WaitGroup
				for range instances {
					c := newCache(t, deafGroup(t, guard), cfg)
					for key := range tc.keys {
						_ = c.Set(t.Context(), strconv.Itoa(key), "row")
					}
					readers.Go(func() {
						for range 7 {
							time.Sleep(5 * time.Second)
							for key := range tc.keys {
								_, _ = c.Get(t.Context(), strconv.Itoa(key))
							}
						}
					})
				}
				time.Sleep(15 * time.Second)
				busy.Store(0)
				checked.Store(0)
				time.Sleep(measured)
				share := float64(busy.Load()) / float64(measured) / float64(tc.workers)
				if t.Logf("%.1f%% of the database, %d keys a second", 100*share, checked.Load()/int64(measured.Seconds())); share == 0 || share > 0.102 {
					t.Errorf("that is not within a tenth")
				}
				readers.Wait()
			})
		})
	}
}
