package admin_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestStatus(t *testing.T) {
	s := newService(t, "")
	s.readOften("a", 3)
	s.get("/status").has(
		"level", "normal", "reason", "all is well", "manual", "false", "group", "default", "switches", "[]", "history", "[]",
		"breakers.database.words", "closed", "budget.rate", "1000", "budget.share", "1000", "budget.max_concurrent", "64",
		"outbox", "0", "instances", "1", "redis", "null",
		"caches.0.name", "numbers", "caches.0.filter.state", "ready", "caches.0.warmup", "null",
		"caches.1.answers.l1", "2", "caches.1.answers.source", "1", "caches.1.filter", "null")
	s.get("/caches/words").has("name", "words", "loads.found", "1")
}

func TestStatusHasTheWarningsOfAllCaches(t *testing.T) {
	s := newService(t, "")
	s.get("/status").has("warnings", "[]", "caches.0.warnings", "[]")
	blobs, err := tiered.New(s.group, tiered.Config[int, int]{Name: "blobs", TTL: time.Hour, Cost: func(int) int64 { return 1 << 40 }})
	must(t, err)
	must(t, blobs.Set(t.Context(), 1, 1))
	s.get("/status").has("warnings.0.kind", "too-large", "caches.0.warnings.0.kind", "too-large")
}

func TestALevelIsHeldUntilItExpiresOrIsLifted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		s.call(200, "PUT", "/level", `{"level": "ERROR", "for": "10m", "reason": "migration"}`).
			has("level", "error", "shared", "false", "pending", "false").says("message", "locally only")
		time.Sleep(10*time.Minute - time.Second)
		s.get("/status").has("level", "error", "reason", "migration", "manual", "true", "automatic", "normal",
			"switches.0.name", "level", "history.0.to", "error")
		time.Sleep(2 * time.Second)
		s.get("/status").has("level", "normal", "switches", "[]")

		s.call(200, "PUT", "/level", `{"level": "severe", "for": null}`)
		time.Sleep(time.Hour)
		equal(t, "the level", s.group.Level(), degrade.Severe)
		s.call(200, "DELETE", "/level", "").has("level", "normal")
		s.get("/status").has("pending_lifts", "[]") // there is no Redis to wait for
	})
}

func TestTheRateIsChangedForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		for _, rate := range []string{"0", "-1", `"500"`, `"NaN"`, "null", "true", "3e9", "1e999"} {
			s.call(400, "PUT", "/switches/rate", `{"rate": `+rate+`}`).says("error", "above 0")
		}
		s.call(400, "PUT", "/switches/rate", "").says("error", "required")
		s.call(200, "PUT", "/switches/rate", `{"rate": 2.5, "for": "1m"}`).has("switches.0.name", "rate", "switches.0.rate", "2.5")
		s.get("/status").has("budget.rate", "2.5", "budget.configured_rate", "1000")
		time.Sleep(time.Minute + time.Second)
		s.get("/status").has("budget.rate", "1000")
	})
}

func TestStaticForOneCacheAndForAll(t *testing.T) {
	s := newService(t, "")
	s.call(200, "PUT", "/caches/words/static", "").has("switches.0.cache", "words")
	equal(t, "the tier", s.tierOf("a"), tiered.TierFallback)
	s.get("/status").has("caches.0.static", "false", "caches.1.static", "true")

	s.call(200, "PUT", "/switches/static", "")
	s.call(404, "DELETE", "/caches//static", "")
	s.call(200, "DELETE", "/caches/words/static", "").says("message", "all caches is still on")
	s.get("/status").has("caches.0.static", "true", "caches.1.static", "true")

	s.call(200, "DELETE", "/switches/static", "").has("switches", "[]")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
}

func (s *service) awaitSwitches(n int) {
	s.t.Helper()
	eventually(s.t, "the switches", func() bool { return len(s.group.Stats().Switches) == n })
}

func TestChangesReachTheOtherInstance(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := newService(t, redis.Addr()), newService(t, redis.Addr())
	eventually(t, "the count", func() bool { return a.get("/status").field("instances") == "2" })
	status := a.get("/status").has("budget.share", "500", "breakers.redis", "closed")
	equal(t, "the same name for both", status.field("instance") == b.get("/status").field("instance"), false)

	for target, body := range map[string]string{
		"/level": `{"level": "warning"}`, "/switches/rate": `{"rate": 50}`, "/switches/bypass-redis": "", "/switches/static": "", "/caches/words/static": "",
	} {
		a.call(200, "PUT", target, body).has("shared", "true", "pending", "false")
		b.awaitSwitches(1)
		b.call(200, "DELETE", target, "").has("shared", "true")
		a.awaitSwitches(0)
	}

	for target, method := range map[string]string{"/caches/words/keys/k": "DELETE", "/caches/words/clear": "POST"} {
		eventually(t, "the word in Redis", func() bool {
			a.tierOf("k")
			return b.get("/caches/words/keys/k").field("l2") != "null"
		})
		b.get("/caches/words/keys/k").has("l1", "null", "l2.stale", "false")
		b.call(200, method, target, "").has("shared", "true")
		eventually(t, "the word to go", func() bool { return a.get("/caches/words/keys/k").field("cached") == "false" })
	}

	_, err := tiered.New(a.group, tiered.Config[int, int]{Name: "new", TTL: time.Minute, MaxEntries: 10, Load: a.loadNumber})
	must(t, err)
	must(t, a.group.SetStatic(context.Background(), "new", tiered.Switch{}))
	b.awaitSwitches(1)
	b.call(200, "DELETE", "/caches/new/static", "")
	a.awaitSwitches(0)
}

func TestWithRedisAwayChangesHoldLocallyAndSpreadLater(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy, err := faultproxy.Start(redis.Addr())
	must(t, err)
	defer proxy.Close()
	a, b := newService(t, proxy.Addr()), newService(t, redis.Addr())
	proxy.Refuse()
	proxy.Cut()
	eventually(t, "the breaker", func() bool { return a.get("/status").field("breakers.redis") == "open" })

	for _, reply := range []response{
		a.call(200, "PUT", "/level", `{"level": "severe"}`),
		a.call(200, "DELETE", "/caches/words/keys/k", ""),
		a.call(200, "POST", "/caches/numbers/clear", ""),
	} {
		reply.has("level", "severe", "shared", "false", "pending", "true").says("message", "locally only")
	}
	a.get("/status").has("switches.0.shared", "false", "outbox", "2")
	a.call(200, "DELETE", "/caches/words/static", "").has("pending", "true")
	a.get("/status").has("pending_lifts.0.name", "static", "pending_lifts.0.cache", "words")
	a.get("/fleet").says("error", "Redis").says("instances", a.get("/status").field("instance"))
	equal(t, "no word of why Redis was not asked", a.get("/caches/words/keys/other").field("l2_error") == "", false)
	equal(t, "the other's level", b.group.Level(), degrade.Normal)

	proxy.Accept()
	eventually(t, "the level to spread", func() bool { return b.group.Level() == degrade.Severe })
	eventually(t, "the lift to spread", func() bool { return a.get("/status").field("pending_lifts") == "[]" })
}
