package admin_test

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

func (s *site) showStatusWith(t *testing.T, fields map[string]any) {
	t.Helper()
	s.answer(map[string]string{"status": s.statusWith(t, fields)})
}

func tellsOfASlowRedis(t *testing.T, s *site) {
	const trip = 75 * time.Millisecond
	redis := tiered.RedisStats{Up: true, Following: true, Slow: true, RoundTrip: trip, Shards: []tiered.ShardStats{
		{Address: "b:1", Up: true, Slow: true, RoundTrip: trip},
	}}
	s.showStatusWith(t, map[string]any{"redis": redis})
	s.open()
	s.see("#headline", "Redis is slow")
	s.see("#tile-redis", "takes 75 ms")

	redis.Shards = append([]tiered.ShardStats{{Address: "a:1", Up: true, RoundTrip: time.Millisecond}}, redis.Shards...)
	s.showStatusWith(t, map[string]any{"redis": redis})
	s.see("#headline", "Part of Redis is slow")
	s.see("#concerns", "takes 75 ms to b:1.")
	s.see("#tile-redis", "1 of 2 shards slow")
	s.see("#notes", "b:1 is slow, at 75 ms a round trip. a:1 is up")
}

func showsALoweredLimit(t *testing.T, s *site) {
	s.open()
	s.see("#tile-budget", "(at most 64)")
	s.see("#headline", "All is well")
	s.showStatusWith(t, map[string]any{"budget": map[string]int{"max_concurrent": 64, "limit": 3, "running": 3, "waiting": 9}})
	s.see("#headline", "The database is overloaded")
	s.see("#concerns", "from 64 to 3 loads at once")
	s.see("#tile-database", "Overloaded")
	s.see("#tile-budget", "3 running (at most 3, lowered from 64), 9 waiting")
}

func givesRefusalsByReason(t *testing.T, s *site) {
	s.open()
	s.awaitPoll()
	equal(t, "the refusals", s.text("#refusals"), "")
	must(t, s.group.SetLevel(t.Context(), degrade.Severe, tiered.Switch{}))
	for n := range 100 {
		s.tierOf(strconv.Itoa(n))
	}
	s.see("#reasons", "Not allowed at this level")
	s.require(element("#reasons") + ".children.length === 1 && Number(" + element("#reasons b") + ".textContent) > 0")

	var reasons map[string]int
	must(t, json.Unmarshal([]byte(s.get("/status").field("caches.0.refusals")), &reasons))
	for reason := range reasons {
		// The page has words for each reason that there is.
		s.require(element("script") + `.textContent.includes('\n  ` + reason + `: "')`)
	}
}

func keepsTenantsAsText(t *testing.T, s *site) {
	s.showStatusWith(t, map[string]any{"tenant_breakers": 7, "tenants": []degrade.TenantStats{
		{Name: markup, Wanted: 4000, Refused: 3000},
		{Name: strings.Repeat("W", 100), Wanted: 10, Failed: 10, BreakerOpen: true},
		{Name: "\u2069\u202eevil", Wanted: 10, Refused: 1},
		{Cache: "words", Wanted: 50, Refused: 5},
		{Cache: "numbers", Wanted: 50, Failed: 1},
	}})
	s.open()
	s.see("#headline", "Loads are refused for some tenants")
	s.see("#concerns", markup+"\u2069” (75%)")
	s.see("#concerns", "“\u2068\ufffd\u202eevil\u2069” (10%)")
	s.see("#tenants tbody tr:first-child", markup)
	s.see("#tenants tbody tr:first-child [data-label=Refused]", "3,000")
	s.see("#tenants tbody tr:nth-child(2)", "paused")
	s.see("#tenants tbody tr:last-child", "Cache words, with no tenant")
	s.see("#tenants-note", "paused for 7 tenants")
	s.require("!" + element("#injected, img"))

	run(s.browser, chromedp.EmulateViewport(340, 700))
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	s.await("document.documentElement.scrollWidth <= 340")
}

func tellsOfARealOverload(t *testing.T, s *site) {
	s.open()
	defer s.crowd(t, markup)()
	s.see("#concerns", "lowered its limit from 64")
	s.see("#tenants tbody tr:first-child", markup)
	s.see("#tenants", "broken")
	s.see("#tenants-note", "paused for 1 tenant")
	s.see("#reasons", "No slot came free in time")
	s.see("#reasons", "Paused, after too many failed loads")
	s.require("!" + element("#injected, img"))
}
