package fleettest

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
	"github.com/tiercache/tiercache/tiered"
)

// These tests stand in for package pgfeed. Their feed has the slot "shop" and a rule for the cache "rows".

func (in *instance) attachFeed() (detach func()) {
	return plumbing.GroupOf(in.Group()).Feeds.Attach("shop", []string{"rows"}, func() feedstats.Snapshot { return feedstats.Snapshot{} })
}

// feedReport was made some time ago, and was up to date then. Its grace is longer than any test.
func feedReport(age time.Duration) feedlag.Report {
	made := time.Now().Add(-age)
	return feedlag.Report{Made: made, Reader: "reader", Caches: map[string]feedlag.Heard{"rows": {At: made, Grace: 30 * time.Minute}}}
}

func (in *instance) shareFeed(report feedlag.Report, spare time.Duration) {
	in.t.Helper()
	must(in.t, plumbing.GroupOf(in.Group()).Feeds.Share(ctx, "shop", report, spare))
}

func (in *instance) feedIsWell() { in.shareFeed(feedReport(0), 0) }

func (in *instance) feedIsAnHourBehind() {
	report := feedReport(time.Hour)
	report.Made = time.Now()
	in.shareFeed(report, 0)
}

// feedsLag tells the feed's lag from any that a starved process gets from the log.
func feedsLag(lag time.Duration) bool { return lag > 59*time.Minute }

func (in *instance) awaitFeedLag() {
	in.t.Helper()
	eventually(in.t, func() error {
		if feeds := in.Group().Stats().Feeds; len(feeds) != 1 || !feedsLag(feeds[0].Lag) {
			return fmt.Errorf("the feeds are %+v", feeds)
		}
		return nil
	})
}

// withAndWithoutRedis gives a test the instance that runs the feed and one that serves reads. Without Redis those are the same.
func withAndWithoutRedis(t *testing.T, test func(reader, in *instance), options ...option) {
	t.Run("with Redis", func(t *testing.T) {
		t.Parallel()
		db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
		reader, in := join(t, db, cfg), join(t, db, cfg, options...)
		reader.attachFeed()
		reader.feedIsWell()
		test(reader, in)
	})
	t.Run("without Redis", func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) {
			in := start(t, newDatabase(), l2.Config{}, options...)
			in.attachFeed()
			in.feedIsWell()
			test(in, in)
		})
	})
}

func TestFeedLagReachesItsCachesAndThoseBuiltFromThem(t *testing.T) {
	t.Parallel()
	withAndWithoutRedis(t, func(reader, in *instance) {
		top, unfed := in.derive("middle").derive("top"), in.deriveBy("unfed", in.db.load)
		ofUnfed := unfed.derive("of-unfed")
		top.awaitLag(1, noLag)
		ofUnfed.awaitLag(1, noLag)
		reader.feedIsAnHourBehind()
		for _, cache := range []*instance{in, top} {
			cache.awaitLag(1, feedsLag)
			if lag := cache.Stats().Lag; !feedsLag(lag) {
				in.t.Errorf("the statistics have a lag of %v", lag)
			}
		}
		unfed.awaitLag(1, noLag)
		ofUnfed.awaitLag(1, noLag)
		reader.feedIsWell()
		in.awaitLag(1, noLag)
		top.awaitLag(1, noLag)
	})
}

func TestFeedLagReachesADerivedValueThatCameFromRedis(t *testing.T) {
	t.Parallel()
	for name, url := range withDocumentedACL(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, cfg := newDatabase(), l2.Config{URL: url(t)}
			a, b := join(t, db, cfg).derive("middle").derive("top"), join(t, db, cfg).derive("middle").derive("top")
			a.wantFrom(tiered.TierSource, 1)
			a.feedIsAnHourBehind()
			b.awaitFeedLag()
			if r, _ := b.Lookup(ctx, 1); r.Tier != tiered.TierL2 || !feedsLag(r.Lag) {
				t.Errorf("the first read is %+v", r)
			}
		})
	}
}

func TestFeedLagHasChecksFindAChangedRow(t *testing.T) {
	t.Parallel()
	withAndWithoutRedis(t, func(reader, in *instance) {
		top := in.derive("top")
		in.wantCurrent(1)
		top.wantCurrent(2)
		in.db.commit(1, true)
		in.db.commit(2, true)
		reader.feedIsAnHourBehind()
		time.Sleep(9 * time.Second) // no entry is checked before it is 10 s old
		eventually(in.t, func() error {
			_, _ = top.Get(ctx, 2) // this must have its source checked too
			if checks := in.Stats().Checks; in.disagreement(1) != nil || checks.Changed != 2 {
				return fmt.Errorf("the checks are %+v", checks)
			}
			return nil
		})
		// The other instance has no hits to check, and Redis would give it the old rows.
		converge([]int{1, 2}, reader)
		converge([]int{2}, top)
		if checks := top.Stats().Checks; checks.Changed > 1 || reader != in && reader.Stats().Checks.Changed > 0 {
			in.t.Errorf("the old rows have stayed until further checks: %+v and %+v", checks, reader.Stats().Checks)
		}
	})
}

func TestFeedLagPastMaxLagSendsReadsToTheDatabase(t *testing.T) {
	t.Parallel()
	withAndWithoutRedis(t, func(reader, in *instance) {
		in.wantCurrent(1)
		in.db.commit(1, true)
		reader.feedIsAnHourBehind()
		in.awaitFeedLag()
		in.wantFrom(tiered.TierSource, 1)
		_, _, err := in.GetIfPresent(ctx, 1)
		wantError(in.t, err, tiered.ErrUnavailable)
		reader.feedIsWell()
		in.awaitLag(1, noLag)
		in.wantFrom(tiered.TierL1, 1)
	}, maxLag(time.Minute))
}

// The instance learns what the cache is built from only when it reads the entry.
func TestFeedLagPastMaxLagKeepsADerivedValueInRedisFromAnswering(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
	strict := func() *instance {
		in := join(t, db, cfg)
		top := *in
		var err error
		top.Cache, err = tiered.New(in.Group(), tiered.Config[int, row]{Name: "top", TTL: ttl, Settle: tiered.Off, MaxLag: time.Minute, Load: in.Get})
		must(t, err)
		return &top
	}
	a, b := strict(), strict()
	a.wantFrom(tiered.TierSource, 1)
	db.commit(1, true)
	a.feedIsAnHourBehind()
	b.awaitFeedLag()
	b.wantFrom(tiered.TierSource, 1)
}

func TestFeedLagHasTheFilterLetReadsThrough(t *testing.T) {
	t.Parallel()
	emptyFilter := func(cfg *tiered.Config[int, row]) {
		cfg.Filter = &tiered.Filter[int]{Keys: func(context.Context) iter.Seq2[int, error] { return func(func(int, error) bool) {} }}
	}
	withAndWithoutRedis(t, func(reader, in *instance) {
		awaitFilter := func(want string) {
			in.t.Helper()
			eventually(in.t, func() error {
				if filter := in.Stats().Filter; filter.State != want {
					return fmt.Errorf("the filter is %+v, want it %s", *filter, want)
				}
				return nil
			})
		}
		awaitFilter("ready")
		reader.feedIsAnHourBehind()
		in.awaitFeedLag()
		awaitFilter("cut-off")
		in.wantFrom(tiered.TierSource, 1)
		reader.feedIsWell()
		awaitFilter("ready")
	}, emptyFilter)
}

func TestFeedLagEndsWhenItsFieldIsDeletedExceptWhereItRuns(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	reader, in := join(t, db, l2.Config{URL: server.URL()}), join(t, db, l2.Config{URL: server.URL()})
	reader.attachFeed()
	reader.feedIsAnHourBehind()
	in.awaitLag(1, feedsLag)
	must(t, server.Client().HDel(ctx, stateKey, "feed1:shop").Err())
	in.awaitLag(1, noLag)
	if feeds := in.Group().Stats().Feeds; len(feeds) != 0 {
		t.Errorf("the feeds are %+v", feeds)
	}
	time.Sleep(time.Second) // for the reader's heartbeat
	reader.awaitLag(1, feedsLag)
}

func TestFeedLagIsNotEndedByAReportThatGivesWay(t *testing.T) {
	t.Parallel()
	db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
	reader, standby := join(t, db, cfg), join(t, db, cfg)
	reader.feedIsAnHourBehind()
	standby.awaitFeedLag()
	standby.shareFeed(feedReport(0), time.Hour)
	standby.awaitFeedLag()
}

func TestFeedLagOutlastsTheReaderForADay(t *testing.T) {
	t.Parallel()
	t.Run("on an instance that starts later", func(t *testing.T) {
		for age, remembered := range map[time.Duration]bool{23 * time.Hour: true, 25 * time.Hour: false} {
			db, cfg := newDatabase(), l2.Config{URL: redistest.Start(t).URL()}
			reader := join(t, db, cfg)
			reader.shareFeed(feedReport(age), 0)
			must(t, reader.Group().Close())
			in := join(t, db, cfg)
			if r, _ := in.Lookup(ctx, 1); feedsLag(r.Lag) != remembered {
				t.Errorf("%v after the last report, the read is %+v", age, r)
			}
		}
	})
	t.Run("without Redis", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			in := start(t, newDatabase(), l2.Config{})
			detach := in.attachFeed()
			in.shareFeed(feedReport(24*time.Hour-time.Minute), 0)
			detach()
			in.awaitLag(1, feedsLag)
			time.Sleep(time.Minute)
			in.awaitLag(1, noLag)
		})
	})
}
