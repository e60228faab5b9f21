package tiered_test

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestStaticLetsOnlyTheFallbackAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db, g := newDatabase("k", "v"), newGroup(t, tiered.GroupConfig{})
		plain := newCache(t, g, db.config(staleForAnHour))
		backed := newCache(t, g, db.config(func(c *config) {
			c.Name, c.Fallback = "backed", func(context.Context, string, error) (string, error) { return "static", nil }
		}))
		expect(t, plain, "k", "v", tiered.TierSource)
		expect(t, backed, "k", "v", tiered.TierSource)

		must(t, g.SetStatic(t.Context(), "backed", tiered.Switch{}))
		expect(t, plain, "k", "v", tiered.TierL1)
		expect(t, backed, "k", "static", tiered.TierFallback)

		must(t, g.SetStatic(t.Context(), "", tiered.Switch{For: time.Second}))
		wantErr(t, lookup(t, plain, "k").Err, tiered.ErrUnavailable)
		time.Sleep(time.Second)
		synctest.Wait()
		expect(t, plain, "k", "v", tiered.TierL1)
		expect(t, backed, "k", "static", tiered.TierFallback)
		must(t, g.LiftStatic(t.Context(), "backed"))
		expect(t, backed, "k", "v", tiered.TierL1)
	})
}

func TestBadSwitchChangesNothing(t *testing.T) {
	g := newGroup(t, tiered.GroupConfig{})
	wantMention(t, g.SetLevel(t.Context(), 4, tiered.Switch{}), "level(4)")
	wantMention(t, g.SetStatic(t.Context(), "typo", tiered.Switch{}), "typo")
	wantMention(t, g.SetBypassRedis(t.Context(), tiered.Switch{For: -1}), "For")
	wantMention(t, g.SetBypassRedis(t.Context(), tiered.Switch{Reason: strings.Repeat("x", 1025)}), "Reason")
	equal(t, "switches", len(g.Stats().Switches), 0)
}

func TestSwitchReachesRunningAndLaterInstances(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v")
	a, b := instance(t, server.Addr(), db.config()).Group(), instance(t, server.Addr(), db.config()).Group()
	must(t, a.SetLevel(t.Context(), degrade.Error, tiered.Switch{Reason: "drill"}))
	must(t, a.SetStatic(t.Context(), "rows", tiered.Switch{}))
	eventually(t, "the switches", func() bool { return len(b.Stats().Switches) == 2 && b.Level() == degrade.Error })
	equal(t, "reason", b.Stats().Guard.Reason, "drill")

	must(t, server.Client().FlushAll(t.Context()).Err())
	eventually(t, "the loss", func() bool { return a.Stats().Redis.Losses > 0 })
	later := instance(t, server.Addr(), db.config())
	wantErr(t, lookup(t, later, "k").Err, tiered.ErrUnavailable)
	must(t, later.Group().LiftLevel(t.Context()))
	eventually(t, "the lift", func() bool { return !a.Stats().Guard.Manual })
}

func TestSwitchSpreadsWhenRedisReturns(t *testing.T) {
	server, db := redistest.Start(t), newDatabase()
	proxy := proxyTo(t, server)
	a, b := instance(t, proxy.Addr(), db.config()).Group(), instance(t, server.Addr(), db.config()).Group()
	cutOff(t, proxy, a)
	wantErr(t, a.SetLevel(t.Context(), degrade.Severe, tiered.Switch{}), tiered.ErrPending)
	equal(t, "level here", a.Level(), degrade.Severe)
	equal(t, "shared", a.Stats().Switches[0].Shared, false)
	proxy.Accept()
	eventually(t, "the switch", func() bool { return b.Level() == degrade.Severe && a.Stats().Switches[0].Shared })
}

func TestBypassSparesWritesAndCanBeLifted(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v1")
	a, b := instance(t, server.Addr(), db.config()), instance(t, server.Addr(), db.config())
	must(t, a.Group().SetBypassRedis(t.Context(), tiered.Switch{}))
	eventually(t, "the switch", func() bool { return b.Group().Stats().Redis.Bypassed })
	expect(t, a, "k", "v1", tiered.TierSource)
	expect(t, b, "k", "v1", tiered.TierSource)
	equal(t, "keys filled", server.Client().Exists(t.Context(), redisKeyOfK).Val(), 0)

	hear(t, b.Group(), func() error { return a.Set(t.Context(), "k", "v2") })
	must(t, b.Group().LiftBypassRedis(t.Context()))
	expect(t, b, "k", "v2", tiered.TierL2)
	eventually(t, "the lift", func() bool { return !a.Group().Stats().Redis.Bypassed })
}
