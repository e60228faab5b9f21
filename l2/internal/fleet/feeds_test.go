package fleet

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const feedState, ordersField = "shop:#{shop}:state", "feed1:orders"

// feedListener keeps the reports that were last passed on.
type feedListener struct {
	wire.NoListener
	reports map[string]feedlag.Report
}

func (l *feedListener) Feeds(reports map[string]feedlag.Report) { l.reports = reports }

// feedWatcher is an instance that shares and fetches the reports of the feed "orders".
type feedWatcher struct {
	instance
	server *redistest.Server
	heard  *feedListener
}

func watchFeed(t *testing.T) feedWatcher {
	server := redistest.Start(t)
	w := feedWatcher{join(t, server.URL(), "a"), server, new(feedListener)}
	w.listener = w.heard
	return w
}

func (w feedWatcher) share(reader string, made time.Time, spare time.Duration) {
	w.Helper()
	report := feedlag.Report{Made: made, Reader: reader, Caches: map[string]feedlag.Heard{"users": {At: made.Add(-time.Second), Grace: 3 * time.Second}}}
	w.must(w.ShareFeed(ctx, "orders", report, spare))
}

func (w feedWatcher) stored() (made uint64, text string) {
	digits, text, _ := strings.Cut(w.server.Client().HGet(ctx, feedState, ordersField).Val(), " ")
	return transport.Number(digits), text
}

// wantReader makes a heartbeat. The reader "" stands for no report.
func (w feedWatcher) wantReader(want string) feedlag.Report {
	w.Helper()
	w.must(w.log.Heartbeat())
	got, ok := w.heard.reports["orders"]
	if got.Reader != want || ok != (want != "") {
		w.Fatalf("the listener has %+v, want the reader %q", w.heard.reports, want)
	}
	return got
}

// extendLog has an instance join, and returns the record of that.
func (w feedWatcher) extendLog(name string) changelog.Record {
	join(w.T, w.server.URL(), name)
	last, err := w.log.Range("xrevrange", "+", "-", 1)
	w.must(err)
	return last[0]
}

func (w feedWatcher) readUpTo(r changelog.Record) {
	w.must(w.log.Do(func(c *changelog.Cursor) error {
		c.Restart(false, r)
		c.Publish(w.log.Server())
		return nil
	}))
}

func TestFeedReportIsWrittenAsGolden(t *testing.T) {
	w := watchFeed(t)
	before := w.server.Client().Time(ctx).Val()
	w.must(w.log.Heartbeat())
	made := time.Now().Add(-time.Hour)
	w.share("web-1", made, 0)
	millis, text := w.stored()
	if text != `{"reader":"web-1","heard":[{"age_ms":1000,"grace_ms":3000,"caches":["users"]}]}` {
		t.Errorf("Redis has %s", text)
	}
	// Each conversion drops parts of a millisecond.
	const rounding = 3 * time.Millisecond
	earliest := before.Add(-time.Hour - rounding)
	if at := time.UnixMilli(int64(millis)); at.Before(earliest) || at.After(made.Add(rounding)) {
		t.Errorf("a report of %v is stored as of %v", made, at)
	}
	if got := w.wantReader("web-1"); got.Made.After(made.Add(rounding)) || got.Made.Before(earliest.Add(-time.Since(before))) {
		t.Errorf("a report of %v is read as of %v", made, got.Made)
	}
	w.must(w.server.Client().HDel(ctx, feedState, ordersField).Err())
	w.wantReader("")
}

func TestFeedReportWithASpareGivesWayToARecentOne(t *testing.T) {
	w, now := watchFeed(t), time.Now()
	for _, step := range []struct {
		reader      string
		made, spare time.Duration
		want        string
	}{
		{"first", 0, time.Hour, "first"},
		{"soon after", 59 * time.Minute, time.Hour, "first"},
		{"shortly before", -59 * time.Minute, time.Hour, "first"},
		{"without a spare", 0, 0, "without a spare"},
		{"long after", 61 * time.Minute, time.Hour, "long after"},
		{"after the clock went back", -time.Minute, time.Hour, "after the clock went back"},
	} {
		w.share(step.reader, now.Add(step.made), step.spare)
		w.wantReader(step.want)
	}
}

func TestFeedReportsGoOnWhenRedisIsFull(t *testing.T) {
	w := watchFeed(t)
	w.must(w.server.Client().ConfigSet(ctx, "maxmemory-policy", "noeviction").Err())
	w.must(w.server.Client().ConfigSet(ctx, "maxmemory", "1").Err())
	for _, reader := range []string{"first", "second"} {
		w.share(reader, time.Now(), 0)
		w.wantReader(reader)
	}
}

func TestFeedReportDoesNotCreateTheSharedState(t *testing.T) {
	w := watchFeed(t)
	w.must(w.server.Client().Del(ctx, feedState).Err())
	w.share("web-1", time.Now(), 0)
	if w.server.Client().Exists(ctx, feedState).Val() != 0 {
		t.Error("the state exists without an epoch")
	}
}

func TestDamagedFeedReportLeavesTheLastOneAndIsReplaced(t *testing.T) {
	w := watchFeed(t)
	w.must(w.server.Client().HSet(ctx, feedState, ordersField, "rubbish").Err())
	w.wantReader("")
	for _, damaged := range []string{"", "rubbish", "12", `12 {"heard":`, `soon {"reader":"x"}`, strings.Repeat("9", 400) + ` {"reader":"x"}`} {
		w.share("web-1", time.Now(), time.Hour)
		last := w.wantReader("web-1")
		w.must(w.server.Client().HSet(ctx, feedState, ordersField, damaged).Err())
		for range 2 {
			if got := w.wantReader("web-1"); !got.Made.Equal(last.Made) {
				t.Errorf("%q has moved the report from %v to %v", damaged, last.Made, got.Made)
			}
		}
	}
}

// A server's clock cannot be set, so the test makes up what the heartbeats find.
func TestFeedReportsAreDatedByRedissClock(t *testing.T) {
	const redisNow = 1_000_000_000_000
	w := watchFeed(t)
	w.view.Store(new(view))
	if err := w.ShareFeed(ctx, "orders", feedlag.Report{Made: time.Now()}, 0); !errors.Is(err, transport.ErrDown) {
		t.Errorf("before Redis's clock is known, sharing returned %v", err)
	}
	before := time.Now()
	w.Adopt(&changelog.State{Millis: redisNow})
	w.share("web-1", time.Now().Add(-time.Minute), 0)
	if made, _ := w.stored(); made < redisNow-60_000 || made > redisNow-60_000+uint64(time.Since(before).Milliseconds())+1 {
		t.Errorf("the report is stored as of %d", made)
	}

	wantMade := func(made, clock uint64, askedAt, want time.Time) {
		t.Helper()
		w.Adopt(&changelog.State{AskedAt: askedAt, Millis: clock, Fields: map[string]string{ordersField: fmt.Sprint(made, " {}")}})
		if got := w.heard.reports["orders"].Made; !got.Equal(want) {
			t.Errorf("a report of %d, found at %d, is dated %v, want %v", made, clock, got, want)
		}
	}
	now := time.Now()
	wantMade(redisNow-5000, redisNow, now, now.Add(-5*time.Second))
	wantMade(redisNow-5000, redisNow-60_000, now.Add(time.Minute), now.Add(-5*time.Second)) // the clock has gone back
	wantMade(redisNow, redisNow-60_000, now, now)
}

func TestFeedReportWaitsUntilTheLogHasBeenReadToWhereItWas(t *testing.T) {
	w := watchFeed(t)
	first := w.extendLog("b")
	w.share("first", time.Now(), 0)
	w.wantReader("")
	w.wantReader("")

	// A busy log is never read to its end, and that must not hold the reports for ever.
	second := w.extendLog("c")
	w.share("second", time.Now(), 0)
	w.wantReader("")
	w.readUpTo(first)
	w.wantReader("first")
	w.wantReader("first")
	third := w.extendLog("d")
	w.share("third", time.Now(), 0)
	w.readUpTo(second)
	w.wantReader("second")

	w.share("fourth", time.Now(), 0)
	w.readUpTo(third)
	w.wantReader("fourth")
}

func TestFeedReportIsPassedOnAsSoonAsTheLogHasBeenRead(t *testing.T) {
	w := watchFeed(t)
	id := w.extendLog("b").ID
	w.share("first", time.Now(), 0)
	w.wantReader("")
	if w.Reached(w.log.Position().ID); len(w.heard.reports) > 0 {
		t.Error("the report was passed on too soon")
	}
	if w.Reached(id); w.heard.reports["orders"].Reader != "first" {
		t.Errorf("the listener has %+v", w.heard.reports)
	}
}

func TestFeedReportIsNotHeldForARecordThatRedisHasLost(t *testing.T) {
	w := watchFeed(t)
	first := w.extendLog("b")
	w.adoptFeeds(&changelog.State{Tip: changelog.Record{ID: changelog.ID{Millis: 2 * first.ID.Millis}}})
	w.share("web-1", time.Now(), 0)
	w.wantReader("")
	w.extendLog("c")
	w.readUpTo(first)
	w.wantReader("web-1")
}
