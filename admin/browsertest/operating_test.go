package admin_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestOperating(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	for name, test := range map[string]func(*testing.T, *site, *redistest.Server){
		"passes reads through":             passesReadsThrough,
		"follows a wrong key to its cause": followsAWrongKey,
		"resizes an L1 that is too small":  resizesL1,
		"names and notes what is removed":  namesWhatIsRemoved,
	} {
		t.Run(name, func(t *testing.T) {
			redis := redistest.Start(t)
			test(t, newSite(t, b, redis.Addr()), redis)
		})
	}
}

func passesReadsThrough(t *testing.T, s *site, _ *redistest.Server) {
	s.tierOf("a")
	s.open()
	s.chooseWords()
	s.click("#pass-one")
	s.see("#question", "Pass the reads of words through?")
	s.click("#yes")
	s.see("#headline", "Cache words is passed through")
	s.see("#caches", "wordspassed through")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
	s.click("#active button")
	s.see("#headline", "All is well")
	equal(t, "the tier", s.tierOf("a"), tiered.TierL1)
	s.click("#pass-all")
	s.click("#yes")
	s.see("#headline", "All caches are passed through")
}

func followsAWrongKey(t *testing.T, s *site, _ *redistest.Server) {
	type page struct{ Title string }
	pages, err := tiered.New(s.group, tiered.Config[string, page]{
		Name: "pages", TTL: time.Hour, Settle: tiered.Off,
		Load: func(ctx context.Context, key string) (page, error) {
			title, err := s.words.Get(ctx, key)
			return page{title}, err
		},
		Version: func(page) int64 { return 1<<53 + 1 },
		Tags:    func(string, page) []string { return []string{markup} },
	})
	must(t, err)
	must(t, s.words.Set(t.Context(), "home", markup))
	_, err = pages.Get(t.Context(), "home")
	must(t, err)

	s.open()
	s.typeIn("#cache", "p")
	s.typeIn("#key", "home\n")
	s.click("#found .primary")
	s.see("#finding.bad", "is not what the database has now")
	contains(t, s.text("#copies [data-key=L1]"), "differs in page.Title", "9007199254740993", markup, "words", "fresh for")
	s.see("#evidence", s.group.Instance()+" wrote or deleted “home” in words")
	s.require("!document.querySelector('#copies code')")

	s.configure(admin.Config{Token: token, ShowValues: true})
	s.click("#evidence button")
	s.see("#verdict small", "“home” in words, on")
	s.see("#copies [data-key=Database] code", `"loaded"`)
	s.see("#copies [data-key=Redis] code", "injected")
	s.require("!" + element("#injected"))
	run(s.browser, chromedp.EmulateViewport(360, 700))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	s.require("document.documentElement.scrollWidth <= innerWidth")

	must(t, s.words.Delete(t.Context(), "home"))
	s.tierOf("home")
	s.click("#found .primary")
	s.see("#finding.good", "What is cached is what the database has now")
}

func resizesL1(t *testing.T, s *site, _ *redistest.Server) {
	const keys = 2000
	rows, err := tiered.New(s.group, tiered.Config[int, string]{Name: "rows", TTL: time.Hour, MaxEntries: keys / 10})
	must(t, err)
	for key := range keys {
		must(t, rows.Set(t.Context(), key, "row"))
	}
	eventually(t, "L1 to be too small", func() bool {
		for key := range keys {
			_, _, _ = rows.GetIfPresent(t.Context(), key)
		}
		return rows.Stats().L1.TooSmall
	})
	s.open()
	s.typeIn("#cache", "r")
	s.see("#headline", "L1 is too small")
	s.see("#capacity", "room for 200 entries")
	s.see("#capacity", "too small")
	s.click("#resize")
	s.typeIn("#what", "5000\n")
	s.see("#capacity", "room for 5,000 entries")
	s.see("#headline", "All is well")
	s.see("#entries", "L1 of rows is resized from 200 entries to 5000 entries")

	must(t, s.words.Set(t.Context(), "tome", strings.Repeat("x", 128<<10)))
	s.do(element("#cache") + ".value = 'words'; " + element("#cache") + ".onchange()")
	s.see("#largest li", "tome128 KiB")
	s.click("#resize")
	s.typeIn("#what", "1.5\n")
	s.see("#capacity", "room for 1.5 MiB")
}

func namesWhatIsRemoved(t *testing.T, s *site, redis *redistest.Server) {
	s.tagged()
	s.open()
	s.see("#entries", "Nobody has")
	s.chooseWords()
	s.typeIn("#key", "a b\n")
	s.click("#found .danger")
	s.see("#question", "Delete “a b” from words?")
	s.typeIn("#why", markup+"\n")
	s.see("#toast", `The key "a b" is deleted from words`)
	s.click("#tag")
	s.typeIn("#what", "shop/1 &\n")
	s.see("#toast", `The tag "shop/1 &" is invalidated`)
	s.call(200, "PUT", "/switches/rate", `{"rate": 900, "for": "1ms"}`)
	for i := range 6 {
		s.call(200, "DELETE", fmt.Sprint("/caches/numbers/keys/", i), "")
	}

	late := newSite(t, s.browser, redis.Addr())
	late.open()
	late.see("#entries", "The rate switch has ended")
	late.click("#all-entries")
	late.see("#entries li:last-child", `The key "a b" is deleted from words.Reason: `+markup+". Done on "+s.group.Instance()+", from 127.0.0.1:")
	late.require("!" + element("#injected"))
}
