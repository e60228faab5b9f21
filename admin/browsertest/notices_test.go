package admin_test

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// unconfirmed is a switch that was set on an instance which is cut off from Redis. A load
// balancer has sent that one request there, and sends all the page's others to a healthy instance.
type unconfirmed struct {
	*site
	redis  *redistest.Server
	cutOff *service
	link   *faultproxy.Proxy
}

// cutOffService starts an instance, and cuts its link to Redis.
func cutOffService(t *testing.T, redis *redistest.Server) (*service, *faultproxy.Proxy) {
	link, err := faultproxy.Start(redis.Addr())
	must(t, err)
	t.Cleanup(link.Close)
	s := newService(t, link.Addr())
	link.Refuse()
	link.Cut()
	eventually(t, "the outage", func() bool { return !s.group.Stats().Redis.Up })
	return s, link
}

func setUnconfirmed(t *testing.T, b *browser) unconfirmed {
	u := unconfirmed{redis: redistest.Start(t)}
	u.site = newSite(t, b, u.redis.Addr())
	u.cutOff, u.link = cutOffService(t, u.redis)
	var puts atomic.Int64
	u.instead.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		target := u.service
		if r.Method == http.MethodPut && puts.Add(1) == 1 {
			target = u.cutOff
		}
		http.StripPrefix("/ops/cache", target.handler).ServeHTTP(w, r)
	})))
	u.open()
	u.click("#levels [data-level=error]")
	u.click("#yes")
	u.see("#notices", "The level switch is set to error.” Redis has not confirmed it, so it holds on "+u.cutOff.group.Instance()+" only")
	return u
}

func (u unconfirmed) awaitFate(text string) {
	u.browser.t.Helper()
	u.see("#notices", text)
	u.awaitPoll()
	page := u.readable("body")
	equal(u.browser.t, "a word of waiting", strings.Contains(page, "has not confirmed") || strings.Contains(page, "have not reached"), false)
}

func TestANoticeFollowsItsChange(t *testing.T) {
	t.Parallel()
	b := openBrowser(t)
	t.Run("spread", func(t *testing.T) {
		u := setUnconfirmed(t, b)
		u.link.Accept()
		u.awaitFate("Confirmed. “The level switch is set to error.")
		u.see("#active", "The level is held at error")
	})
	t.Run("overruled", func(t *testing.T) {
		u := setUnconfirmed(t, b)
		run(u.browser, chromedp.Reload())
		u.see("#notices", "The level switch is set to error")
		must(t, u.group.SetLevel(t.Context(), degrade.Warning, tiered.Switch{}))
		u.link.Accept()
		u.awaitFate("Overruled. “The level switch is set to error.” A later change wins")
		u.see("#notices", "“The level switch is set to warning.”")
	})
	t.Run("overruled by an instance that reaches Redis later", func(t *testing.T) {
		u := setUnconfirmed(t, b)
		later, link := cutOffService(t, u.redis)
		equal(t, "pending", errors.Is(later.group.LiftLevel(t.Context()), tiered.ErrPending), true)
		u.link.Accept()
		u.see("#notices", "Confirmed.")
		link.Accept()
		u.awaitFate("Overruled.")
	})
	t.Run("lost", func(t *testing.T) {
		u := setUnconfirmed(t, b)
		must(t, u.cutOff.group.Close())
		u.awaitFate("Lost. “The level switch is set to error.")
		u.click("#notices button")
		u.await("!" + element("#notices li"))
		equal(t, "switches", len(u.group.Stats().Switches), 0)
	})
}
