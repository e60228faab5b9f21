package admin_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
	"github.com/tiercache/tiercache/tiered"
)

var longFault = "the table " + markup + " is not published; run:\n  ALTER PUBLICATION shop ADD TABLE public." + strings.Repeat("long_name_", 110) + ";"

// reportFeed has the feed "shop" hear the cache words, and be behind with numbers by the given lag.
func (s *service) reportFeed(reader, fault string, lag time.Duration) {
	s.t.Helper()
	now := time.Now()
	caches := map[string]feedlag.Heard{"words": {At: now, Grace: time.Hour}, "numbers": {At: now, Grace: time.Hour}}
	if lag > 0 {
		caches["numbers"] = feedlag.Heard{At: now.Add(-lag)}
	}
	must(s.t, plumbing.GroupOf(s.group).Feeds.Share(s.t.Context(), "shop", feedlag.Report{Made: now, Reader: reader, Fault: fault, Caches: caches}, 0))
}

func (s *service) runFeed(stats feedstats.Snapshot) {
	plumbing.GroupOf(s.group).Feeds.Attach("shop", []string{"numbers", "words"}, func() feedstats.Snapshot { return stats })
}

func showsAFeed(t *testing.T, s *site) {
	sums, err := tiered.New(s.group, tiered.Config[int, int]{
		Name: "sums", TTL: time.Hour, MaxEntries: 10, MaxLag: time.Minute,
		Load: func(ctx context.Context, n int) (int, error) { return s.numbers.Get(ctx, n) },
	})
	must(t, err)
	_, err = sums.Get(t.Context(), 1)
	must(t, err)
	s.open()
	s.see("#headline", "All is well")
	equal(t, "the feeds", s.text("#feeds"), "")

	s.runFeed(feedstats.Snapshot{Active: true, Rows: 1234, Unmapped: 1, Clears: 2, HeldWAL: 3 << 30})
	s.reportFeed("web-1", "", 0)
	s.see("#feeds", "shopThis instance reads it.It has no lag.")
	s.see("#feeds", "read 1,234 rows and made 2 clears. A rule failed on 1 row. The slot holds 3 GiB of WAL.")
	s.see("#headline", "All is well")

	s.runFeed(feedstats.Snapshot{Fault: longFault})
	s.see("#headline", "A feed has a fault")
	s.reportFeed("", "", 3*time.Hour)
	s.see("#headline", "A feed may be missing writes")
	s.see("#concerns", "served from numbers. See shop")
	s.see("#feeds", "No instance is known to read it. This instance stands by.Its lag is 3 h. It may have missed writes to numbers (3 h).")
	s.see("#notes [data-key=numbers]", "The feed shop may have missed writes for 3 h. Entries in use")
	s.see("#notes [data-key=sums]", "built from one whose feed may have missed writes for 3 h, which is more than this cache allows")
	equal(t, "the note on words", s.text("#notes [data-key=words]"), "")
	s.see("#filter", "Letting all reads through: a feed may have missed writes")

	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	for name, width := range map[string]int64{"feeds.png": 1280, "feeds-phone.png": 360} {
		run(s.browser, chromedp.EmulateViewport(width, 800))
		s.awaitPoll()
		equal(t, "the fault, with its lines", s.readable("#feeds code"), longFault)
		s.require(element("#injected, img") + " === null")
		s.require("[document.documentElement, ...document.querySelectorAll('#feeds, #feeds *')].every(node => node.scrollWidth <= node.clientWidth)")
		if *screenshots != "" {
			must(t, os.WriteFile(filepath.Join(*screenshots, name), run(s.browser, chromedp.FullScreenshot(100)), 0o644))
		}
	}

	s.runFeed(feedstats.Snapshot{})
	s.reportFeed("web-1", "", 0)
	s.see("#headline", "All is well")
	s.see("#filter", "Turning absent keys away")
}

func tellsAFeedsLagFromTheLogs(t *testing.T, b *browser) {
	redis := redistest.Start(t)
	s, reader := newSite(t, b, redis.Addr()), newService(t, redis.Addr())
	s.open()
	reader.reportFeed("web-1", longFault, 3*time.Hour)
	s.see("#feeds", "Instance web-1 reads it.Its lag")
	s.see("#feeds", "…The log of an instance that runs the feed has the whole text.")
	equal(t, "this instance is said to run it", strings.Contains(s.text("#feeds"), "This instance"), false)
	s.see("#filter", "a feed may have missed writes")

	redis.Kill()
	s.see("#notes [data-key=words]", "Other instances' writes have not arrived")
	s.see("#notes [data-key=numbers]", "The feed shop may have missed writes for 3 h")
	s.see("#filter", "cut off from other instances' writes")
}
