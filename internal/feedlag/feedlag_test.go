package feedlag_test

import (
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

const grace = 3 * time.Second

type reports = map[string]feedlag.Report

// heardAgo is a report that was made some time ago, and was up to date then.
func heardAgo(age time.Duration, reader string, caches ...string) feedlag.Report {
	r := feedlag.Report{Made: time.Now().Add(-age), Reader: reader, Caches: map[string]feedlag.Heard{}}
	for _, cache := range caches {
		r.Caches[cache] = feedlag.Heard{At: r.Made, Grace: grace}
	}
	return r
}

func noStats() feedstats.Snapshot { return feedstats.Snapshot{} }

type board struct {
	*testing.T
	*feedlag.Board
}

func onBoard(t *testing.T, test func(board)) {
	synctest.Test(t, func(t *testing.T) { test(board{t, new(feedlag.Board)}) })
}

func (b board) wantLag(cache string, want time.Duration) {
	b.Helper()
	if got := b.Lag(cache); got != want || want > 0 && b.Quiet() {
		b.Fatalf("%s has a lag of %v, want %v; quiet: %t", cache, got, want, b.Quiet())
	}
}

func (b board) wantQuiet() {
	b.Helper()
	if !b.Quiet() {
		b.Fatalf("the board is not quiet: %+v", b.Feeds())
	}
}

func (b board) wantFeeds(want ...feedlag.Feed) {
	b.Helper()
	if got := b.Feeds(); !reflect.DeepEqual(got, want) {
		b.Fatalf("the feeds are %+v, want %+v", got, want)
	}
}

func TestReportIsStoredAsGolden(t *testing.T) {
	const golden = `{"reader":"web-1","fault":"two\nlines","heard":[{"age_ms":200,"grace_ms":3000,"caches":["a","d"]},` +
		`{"age_ms":200,"grace_ms":0,"caches":["b"]},{"age_ms":60000,"grace_ms":3000,"caches":["c"]}]}`
	at := func(made time.Time) feedlag.Report {
		recent := made.Add(-200 * time.Millisecond)
		return feedlag.Report{Made: made, Reader: "web-1", Fault: "two\nlines", Caches: map[string]feedlag.Heard{
			"a": {At: recent, Grace: grace}, "b": {At: recent}, "c": {At: made.Add(-time.Minute), Grace: grace}, "d": {At: recent, Grace: grace},
		}}
	}
	if text := at(time.Now()).Encode(); text != golden {
		t.Errorf("the text is %s", text)
	}
	otherClock := time.Unix(1000, 0)
	if got, err := feedlag.Decode(golden, otherClock); err != nil || !reflect.DeepEqual(got, at(otherClock)) {
		t.Errorf("read back as %+v, %v", got, err)
	}
}

func TestOddTextsAreReadSafely(t *testing.T) {
	made := time.Unix(1000, 0)
	for _, text := range []string{"", "{", `{"heard":1}`} {
		if _, err := feedlag.Decode(text, made); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
	got, err := feedlag.Decode(`{"later":1,"heard":[{"age_ms":-60000,"caches":["a"]}]}`, made)
	if err != nil || !got.Caches["a"].At.Equal(made) {
		t.Errorf("an unknown field and a negative age gave %+v, %v", got, err)
	}
}

func TestLagBeginsWhenTheGraceIsOverAndEndsWithAFreshReport(t *testing.T) {
	onBoard(t, func(b board) {
		b.wantQuiet()
		b.wantLag("users", 0)
		b.Put("shop", heardAgo(0, "a", "users"))
		time.Sleep(grace - 1)
		b.wantQuiet()
		b.wantLag("users", 0)
		time.Sleep(time.Nanosecond)
		b.wantLag("users", grace)
		b.wantLag("unfed", 0)
		b.Put("shop", heardAgo(0, "a", "users"))
		b.wantQuiet()
		b.wantLag("users", 0)
	})
}

func TestACacheWithoutGraceHasLagAtOnce(t *testing.T) {
	onBoard(t, func(b board) {
		report := heardAgo(0, "a", "a", "b", "c", "d", "e", "f")
		report.Caches["blind"] = feedlag.Heard{At: time.Now()}
		for range 10 { // the order of a map differs each time
			b.Put("shop", report)
			b.wantLag("blind", 1)
			b.wantLag("a", 0)
		}
	})
}

func TestACacheHasTheLagOfItsSlowestFeed(t *testing.T) {
	onBoard(t, func(b board) {
		for range 10 {
			b.Adopt(reports{"x": heardAgo(0, "a", "users"), "y": heardAgo(time.Minute, "a", "users"), "z": heardAgo(grace, "a", "users")})
			b.wantLag("users", time.Minute)
		}
	})
}

func TestAttachedCachesHaveLagUntilAReportNamesThem(t *testing.T) {
	onBoard(t, func(b board) {
		b.Attach("shop", []string{"users", "new"}, noStats)
		time.Sleep(time.Second)
		b.wantLag("users", time.Second)
		// The reader is of a release that has no rule for one of the caches, and its report is older than the Attach.
		b.Adopt(reports{"shop": heardAgo(2*time.Second, "a", "users")})
		b.wantLag("users", 0)
		time.Sleep(time.Second)
		b.Adopt(reports{"shop": heardAgo(0, "a", "users")})
		b.wantLag("new", 2*time.Second)
		b.Put("shop", heardAgo(0, "b", "users", "new"))
		b.wantQuiet()
	})
}

func TestAttachKeepsWhatIsKnown(t *testing.T) {
	onBoard(t, func(b board) {
		b.Adopt(reports{"shop": heardAgo(time.Hour, "a", "users"), "well": heardAgo(0, "a", "orders")})
		b.Attach("shop", []string{"users"}, noStats)
		b.Attach("well", []string{"orders"}, noStats)
		b.wantLag("users", time.Hour)
		b.wantLag("orders", 0)
	})
}

func TestAnEarlierReportFromRedisDoesNotReplaceAReaders(t *testing.T) {
	onBoard(t, func(b board) {
		b.Put("shop", heardAgo(time.Second, "a", "users"))
		for _, reader := range []string{"", "a"} {
			b.Adopt(reports{"shop": heardAgo(time.Minute, reader, "users")})
			b.wantLag("users", 0)
		}
		b.Adopt(reports{"shop": heardAgo(0, "b", "users")})
		if got := b.Report("shop"); got.Reader != "b" {
			b.Errorf("after a later report, the board has %+v", got)
		}
	})
}

func TestAFeedThatRedisLacksIsRetiredUnlessItRunsHere(t *testing.T) {
	onBoard(t, func(b board) {
		b.Adopt(reports{"here": heardAgo(time.Minute, "a", "users"), "elsewhere": heardAgo(time.Minute, "a", "orders")})
		replaced := b.Attach("here", []string{"users"}, noStats)
		detach := b.Attach("here", []string{"users"}, noStats)
		replaced()
		b.Adopt(nil)
		b.wantLag("users", time.Minute)
		b.wantLag("orders", 0)
		detach()
		b.wantLag("users", time.Minute)
		b.Adopt(nil)
		b.wantQuiet()
		b.wantFeeds()
	})
}

func TestAFeedIsForgottenAfterADayUnlessItRunsHere(t *testing.T) {
	onBoard(t, func(b board) {
		shared := reports{"here": heardAgo(0, "a", "users"), "elsewhere": heardAgo(0, "a", "orders")}
		b.Adopt(shared)
		detach := b.Attach("here", []string{"users"}, noStats)
		time.Sleep(24*time.Hour - 1)
		b.wantLag("orders", 24*time.Hour-1)
		time.Sleep(time.Nanosecond)
		b.wantLag("orders", 0)
		b.wantLag("users", 24*time.Hour)
		if feeds := b.Feeds(); len(feeds) != 1 || feeds[0].Slot != "here" || feeds[0].Stats == nil {
			b.Errorf("the feeds are %+v", feeds)
		}
		detach()
		b.Adopt(shared)
		b.wantFeeds()
		b.wantQuiet()
	})
}

func TestAnOldReportNamesNoReaderAndNoFault(t *testing.T) {
	onBoard(t, func(b board) {
		report := heardAgo(0, "a", "users")
		report.Fault = "broken"
		b.Put("shop", report)
		time.Sleep(14 * time.Second)
		b.Put("books", heardAgo(0, "b", "titles"))
		books := feedlag.Feed{Slot: "books", Reader: "b", Lags: map[string]time.Duration{"titles": 0}}
		b.wantFeeds(books, feedlag.Feed{Slot: "shop", Reader: "a", Fault: "broken", Lags: map[string]time.Duration{"users": 14 * time.Second}})
		time.Sleep(time.Second)
		b.wantFeeds(books, feedlag.Feed{Slot: "shop", Lags: map[string]time.Duration{"users": 15 * time.Second}})
	})
}
