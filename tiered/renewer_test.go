package tiered_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// lastShare is when an entry of database.config comes due by default.
const lastShare = 48 * time.Second

// dueCache returns a cache in which key "a" is due with the value "old", and its table, which has "new".
func dueCache(t *testing.T, changes ...func(*config)) (*cache, *database) {
	t.Helper()
	db := newDatabase("a", "old")
	c := alone(t, db.config(changes...))
	expect(t, c, "a", "old", tiered.TierSource)
	db.put("a", "new")
	time.Sleep(lastShare)
	return c, db
}

// hit reads "a" from L1, and lets the renewal that this may start get as far as it can.
func hit(t *testing.T, c *cache, value string) {
	t.Helper()
	expect(t, c, "a", value, tiered.TierL1)
	synctest.Wait()
}

// hitFor reads "a" from L1 every 10 ms.
func hitFor(t *testing.T, c *cache, value string, d time.Duration) {
	t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		hit(t, c, value)
	}
}

func TestEveryKindOfHitRenewsInTheLastShare(t *testing.T) {
	reads := map[string]func(context.Context, *cache){
		"Get":     func(ctx context.Context, c *cache) { _, _ = c.Get(ctx, "a") },
		"Lookup":  func(ctx context.Context, c *cache) { _, _ = c.Lookup(ctx, "a") },
		"GetMany": func(ctx context.Context, c *cache) { _, _ = c.GetMany(ctx, []string{"a", "a"}) },
	}
	caches := map[string]func(*config){
		"plain":     func(*config) {},
		"tags":      func(c *config) { c.Tags = func(string, string) []string { return []string{"tag"} } },
		"normalize": func(c *config) { c.Normalize = strings.ToLower },
	}
	for readName, read := range reads {
		for cacheName, change := range caches {
			t.Run(readName+"/"+cacheName, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					db := newDatabase("a", "old")
					c := alone(t, db.config(change))
					read(t.Context(), c)
					db.put("a", "new")
					for loads, pause := range []time.Duration{lastShare - time.Second, time.Second} {
						time.Sleep(pause)
						read(t.Context(), c)
						synctest.Wait()
						equal(t, "loads", db.loads.Load(), int64(loads+1))
					}
					time.Sleep(lastShare - time.Second)
					hit(t, c, "new")
					s := c.Stats()
					equal(t, "entries renewed", s.RenewedAhead, 1)
					equal(t, "answers from elsewhere than L1", s.Answers.Source+s.Answers.Stale+s.Answers.L2 <= 2, true)
				})
			})
		}
	}
}

func TestAHitThatRenewsIsOneHitAndDoesNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t, func(c *config) { c.Normalize = strings.ToLower })
		held := db.holdNext()
		expect(t, c, "A", "old", tiered.TierL1)
		<-held.reached
		hitFor(t, c, "old", time.Second)
		held.release()
		synctest.Wait()
		hit(t, c, "new")
		equal(t, "answers", c.Stats().Answers, tiered.AnswerStats{L1: 102, Source: 1})
		equal(t, "loads", db.loads.Load(), 2)
	})
}

func TestWhatDoesNotRenewEarly(t *testing.T) {
	for name, use := range map[string]func(*testing.T, *cache){
		"idle":         func(*testing.T, *cache) {},
		"GetIfPresent": func(t *testing.T, c *cache) { _, _, _ = c.GetIfPresent(t.Context(), "a") },
		"GetOrLoad": func(t *testing.T, c *cache) {
			_, _ = c.GetOrLoad(t.Context(), "a", func(context.Context) (string, error) { t.Error("it was called"); return "", nil })
		},
		"NoStore": func(t *testing.T, c *cache) {
			_, _ = c.GetOrLoad(tiered.NoStore(t.Context()), "a", func(context.Context) (string, error) { return "own", nil })
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, db := dueCache(t)
				use(t, c)
				time.Sleep(11 * time.Second)
				use(t, c)
				synctest.Wait()
				equal(t, "loads", db.loads.Load(), 1)
				hit(t, c, "old") // and none of them has taken the renewal from a read that can make it
				hit(t, c, "new")
			})
		})
	}
}

func TestRenewAheadCanBeOffOrAnotherShare(t *testing.T) {
	for share, loads := range map[float64]int64{tiered.Off: 1, 0.1: 1, 0.5: 2} {
		synctest.Test(t, func(t *testing.T) {
			c, db := dueCache(t, func(c *config) { c.RenewAhead = share })
			hit(t, c, "old")
			equal(t, "loads", db.loads.Load(), loads)
		})
	}
	for _, share := range []float64{-0.5, 1, 20, math.NaN()} {
		_, err := tiered.New(newGroup(t, tiered.GroupConfig{}), config{Name: "rows", TTL: time.Minute, RenewAhead: share})
		wantMention(t, err, "RenewAhead")
	}
}

func TestGetOrLoadRenewsWithItsOwnFunctionIfRenewAheadIsSet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t, func(c *config) { c.RenewAhead = 0.2 })
		value, err := c.GetOrLoad(t.Context(), "a", func(context.Context) (string, error) { return "own", nil })
		must(t, err)
		equal(t, "the answer", value, "old")
		synctest.Wait()
		hit(t, c, "own")
		equal(t, "calls of Load", db.loads.Load(), 1)
	})
}

func TestDueKeysOfABatchShareAQuery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		for i := range 250 {
			db.put(strconv.Itoa(i), "row")
		}
		c := alone(t, db.config(func(c *config) { c.LoadMany = db.loadMany }))
		c.LookupMany(t.Context(), db.keys())
		time.Sleep(lastShare)
		c.LookupMany(t.Context(), db.keys())
		synctest.Wait()
		equal(t, "queries", db.batches.Load()+db.loads.Load(), 2*3)
		equal(t, "entries renewed", c.Stats().RenewedAhead, 250)
	})
}

func TestJitterDoesNotSplitTheRenewalOfABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase()
		for i := range 50 {
			db.put("KEY"+strconv.Itoa(i), "row")
		}
		c := alone(t, db.config(func(c *config) { c.LoadMany, c.Jitter, c.Normalize = db.loadMany, 0, strings.ToUpper }))
		keys := strings.Fields(strings.ToLower(strings.Join(db.keys(), " ")))
		c.LookupMany(t.Context(), keys)
		time.Sleep(lastShare / 2)
		must(t, c.Set(t.Context(), "young", "row"))
		for range 300 {
			c.LookupMany(t.Context(), append(keys, "young"))
			time.Sleep(100 * time.Millisecond)
		}
		equal(t, "queries", db.batches.Load()+db.loads.Load(), 2)
		equal(t, "entries renewed", c.Stats().RenewedAhead, 50)
	})
}

func TestAFailedEarlyRenewalKeepsTheEntryAndIsTriedAFewTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t)
		db.fail(errDatabase)
		hitFor(t, c, "old", 5*time.Second)
		equal(t, "loads", db.loads.Load(), 2)
		db.fail(nil)
		time.Sleep(2 * time.Second)
		hit(t, c, "old")
		hit(t, c, "new")
	})
}

func TestFailedEarlyRenewalsDoNotMakeAReaderBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		var failures atomic.Int64
		c := alone(t, config{Name: "rows", TTL: time.Minute, Jitter: tiered.Off, Load: func(_ context.Context, key string) (string, error) {
			if key == "a" && broken.Load() {
				failures.Add(1)
				return "", errDatabase
			}
			return "row", nil
		}})
		expect(t, c, "a", "row", tiered.TierSource)
		time.Sleep(lastShare)
		broken.Store(true)
		for i := range 1200 {
			hitFor(t, c, "row", 10*time.Millisecond)
			expect(t, c, strconv.Itoa(i), "row", tiered.TierSource)
		}
		if n := failures.Load(); n < 4 || n > 10 {
			t.Errorf("the renewal was tried %d times", n)
		}
		broken.Store(false)
		expect(t, c, "a", "row", tiered.TierSource)
	})
}

func TestEarlyRenewalsTakeOnlySpareCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "old", "b", "row")
		c := guarded(t, degrade.Config{MaxConcurrent: 2}, db.config())
		expect(t, c, "a", "old", tiered.TierSource)
		db.put("a", "new")
		time.Sleep(lastShare)
		held := db.holdNext()
		other := inBackground(t.Context(), c, "b")
		<-held.reached
		hitFor(t, c, "old", 2*time.Second)
		equal(t, "loads", db.loads.Load(), 2)
		equal(t, "refusals", c.Stats().Refusals, tiered.RefusalStats{})
		held.release()
		<-other
		time.Sleep(2 * time.Second)
		hit(t, c, "old")
		hit(t, c, "new")
	})
}

func TestNothingIsRenewedEarlyAtARaisedLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t)
		must(t, c.Group().SetLevel(t.Context(), degrade.Warning, tiered.Switch{}))
		hitFor(t, c, "old", 11*time.Second)
		equal(t, "loads", db.loads.Load(), 1)
	})
}

func TestNothingIsRenewedEarlyBehindAnOpenBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t)
		must(t, c.Group().SetLevel(t.Context(), degrade.Normal, tiered.Switch{}))
		db.fail(errDatabase)
		for i := 0; c.Stats().Breaker != "open"; i++ {
			lookup(t, c, strconv.Itoa(i))
		}
		loads, refusals := db.loads.Load(), c.Stats().Refusals
		hitFor(t, c, "old", 5*time.Second)
		equal(t, "loads", db.loads.Load(), loads)
		equal(t, "refusals", c.Stats().Refusals, refusals)
	})
}

func TestAReaderJoinsAnEarlyRenewalThatOutlastsTheEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t, func(c *config) { c.LoadTimeout = time.Minute })
		held := db.holdNext()
		hitFor(t, c, "old", 12*time.Second)
		reader := inBackground(t.Context(), c, "a")
		synctest.Wait()
		held.release()
		if r := <-reader; r.Value != "new" || r.Stale || r.Tier != tiered.TierSource {
			t.Errorf("got %+v", r)
		}
		equal(t, "loads", db.loads.Load(), 2)
	})
}

func TestAWriteWinsOverAnEarlyRenewal(t *testing.T) {
	for name, write := range map[string]func(context.Context, *cache) error{
		"Set":        func(ctx context.Context, c *cache) error { return c.Set(ctx, "a", "written") },
		"Delete":     func(ctx context.Context, c *cache) error { return c.Delete(ctx, "a") },
		"Clear":      func(ctx context.Context, c *cache) error { return c.Clear(ctx) },
		"Invalidate": func(ctx context.Context, c *cache) error { return c.Group().Invalidate(ctx, "tag") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, db := dueCache(t, func(c *config) { c.Tags = func(string, string) []string { return []string{"tag"} } })
				held := db.holdNext()
				hit(t, c, "old")
				<-held.reached
				db.put("a", "written")
				must(t, write(t.Context(), c))
				during := inBackground(t.Context(), c, "a")
				synctest.Wait()
				held.release()
				equal(t, "a read during the renewal", (<-during).Value, "written")
				synctest.Wait()
				equal(t, "a read after it", lookup(t, c, "a").Value, "written")
			})
		})
	}
}

func TestTheDatabasesAnswerToAnEarlyRenewalReplacesTheEntry(t *testing.T) {
	errDenied := errors.New("denied")
	for _, answer := range []error{tiered.ErrNotFound, errDenied} {
		synctest.Test(t, func(t *testing.T) {
			c, db := dueCache(t, staleForAnHour, func(c *config) { c.IsFailure = func(err error) bool { return !errors.Is(err, errDenied) } })
			db.fail(answer)
			hit(t, c, "old")
			wantErr(t, lookup(t, c, "a").Err, answer)
		})
	}
}

func TestHowOftenAKeyInUseIsLoaded(t *testing.T) {
	for name, test := range map[string]struct {
		change       func(*config)
		loads, waits uint64
	}{
		"TTL":   {func(*config) {}, 3, 1},
		"TTLOf": {func(c *config) { c.TTLOf = func(string, string) time.Duration { return 10 * time.Second } }, 13, 1},
		"not found": {func(c *config) {
			c.Load = func(context.Context, string) (string, error) { return "", tiered.ErrNotFound }
		}, 25, 1},
		"a hard end that stays": {func(c *config) {
			end := time.Now().Add(100 * time.Second)
			c.TTL, c.Expiry = time.Hour, func(string, string) time.Time { return end }
		}, 1, 1},
		"a TTL of a nanosecond": {func(c *config) { c.TTL, c.StaleFor = time.Nanosecond, time.Hour }, 1000, 1000},
		"a TTL without an end":  {func(c *config) { c.TTL = tiered.Forever }, 1, 1},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := alone(t, newDatabase("a", "row").config(test.change))
				for range 1000 {
					lookup(t, c, "a")
					time.Sleep(100 * time.Millisecond)
				}
				s := c.Stats()
				equal(t, "loads", s.Loads.Found+s.Loads.NotFound, test.loads)
				equal(t, "reads that waited", s.Answers.Source, test.waits)
			})
		})
	}
}

func TestAnEarlyRenewalHasTheCallersValuesAndNothingElseOfItsLoad(t *testing.T) {
	type traceKey struct{}
	synctest.Test(t, func(t *testing.T) {
		g := newGroup(t, tiered.GroupConfig{})
		spare := newCache(t, g, config{
			Name: "spare", TTL: time.Minute, Load: func(context.Context, string) (string, error) { return "", errDatabase },
			Fallback: func(context.Context, string, error) (string, error) { return "fallback", nil },
		})
		var outer *cache
		inner := newCache(t, g, config{Name: "inner", TTL: time.Minute, Jitter: tiered.Off, Load: func(ctx context.Context, _ string) (string, error) {
			trace, renewing := ctx.Value(traceKey{}).(string)
			if !renewing {
				return "old", nil
			}
			_, err := outer.Get(ctx, "page") // that load is under way, and is not waiting for this one
			time.Sleep(time.Second)
			return trace, errors.Join(err, ctx.Err())
		}})
		outer = newCache(t, g, config{Name: "outer", TTL: time.Minute, Load: func(ctx context.Context, _ string) (string, error) {
			value, err := inner.Get(ctx, "a")
			time.Sleep(time.Second)
			return value, err
		}})
		expect(t, inner, "a", "old", tiered.TierSource)
		time.Sleep(lastShare)
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), traceKey{}, "traced"))
		_, err := outer.Get(ctx, "page")
		cancel()
		must(t, err)
		time.Sleep(2 * time.Second)
		hit(t, inner, "traced")

		// A stand-in that the calling loader was given does not count against the renewal.
		plain, _ := dueCache(t)
		_, err = outer.GetOrLoad(t.Context(), "other", func(ctx context.Context) (string, error) {
			_, _ = spare.Get(ctx, "a")
			return plain.Get(ctx, "a")
		})
		must(t, err)
		synctest.Wait()
		hit(t, plain, "new")
	})
}

func TestShutdownWaitsForAnEarlyRenewalAndStartsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "row", "b", "row")
		c := alone(t, db.config())
		c.LookupMany(t.Context(), db.keys())
		time.Sleep(lastShare)
		held := db.holdNext()
		hit(t, c, "row")
		closed := make(chan error, 1)
		go func() { closed <- c.Group().Shutdown(t.Context()) }()
		time.Sleep(time.Second)
		expect(t, c, "b", "row", tiered.TierL1)
		synctest.Wait()
		equal(t, "it has returned", len(closed), 0)
		held.release()
		must(t, <-closed)
		equal(t, "loads", db.loads.Load(), 3)
	})
}

func TestCloseEndsAnEarlyRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, db := dueCache(t)
		db.holdNext()
		hit(t, c, "old")
		began := time.Now()
		must(t, c.Group().Close())
		equal(t, "the time that Close took", time.Since(began), 0)
	})
}

func TestManyKeysThatComeDueTogetherStayBounded(t *testing.T) {
	const keys = 100_000
	synctest.Test(t, func(t *testing.T) {
		all := make([]int, keys)
		c := guarded(t, degrade.Config{MaxConcurrent: 10_000}, tiered.Config[int, int]{
			Name: "rows", TTL: time.Minute, Jitter: tiered.Off, MaxEntries: keys,
			Load: func(context.Context, int) (int, error) { time.Sleep(time.Second); return 0, nil },
		})
		for key := range all {
			all[key] = key
			must(t, c.Set(t.Context(), key, 0))
		}
		time.Sleep(lastShare)
		before := runtime.NumGoroutine()
		var readers sync.WaitGroup
		readers.Go(func() { c.LookupMany(t.Context(), all[:keys/2]) })
		for _, key := range all[keys/2:] {
			_, _ = c.Get(t.Context(), key)
		}
		readers.Wait()
		synctest.Wait()
		if started := runtime.NumGoroutine() - before; started < 2 || started > 300 {
			t.Errorf("%d goroutines were started", started)
		}
		equal(t, "answers", c.Stats().Answers, tiered.AnswerStats{L1: keys})
		time.Sleep(time.Second) // for the loads to end
	})
}

func TestAReaderThatJoinsARefusedEarlyRenewalLoadsForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, proceed := newDatabase("a", "old", "b", "row"), make(chan struct{})
		var stall atomic.Bool
		c := guarded(t, degrade.Config{MaxConcurrent: 2}, db.config(func(c *config) {
			c.Tenant = func(key string) string { // it is called on the way to the guard
				if key == "a" && stall.Load() {
					<-proceed
				}
				return ""
			}
		}))
		expect(t, c, "a", "old", tiered.TierSource)
		db.put("a", "new")
		stall.Store(true)
		time.Sleep(lastShare)
		hitFor(t, c, "old", 12*time.Second)
		held := db.holdNext()
		defer held.release()
		inBackground(t.Context(), c, "b")
		<-held.reached
		reader := inBackground(t.Context(), c, "a")
		synctest.Wait()
		equal(t, "reads that joined a call", c.Stats().Answers.Shared, 1)
		close(proceed)
		if r := <-reader; r.Value != "new" || r.Stale {
			t.Errorf("got %+v", r)
		}
		equal(t, "refusals", c.Stats().Refusals, tiered.RefusalStats{})
	})
}

func TestAnEarlyRenewalWhoseValueCannotAnswerKeepsTheEntry(t *testing.T) {
	// Each of these runs in the renewal's loader, and returns its value. The cache inner has a stale "a".
	for name, load := range map[string]func(ctx context.Context, inner *cache) (string, error){
		"built on a stale value": func(ctx context.Context, inner *cache) (string, error) { return inner.Get(ctx, "a") },
		"an invalid tag":         func(context.Context, *cache) (string, error) { return "", nil },
		"a new tag that is invalidated": func(ctx context.Context, inner *cache) (string, error) {
			return "new", inner.Group().Invalidate(ctx, "new")
		},
	} {
		for _, staleFor := range []time.Duration{0, time.Hour} {
			t.Run(name+"/"+staleFor.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					db := newDatabase("a", "row")
					inner := alone(t, db.config(revalidate, func(c *config) { c.TTL = time.Nanosecond }))
					expect(t, inner, "a", "row", tiered.TierSource)
					var loads atomic.Int64
					c := newCache(t, inner.Group(), config{
						Name: "outer", TTL: time.Minute, Jitter: tiered.Off, StaleFor: staleFor,
						Tags: func(_, value string) []string { return []string{value} },
						Load: func(ctx context.Context, _ string) (string, error) {
							if loads.Add(1) == 1 {
								return "old", nil
							}
							return load(ctx, inner)
						},
					})
					expect(t, c, "a", "old", tiered.TierSource)
					time.Sleep(lastShare)
					hitFor(t, c, "old", time.Minute-lastShare)
					if tries := loads.Load() - 1; tries < 4 || tries > 10 {
						t.Errorf("the renewal was tried %d times", tries)
					}
					equal(t, "entries renewed", c.Stats().RenewedAhead, 0)
				})
			})
		}
	}
}

func TestAnExcusedErrorThatMayBeAnotherKeysKeepsTheFreshEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errDenied := errors.New("denied")
		db := newDatabase("a", "1", "b", "1", "c", "1", "d", "1")
		var queries atomic.Int64
		c := alone(t, db.config(func(c *config) {
			c.Load, c.IsFailure = nil, func(err error) bool { return !errors.Is(err, errDenied) }
			c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
				switch queries.Add(1) {
				case 1:
					return db.loadMany(ctx, keys)
				case 2:
					return nil, errDenied
				}
				return nil, errDatabase
			}
		}))
		_, _ = c.GetMany(t.Context(), db.keys())
		time.Sleep(lastShare)
		_, _ = c.GetMany(t.Context(), db.keys())
		if synctest.Wait(); queries.Load() < 3 {
			t.Fatalf("the batch was not halved: %d queries", queries.Load())
		}
		for _, key := range db.keys() {
			expect(t, c, key, "1", tiered.TierL1)
		}
	})
}
