package admin_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

func TestPassThroughRoutes(t *testing.T) {
	s := newService(t, "")
	s.tierOf("a")
	s.call(200, "PUT", "/caches/words/pass-through", `{"for": "7m", "reason": "adoption"}`).
		says("message", "The pass-through switch for words is on for 7 min.").
		has("switches.0.name", "pass-through", "switches.0.cache", "words")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
	s.get("/status").has("caches.0.pass_through", "false", "caches.1.pass_through", "true")
	s.call(200, "DELETE", "/switches/pass-through", "").says("message", "the one for words is still on")
	s.call(200, "PUT", "/switches/pass-through", "")
	s.call(200, "DELETE", "/caches/words/pass-through", "").says("message", "the one for all caches is still on")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
	s.call(200, "DELETE", "/switches/pass-through", "")
	equal(t, "the tier", s.tierOf("a"), tiered.TierL1)
	s.call(404, "PUT", "/caches/typo/pass-through", "")
	s.call(404, "DELETE", "/caches/typo/pass-through", "")
}

func TestVerifyShowsValuesOnlyIfAllowed(t *testing.T) {
	s := newService(t, redistest.Start(t).Addr())
	must(t, s.words.Set(t.Context(), "a/b", "a secret"))
	found := s.call(200, "POST", "/caches/words/verify?key=a%2Fb", "").has(
		"finding", "different", "source.found", "true", "l1.difference", "string", "l1.stale", "false", "l2.encoded_bytes", "11",
		"writes.0.kind", "key", "writes.0.key", "a/b", "writes.0.instance", s.group.Instance())
	if text := string(found.body); strings.Contains(text, "secret") || strings.Contains(text, "loaded") {
		t.Fatalf("the reply has a value: %s", text)
	}
	s.configure(admin.Config{Token: token, ShowValues: true})
	s.call(200, "POST", "/caches/words/verify?key=a%2Fb", "").has("l1.value", `"a secret"`, "l2.value", `"a secret"`, "source.value", `"loaded"`)

	s.call(200, "POST", "/caches/words/verify?key=broken", "").has("finding", "unknown", "source", "null").says("source_error", "refused")
	s.call(400, "POST", "/caches/numbers/verify?key=one", "").says("error", "invalid key")
	s.call(400, "POST", "/caches/numbers/verify", "").says("error", "name a key")
	s.call(405, "GET", "/caches/numbers/verify?key=1", "")
}

func TestJournalSaysWhoDidWhatAndWhy(t *testing.T) {
	redis := redistest.Start(t)
	s := newService(t, redis.Addr())
	s.tagged()
	other := newService(t, redis.Addr())
	for _, change := range []struct{ method, target, action, subject, message string }{
		{"PUT", "/switches/static", "set", "static", "The static switch for all caches is set"},
		{"DELETE", "/switches/static", "lift", "static", "The static switch for all caches is lifted"},
		{"DELETE", "/caches/words/keys/a%20b", "delete", "a b", `The key "a b" is deleted from words`},
		{"DELETE", "/tags?tag=shop", "invalidate", "shop", `The tag "shop" is invalidated in all caches`},
		{"POST", "/caches/words/clear", "clear", "", "Cache words is cleared"},
		{"POST", "/caches/numbers/filter/rebuild", "rebuild", "", "The filter of numbers is to be rebuilt"},
	} {
		r := request(change.method, change.target, `{"reason": "for `+change.action+`"}`)
		r.Header.Set("X-Forwarded-For", "10.1.2.3")
		s.send(http.StatusOK, r)
		newest := other.get("/journal?limit=1").has(
			"entries.0.action", change.action, "entries.0.message", change.message, "entries.0.reason", "for "+change.action,
			"entries.0.instance", s.group.Instance(), "entries.0.client", "10.1.2.3 via "+r.RemoteAddr)
		if change.subject != "" {
			newest.has("entries.0.subject", change.subject)
		}
	}
	s.call(202, "POST", "/caches/words/warmup?name=sale.txt&reason=rush", "a\n")
	other.get("/journal").has("entries.0.action", "warm-up", "entries.0.subject", "sale.txt", "entries.0.reason", "rush", "entries.0.cache", "words")
	s.call(400, "DELETE", "/caches/numbers/keys/one", "")
	s.call(400, "GET", "/journal?limit=0", "")
	other.get("/journal?limit=1").has("total", "7")

	redis.Kill()
	eventually(t, "the outage", func() bool { return !other.group.Stats().Redis.Up })
	other.call(200, "DELETE", "/caches/words/keys/late", "").has("pending", "true", "unconfirmed.0.subject", "late")
	other.get("/journal").has("total", "8", "entries.0.pending", "true").says("error", "reading the journal")
	other.get("/status").has("unconfirmed.0.subject", "late")
}

func TestResizeRoute(t *testing.T) {
	s := newService(t, "")
	must(t, s.words.Set(t.Context(), "small", "x"))
	must(t, s.words.Set(t.Context(), "large", strings.Repeat("x", 128<<10)))
	s.get("/caches/words/largest?limit=1").has("keys.0.key", "large").says("keys.0.bytes", "131")
	s.call(200, "PUT", "/caches/words/size", `{"size": 65536, "reason": "short of memory"}`).has("l1.capacity", "65536", "l1.unit", "bytes")
	s.get("/caches/words/largest").has("keys.0.key", "small")
	s.get("/journal").has("entries.0.message", "L1 of words is resized from 1 MiB to 65536 bytes", "entries.0.reason", "short of memory")

	for _, body := range []string{"", `{"size": "1GB"}`, `{"size": 1.5}`, `{"size": 99999999999999999999}`} {
		s.call(400, "PUT", "/caches/words/size", body).says("error", "whole number of bytes")
	}
	s.call(400, "PUT", "/caches/words/size", `{"size": 256}`).says("error", "at least")
	s.get("/caches/words").has("l1.capacity", "65536")
}
