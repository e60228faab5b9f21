package admin_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

const markup = `<img src=x><b id="injected">&amp;</b>`

// site serves a service under /ops/cache, and counts what the page asks for.
type site struct {
	*service
	*browser
	url         string
	polls, hots atomic.Int64
	instead     atomic.Pointer[http.HandlerFunc] // answers in the service's place
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasSuffix(r.URL.Path, "/status") {
		s.polls.Add(1)
	} else if strings.HasSuffix(r.URL.Path, "/hot") {
		s.hots.Add(1)
	}
	if instead := s.instead.Load(); instead != nil {
		(*instead)(w, r)
		return
	}
	http.StripPrefix("/ops/cache", s.handler).ServeHTTP(w, r)
}

func newSite(t *testing.T, b *browser, redisAddr string) *site {
	s := &site{service: newService(t, redisAddr), browser: b.within(t)}
	server := httptest.NewServer(s)
	t.Cleanup(func() {
		s.visit("about:blank")
		server.Close()
	})
	s.url = server.URL + "/ops/cache"
	return s
}

func (s *site) open() {
	s.visit(s.url + "/#token=" + token)
	s.see("#identity", "group default")
}

// awaitPoll returns once a poll that began after the call has been shown.
func (s *site) awaitPoll() {
	before := s.polls.Load()
	eventually(s.browser.t, "a poll", func() bool { return s.polls.Load() >= before+2 })
}

func (s *site) chooseWords() { s.typeIn("#cache", "w") }

func TestPage(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *site)
	}{
		{"asks for the token", asksForTheToken},
		{"confirms switches and lifts them at a click", steersSwitches},
		{"keeps text as text, and fits a phone", keepsTextAndFits},
		{"charts traffic and keeps what is typed", chartsTraffic},
		{"works on a cache", worksOnACache},
		{"says when it has lost contact", losesContact},
		{"tells instances apart", tellsInstancesApart},
		{"lifts one switch at a double click", liftsOneAtADoubleClick},
		{"still asks after a double tap", asksAfterADoubleTap},
		{"tells of switches and failing reads", tellsOfSwitchesAndFailingReads},
		{"starts each switch with a clean form", startsWithACleanForm},
		{"keeps one question's answer from the next", keepsQuestionsApart},
		{"takes any duration", takesAnyDuration},
		{"warms up from a file", warmsFromAFile},
		{"says how far a cancelled warm-up got", saysHowFarAWarmupGot},
		{"follows the key that was looked up", followsAKey},
		{"hints at a pasted space", hintsAtPadding},
		{"keeps the focus", keepsTheFocus},
		{"uses plain words", usesPlainWords},
		{"notes warnings, audits and keys that back off", showsNotes},
		{"tells of failing loads before a cache pauses", tellsOfFailingLoads},
		{"counts the misses of reads that never load", countsReadsThatNeverLoad},
		{"reaches the fleet with a shard down", steersWithoutAShard},
		{"tells of a slow Redis", tellsOfASlowRedis},
		{"shows a lowered limit", showsALoweredLimit},
		{"gives refused loads by reason", givesRefusalsByReason},
		{"tells of a real overload", tellsOfARealOverload},
		{"keeps tenants' names as text", keepsTenantsAsText},
		{"shows a feed, and the lag that it causes", showsAFeed},
		{"changes the rate", changesTheRate},
		{"invalidates a tag", invalidatesATag},
		{"lists 200 instances, the worst first", listsALargeFleet},
		{"shows the status when the fleet cannot be listed", outlastsAFailedListing},
	} {
		t.Run(test.name, func(t *testing.T) { test.run(t, newSite(t, b, "")) })
	}
	t.Run("says what has not reached the fleet", func(t *testing.T) {
		redis := redistest.Start(t)
		saysWhatIsPending(t, newSite(t, b, redis.Addr()), redis)
	})
	t.Run("tells of an instance that is degraded, and then silent", func(t *testing.T) { tellsOfAnotherInstance(t, b) })
	t.Run("tells a feed's lag from the log's", func(t *testing.T) { tellsAFeedsLagFromTheLogs(t, b) })
	t.Run("names a shard that is down", func(t *testing.T) { namesAShard(t, b) })
	t.Run("works behind a proxy with the application's own check", func(t *testing.T) { worksBehindAProxy(t, b.within(t)) })
	t.Run("the demo keeps the focus and outlasts its service", func(t *testing.T) { demoOutlastsItsService(t, b.within(t)) })
}

func asksForTheToken(t *testing.T, s *site) {
	s.visit(s.url) // with no slash at its end
	s.see("#login", "Admin token")
	equal(t, "the board", s.text("#board"), "")
	s.typeIn("#token", "wrong\n")
	s.see("#login-problem", "not accepted")
	s.typeIn("#token", token+"\n")
	s.see("#level", "normal")
	run(s.browser, chromedp.Reload())
	s.see("#level", "normal")
	s.clickAndAwaitLoad("#forget")
	s.see("#login", "Admin token")

	s.visit("about:blank")
	s.open()
	equal(t, "the address", run(s.browser, chromedp.Location()), s.url+"/")
}

func steersSwitches(t *testing.T, s *site) {
	s.open()
	s.click("[data-level=severe]")
	s.see("#confirm", "No cache will load")
	s.typeIn("#why", "failover")
	s.typeIn("#for", "480")
	s.click("#yes")
	s.see("#level", "severe")
	s.see("#origin", "set by hand")
	s.see("#reason", "failover")
	s.see("#effect", "No cache loads")
	s.see("#history", "normal → severe")
	s.see("#active", "8 h left")
	s.click("#active button")
	s.await(element("#active li") + " === null")
	s.see("#level", "normal")

	s.chooseWords()
	for control, title := range map[string]string{"#bypass": "Redis is bypassed", "#static-all": "All caches", "#static-one": "words is static"} {
		s.click(control)
		s.click("#yes")
		s.see("#active", title)
		s.click("#active button")
		s.await(element("#active li") + " === null")
	}

	// Neither way of declining may reuse the last answer.
	s.click("#static-all")
	run(s.browser, chromedp.KeyEvent("\x1b"))
	s.click("#clear")
	s.click("#no")
	s.awaitPoll()
	equal(t, "switches", len(s.group.Stats().Switches), 0)
	equal(t, "clears", s.words.Stats().Writes.Clears, 0)
}

func keepsTextAndFits(t *testing.T, s *site) {
	long := markup + strings.Repeat("W", 300)
	must(t, s.group.SetLevel(t.Context(), degrade.Warning, tiered.Switch{Reason: long}))
	s.readOften(long, 3000)
	s.tierOf("garbled " + long)
	run(s.browser, chromedp.EmulateViewport(340, 700))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	s.open()
	s.chooseWords()
	s.see("#hot", markup)
	s.click("#hot button")
	for _, place := range []string{"#reason", "#active", "#history", "#found"} {
		s.see(place, long)
	}
	s.see("#notes", markup)
	s.require(element("#notes") + ".scrollHeight <= " + element("#notes") + ".clientHeight")
	s.require(element("#injected, img") + " === null")
	s.require("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
	s.require("performance.getEntriesByType('resource').every(r => r.initiatorType === 'fetch' && r.name.startsWith(location.href))")
}

func chartsTraffic(t *testing.T, s *site) {
	s.open()
	s.see("#loads-chart .legend .budget", "1,000")
	s.chooseWords()
	s.typeIn("#key", "half a k")
	s.typeIn("#warm-keys", "half a li")
	s.awaitPoll()
	equal(t, "requests for hot keys, one for each cache chosen", s.hots.Load(), 2)
	s.require(element("#answers-chart polygon.l1") + ".getBBox().height === 0")

	s.readOften("a", 1000)
	s.await(element("#answers-chart polygon.l1") + ".getBBox().height > 50")
	s.await(element("#loads-chart polygon.succeeded") + ".getBBox().height > 0")
	s.see("#caches tbody tr:last-child [data-label=L1]", ">99%")
	s.require(element("#loads-chart polyline.budget") + ".getBBox().width > 100")
	s.require(element("#warm-keys") + ".value === 'half a li' && document.activeElement.id === 'warm-keys'")
	s.require(element("#key") + ".value === 'half a k' && " + element("#cache") + ".value === 'words'")
}

func worksOnACache(t *testing.T, s *site) {
	s.tierOf("..")
	s.open()
	s.see("#filter", "Turning absent keys away")
	s.typeIn("#key", "..\n")
	s.see("#found", "is not a key")
	s.click("#rebuild")
	eventually(t, "the rebuild", func() bool { return s.numbers.Stats().Filter.Builds == 2 })

	s.chooseWords()
	s.click("#lookup button")
	s.see("#found", "L1: a value")
	s.click("#found .danger")
	s.click("#yes")
	s.see("#found", "L1: nothing")

	s.typeIn("#warm-keys", "a\nslow")
	s.click("#warm")
	s.see("#warm-state", "Running")
	s.click("#cancel-warm")
	s.see("#warm-state", "Cancelled")
	close(s.release)
	s.typeIn("#warm-keys", "a\nslow")
	s.click("#warm")
	s.see("#warm-state", "2 in L1")
	s.require(element("#warm-bar") + ".position === 1")

	s.click("#clear")
	s.see("#question", "Clear words?")
	s.click("#yes")
	s.see("#toast", "words is cleared")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
}

func losesContact(t *testing.T, s *site) {
	s.open()
	s.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "", http.StatusBadGateway) })))
	s.see("#lost", "HTTP 502")
	contains(t, run(s.browser, chromedp.Title()), "NO CONTACT")
	s.instead.Store(new(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })))
	s.await(element("#board.outdated"))
	before := s.polls.Load()
	eventually(t, "a poll that hangs", func() bool { return s.polls.Load() > before })
	s.see("#lost", "no answer in time")
	s.instead.Store(nil)
	s.await(element("#lost") + ".hidden && !" + element("#board.outdated"))
}

// Subtracting one instance's counters from another's would show traffic where there is none.
func tellsInstancesApart(t *testing.T, s *site) {
	other := newService(t, "")
	other.readOften("a", 1000)
	s.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.StripPrefix("/ops/cache", []*service{s.service, other}[s.polls.Load()%2].handler).ServeHTTP(w, r)
	})))
	s.open()
	s.see("#balanced", "2 instances")
	s.awaitPoll()
	s.require(element("#answers-chart polygon.l1") + ".getBBox().height === 0")
}
