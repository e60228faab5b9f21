package tiered_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

func defaultSettle(c *config) { c.Settle = 0 }

// settlingWrites are the ways of saying that row a has changed.
var settlingWrites = map[string]func(context.Context, *site) error{
	"Delete":     func(ctx context.Context, s *site) error { return s.rows.Delete(ctx, "a") },
	"Clear":      func(ctx context.Context, s *site) error { return s.rows.Clear(ctx) },
	"Invalidate": func(ctx context.Context, s *site) error { return s.Invalidate(ctx, "row:a") },
}

func TestAValueLoadedJustAfterAWriteIsFreshOnlyUntilThatHasSettled(t *testing.T) {
	for name, write := range settlingWrites {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, defaultSettle, taggedByKey)
				top := s.over(t, s.pages, "top")
				must(t, write(t.Context(), s))
				time.Sleep(300 * time.Millisecond)
				expect(t, top, "a", "1", tiered.TierSource)
				expect(t, s.rows, "b", "1", tiered.TierSource)
				s.db.put("a", "2") // the replica has caught up
				for range 699 {
					time.Sleep(time.Millisecond)
					expect(t, top, "a", "1", tiered.TierL1)
					expect(t, s.rows, "a", "1", tiered.TierL1)
				}
				time.Sleep(time.Millisecond)
				expect(t, top, "a", "2", tiered.TierSource)
				time.Sleep(30 * time.Second)
				expect(t, top, "a", "2", tiered.TierL1)
				expect(t, s.rows, "a", "2", tiered.TierL1)
				if name != "Clear" {
					expect(t, s.rows, "b", "1", tiered.TierL1)
				}
				equal(t, "loads", s.db.loads.Load(), 3)
			})
		})
	}
}

func TestASlowLoadThatBeganUnderAMarkIsNotKept(t *testing.T) {
	for name, write := range settlingWrites {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, defaultSettle, taggedByKey)
				must(t, write(t.Context(), s))
				held := s.db.holdNext()
				slow := inBackground(t.Context(), s.pages, "a")
				time.Sleep(4 * time.Second)
				s.db.put("a", "2")
				held.release()
				equal(t, "the slow page", (<-slow).Value, "1")
				expect(t, s.pages, "a", "2", tiered.TierSource)
				equal(t, "warnings", len(s.Stats().Warnings), 0)
			})
		})
	}
}

func TestNotFoundSettlesToo(t *testing.T) {
	for name, write := range settlingWrites {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, defaultSettle, taggedByKey)
				clear(s.db.rows)
				must(t, write(t.Context(), s))
				expect(t, s.pages, "a", "-", tiered.TierSource)
				s.db.put("a", "1")
				time.Sleep(time.Second)
				expect(t, s.pages, "a", "1", tiered.TierSource)
			})
		})
	}
}

func TestAValueThatWasSetOrLoadedWithoutSettlingKeepsItsTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		settling, off := newSite(t, defaultSettle), newSite(t)
		must(t, settling.rows.Set(t.Context(), "a", "2"))
		off.overwrite(t, "a", "2")
		expect(t, off.rows, "a", "2", tiered.TierSource)
		time.Sleep(30 * time.Second)
		expect(t, settling.rows, "a", "2", tiered.TierL1)
		expect(t, off.rows, "a", "2", tiered.TierL1)
	})
}

func TestRecentlyWritten(t *testing.T) {
	for name, write := range settlingWrites {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var recent bool
				s := newSite(t, taggedByKey, func(c *config) {
					c.Settle, c.Load = 10*time.Second, nil
					c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
						recent = tiered.RecentlyWritten(context.WithoutCancel(ctx))
						rows := map[string]string{}
						for _, key := range keys {
							rows[key] = "1"
						}
						return rows, nil
					}
				})
				want := func(want bool, keys ...string) {
					t.Helper()
					recent = !want
					s.rows.LookupMany(t.Context(), keys)
					equal(t, "recently written", recent, want)
				}
				want(false, "a")
				must(t, write(t.Context(), s))
				time.Sleep(10*time.Second - time.Millisecond)
				want(name == "Clear", "b")
				want(true, "c", "a")
				time.Sleep(time.Millisecond)
				want(false, "a")
				must(t, s.Write(t.Context(), func(ctx context.Context) error { _, err := s.rows.Get(ctx, "b"); return err }))
				equal(t, "within a Write", recent, true)
				equal(t, "outside a loader", tiered.RecentlyWritten(t.Context()), false)
			})
		})
	}
}

func TestABadSettleIsRefused(t *testing.T) {
	for _, settle := range []time.Duration{-time.Second, 5, 2 * time.Hour} {
		_, err := tiered.New(newGroup(t, tiered.GroupConfig{}), newDatabase().config(func(c *config) { c.Settle = settle }))
		wantMention(t, err, "field Settle")
	}
}

func TestAWarmUpAfterAClearWaitsUntilThatHasSettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, defaultSettle)
		must(t, s.rows.Clear(t.Context()))
		must(t, plumbing.CacheOf(s.rows).Preload(t.Context(), []string{"a"}, false)[0].Err)
		time.Sleep(30 * time.Second)
		expect(t, s.rows, "a", "1", tiered.TierL1)
	})
}

func TestAListFromAReplicaSettlesAfterASetOfOneOfItsRows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ids, recent := newSite(t, defaultSettle), "a,b", false
		list := newCache(t, s.Group, config{Name: "list", TTL: time.Hour, Load: func(ctx context.Context, _ string) (string, error) {
			recent = tiered.RecentlyWritten(ctx)
			return s.build(ctx, ids)
		}})
		expect(t, list, "all", "11", tiered.TierSource)
		must(t, s.rows.Set(t.Context(), "a", "2"))
		expect(t, list, "all", "21", tiered.TierSource)
		equal(t, "recently written", recent, true)
		ids = "b" // the replica has caught up, and the row has left the list
		time.Sleep(time.Second)
		expect(t, list, "all", "1", tiered.TierSource)
		equal(t, "recently written", recent, false)
	})
}

func TestRevalidateDoesNotAnswerWithARowFromBeforeAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, defaultSettle, revalidate)
		must(t, s.rows.Delete(t.Context(), "a"))
		expect(t, s.rows, "a", "1", tiered.TierSource)
		s.db.put("a", "2")
		time.Sleep(time.Minute)
		expect(t, s.rows, "a", "2", tiered.TierSource)
	})
}
