package admin_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
	"github.com/tiercache/tiercache/tiered"
)

// peer is another instance of a site's fleet, with a link to Redis of its own and one cache, orders.
type peer struct {
	*tiered.Group
	orders *tiered.Cache[string, string]
	link   *faultproxy.Proxy
	row    string // selects its row of the table

	broken atomic.Bool
	takes  atomic.Int64
}

func newPeer(t *testing.T, redis *redistest.Server, cfg tiered.GroupConfig) *peer {
	t.Helper()
	link, err := faultproxy.Start(redis.Addr())
	must(t, err)
	cfg.Logger, cfg.Redis = slog.New(slog.DiscardHandler), l2.Config{Prefix: "tiercache", URL: "redis://" + link.Addr(), Timeout: 3 * time.Second}
	p := &peer{link: link}
	p.Group, err = tiered.NewGroup(cfg)
	must(t, err)
	t.Cleanup(func() {
		link.Close()
		_ = p.Close()
	})
	p.row = fmt.Sprintf("#instances tr[data-key=%q]", p.Instance())
	p.orders, err = tiered.New(p.Group, tiered.Config[string, string]{Name: "orders", TTL: time.Hour, MaxEntries: 100, LoadTimeout: time.Minute, Load: p.load})
	must(t, err)
	eventually(t, "its first report", func() bool {
		return redis.Client().HExists(t.Context(), "tiercache:#{tiercache}:reports1", p.Instance()).Val()
	})
	return p
}

func (p *peer) load(_ context.Context, key string) (string, error) {
	if time.Sleep(time.Duration(p.takes.Load())); p.broken.Load() {
		return "", errors.New("no such table: " + markup)
	}
	return key, nil
}

// read keeps some callers reading new keys, until the test ends or stop is called.
func (p *peer) read(t *testing.T, callers int) (stop func()) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	var running sync.WaitGroup
	for range callers {
		running.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				_, _ = p.orders.Get(context.WithoutCancel(ctx), rand.Text()) // the page counts the errors
			}
		})
	}
	t.Cleanup(running.Wait)
	return func() { cancel(); running.Wait() }
}

// serve makes the site show the peer's page in place of its own.
func (s *site) serve(p *peer) {
	handler, err := admin.Handler(p.Group, admin.Config{Token: token})
	must(s.browser.t, err)
	s.instead.Store(new(http.HandlerFunc(http.StripPrefix("/ops/cache", handler).ServeHTTP)))
}

func (s *site) lacks(selector, part string) {
	s.browser.t.Helper()
	if text := s.text(selector); strings.Contains(text, part) {
		s.browser.t.Fatalf("%s shows %q in %q", selector, part, text)
	}
}

// keepHeadlines notes each headline from now on, and returns a function that requires each to be one of those given.
func (s *site) keepHeadlines() (onlyEver func(allowed ...string)) {
	s.do(`window.headlines = new Set();
		new MutationObserver(() => headlines.add(` + element("#headline") + `.textContent)).observe(` + element("#headline") + `, {childList: true})`)
	return func(allowed ...string) {
		s.browser.t.Helper()
		for _, seen := range run(s.browser, chromedp.Evaluate[[]string]("[...headlines]")) {
			if !slices.ContainsFunc(allowed, func(start string) bool { return strings.HasPrefix(seen, start) }) {
				s.browser.t.Errorf("the headline has been %q", seen)
			}
		}
	}
}

// fitsAnyWidth saves pictures if the test runs with -screenshots.
func (s *site) fitsAnyWidth(picture string) {
	defer run(s.browser, chromedp.EmulateViewport(1280, 900))
	for _, width := range []int64{1280, 360} {
		run(s.browser, chromedp.EmulateViewport(width, 900))
		s.await("document.documentElement.scrollWidth <= document.documentElement.clientWidth")
		if *screenshots != "" {
			must(s.browser.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", picture, width)), run(s.browser, chromedp.FullScreenshot(100)), 0o644))
		}
	}
}

func TestFleetPageAboutFailures(t *testing.T) {
	runFleetScenarios(t, []fleetScenario{
		{"names another's failing cache and its error, also under a held level", namesAnothersFailure},
		{"agrees with the page of an instance on which one read failed", agreesOnOneFailedRead},
		{"colours the database's tile by the level", coloursTheDatabaseByTheLevel},
		{"leads to the process behind a name", leadsToTheProcess},
	})
}

func TestFleetPageAboutSilence(t *testing.T) {
	runFleetScenarios(t, []fleetScenario{
		{"stops counting the replaced, and dismisses the dead", replacesAndDismisses},
		{"names a frozen instance after Redis has restarted", remembersAFrozenInstance},
		{"says that Redis is down, and raises no alarm afterwards", outlastsAnOutage},
	})
}

type fleetScenario struct {
	name string
	run  func(*testing.T, *site, *redistest.Server)
}

func runFleetScenarios(t *testing.T, scenarios []fleetScenario) {
	t.Parallel()
	b := openBrowser(t)
	for _, scenario := range scenarios {
		t.Run(scenario.name, func(t *testing.T) {
			redis := redistest.Start(t)
			scenario.run(t, newSite(t, b, redis.Addr()), redis)
		})
	}
}

func namesAnothersFailure(t *testing.T, s *site, redis *redistest.Server) {
	p := newPeer(t, redis, tiered.GroupConfig{})
	p.broken.Store(true)
	p.read(t, 2)
	s.open()
	s.see(p.row+" .error", "error")
	s.see(p.row, "In orders, 100% of reads fail")
	s.see(p.row, "No such table: "+markup)
	s.see("#concerns", "100% in orders on "+p.Instance()+". The last failed load of orders: No such table")

	must(t, s.group.SetLevel(t.Context(), degrade.Normal, tiered.Switch{Reason: "a drill"}))
	s.see(p.row+" td.error", "error, held at normal")
	s.see(p.row, "By itself it would be at error")
	s.see(p.row, "No such table: "+markup)
	s.see("#concerns", "1 of 2 instances would be at error if the level were not held")
	s.require(element("#injected, img") + " === null")
}

func agreesOnOneFailedRead(t *testing.T, s *site, redis *redistest.Server) {
	p := newPeer(t, redis, tiered.GroupConfig{})
	p.broken.Store(true)
	// Each page is opened after a read has failed. On a slow machine that may take more than one try.
	for _, turnTo := range []func(){func() {}, func() { s.serve(p) }} {
		turnTo()
		eventually(t, "the failed read on a page that is opened later", func() bool {
			s.visit("about:blank")
			_, _ = p.orders.Get(t.Context(), rand.Text())
			s.open()
			s.awaitPoll()
			s.awaitPoll()
			return s.text("#headline") == "Reads are failing" && strings.Contains(s.text("#concerns"), "100% in orders on "+p.Instance())
		})
	}
	s.see("#headline", "All is well")
	s.instead.Store(nil)
	s.see("#identity", s.group.Instance())
	s.see("#headline", "All is well")
}

func coloursTheDatabaseByTheLevel(t *testing.T, s *site, redis *redistest.Server) {
	// With one slot there is no limit to lower, and with a long delay the breaker outlasts the level.
	p := newPeer(t, redis, tiered.GroupConfig{Degrade: degrade.Config{MaxConcurrent: 1, MinSample: 5, Window: 2 * time.Second, Calm: time.Second, BreakerDelay: time.Hour}})
	s.serve(p)
	s.open()
	s.see("#tile-database .good", "In use")
	p.takes.Store(int64(300 * time.Millisecond))
	stop := p.read(t, 20)
	s.see("#level", "error")
	s.see("#tile-database .bad", "Overloaded")
	stop()
	s.see("#tile-database .good", "In use")

	p.takes.Store(0)
	p.broken.Store(true)
	stop = p.read(t, 2)
	s.see("#tile-database .bad", "1 of 1 cache paused")
	stop()
	s.see("#level", "normal")
	s.require("!" + element("#tile-database .bad, #tile-database .warn"))
	s.see("#tile-database .good", "In use")
	s.see("#tile-database", "Loads were paused for orders")

	must(t, p.SetLevel(t.Context(), degrade.Error, tiered.Switch{}))
	s.see("#tile-database", "The level is held at error")
	s.require("!" + element("#tile-database .good"))
}

func leadsToTheProcess(t *testing.T, s *site, redis *redistest.Server) {
	const address = "https://logs.example.com/?pod=web-1"
	p := newPeer(t, redis, tiered.GroupConfig{InstanceURL: address, Degrade: degrade.Config{Rate: 0.02}})
	s.open()
	s.see(p.row, fmt.Sprintf("Process %d, started at ", os.Getpid()))
	s.see(p.row+" a", "logs.example.com")
	s.require(fmt.Sprintf("%s.href === %q && %[1]s.rel.includes('noreferrer')", element(p.row+" a"), address))
	s.see(p.row+" [data-label='Load budget']", "0.01/s")

	listed := string(s.get("/fleet").body)
	contains(t, listed, address)
	for i, bad := range []string{"javascript:alert(1)", " JavaScript:alert(1)", "data:text/html,x", "//a.example", "https://me:pw@a.example"} {
		version := fmt.Sprint("forged ", i)
		s.answer(map[string]string{"fleet": strings.NewReplacer(address, bad, `"version": "`, `"version": "`+version).Replace(listed)})
		s.see(p.row, version)
		s.require("!" + element("#instances a"))
	}
}

func replacesAndDismisses(t *testing.T, s *site, redis *redistest.Server) {
	failing, dead := newPeer(t, redis, tiered.GroupConfig{InstanceURL: "https://logs.example.com/web-2"}), newPeer(t, redis, tiered.GroupConfig{})
	s.open()
	dead.link.Stall()
	s.see("#headline", "1 of 3 instances is missing")
	s.see(dead.row, "missing")
	equal(t, "its figures", s.text(dead.row+" [data-label='Load budget']")+s.text(dead.row+" [data-label='Unsent writes']"), "––")
	s.reportFeed("web-1", "", 0)
	s.runFeed(feedstats.Snapshot{Fault: "the slot is lost"})
	s.see("#headline", "A feed has a fault")
	s.runFeed(feedstats.Snapshot{})

	var last *peer
	for range 5 {
		if last != nil {
			last.link.Close()
		}
		last = newPeer(t, redis, tiered.GroupConfig{})
	}
	s.see("#fleet small", "3 instances, and 5 replaced")
	s.see("#headline", "All is well")
	failing.broken.Store(true)
	stop := failing.read(t, 2)
	s.see("#instances tbody tr:first-child", "No such table")
	s.see("#instances tbody tr:nth-child(4)", last.Instance()+" has started in its place")
	s.fitsAnyWidth("fleet")
	stop()

	s.click("#all-instances")
	s.click(dead.row + " button")
	s.see("#toast", dead.Instance()+" is dismissed")
	s.see("#fleet small", "3 instances, and 4 replaced")
	s.serve(last)
	s.see("#identity", last.Instance())
	s.awaitPoll()
	s.awaitPoll()
	s.require("!" + element(dead.row))
	dead.link.Resume()
	s.see(dead.row, "no limit")
}

func remembersAFrozenInstance(t *testing.T, s *site, redis *redistest.Server) {
	frozen, closing := newPeer(t, redis, tiered.GroupConfig{}), newPeer(t, redis, tiered.GroupConfig{})
	must(t, closing.Close())
	eventually(t, "the closing to be heard", func() bool { return s.group.Stats().Guard.Instances == 2 })
	frozen.link.Stall()
	redis.Restart()
	s.open()
	s.see("#headline", "1 of 2 instances is missing")
	s.see("#concerns", frozen.Instance())
	s.lacks("#board", closing.Instance())

	s.call(409, "DELETE", "/fleet?instance="+url.QueryEscape(s.group.Instance()), "")
	s.click(frozen.row + " button")
	s.see("#headline", "All is well")
}

func outlastsAnOutage(t *testing.T, s *site, redis *redistest.Server) {
	a, b := newPeer(t, redis, tiered.GroupConfig{}), newPeer(t, redis, tiered.GroupConfig{})
	s.open()
	s.see(a.row, "normal")
	s.see(b.row, "normal")
	rdb := redis.Backup()
	redis.Kill()
	s.see("#level", "warning")
	s.see("#headline", "Redis is down")
	s.see("#tile-database .good", "In use")
	for _, p := range []*peer{a, b} {
		s.see(p.row+" [data-label=Level]", "unknown")
		s.lacks(p.row, "no limit")
	}
	eventually(t, "the reports to grow old", func() bool { return s.group.Stats().Redis.LogLag > 8*time.Second })
	s.fitsAnyWidth("outage")

	onlyEver := s.keepHeadlines()
	redis.Restore(rdb)
	s.see("#headline", "All is well")
	onlyEver("Redis is down", "Redis is in use again", "No report from", "All is well")
}
