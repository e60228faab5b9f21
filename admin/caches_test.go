package admin_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func TestInspectionTellsTheAgeAndLoadsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		s.get("/caches/words/keys/a").has("cached", "false", "l1", "null", "l2", "null")
		equal(t, "loads", s.loads.Load(), 0)
		s.tierOf("a")
		s.tierOf("absent")
		s.get("/caches/words/keys/absent").has("l1.not_found", "true")
		time.Sleep(time.Minute)
		s.get("/caches/words/keys/a").has("cached", "true", "l1.age_seconds", "60", "l1.fresh_for_seconds", "540", "l1.stale", "false")
		time.Sleep(10 * time.Minute)
		s.get("/caches/words/keys/a").has("l1.fresh_for_seconds", "-60", "l1.stale", "true")
		equal(t, "loads", s.loads.Load(), 2)
	})
}

func TestAnyBytesAreAKey(t *testing.T) {
	s := newService(t, "")
	s.tierOf("kept")
	keys := []string{"", ".", "..", "a/../b", "//", "a/", "keys/x", "%2F", "a b+c", "?x=1&y#z", "żółw", "{key}", "\r\n"}
	for b := range 256 {
		keys = append(keys, string([]byte{'k', byte(b)}))
	}
	for _, key := range keys {
		escaped := s.get("/caches/words/keys/" + url.PathEscape(key)).field("escaped")
		for _, target := range []string{"/" + url.PathEscape(key), "/" + escaped, "?key=" + escaped} {
			target = "/caches/words/keys" + target
			must(t, s.words.Set(t.Context(), key, "set"))
			s.get(target).has("cached", "true")
			s.call(200, "DELETE", target, "")
			equal(t, target+" resident", plumbing.CacheOf(s.words).Resident(key), false)
		}
	}
	equal(t, "the tier of another key", s.tierOf("kept"), tiered.TierL1)
}

func TestClearEmptiesOneCache(t *testing.T) {
	s := newService(t, "")
	s.tierOf("a")
	must(t, s.numbers.Set(t.Context(), 1, 1))
	s.call(200, "POST", "/caches/words/clear", "").says("message", "locally only")
	equal(t, "the tier", s.tierOf("a"), tiered.TierSource)
	s.get("/caches/numbers/keys/1").has("cached", "true")
}

func TestHotKeysAreFoundAtMostEveryFiveSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		s.readOften("a/\xff", 3000)
		s.get("/caches/words/hot").has("keys.0.escaped", "a%2F%FF")
		s.readOften("b", 30_000)
		time.Sleep(4 * time.Second)
		s.get("/caches/words/hot?limit=5").has("keys.0.escaped", "a%2F%FF")
		time.Sleep(time.Second)
		s.get("/caches/words/hot").has("keys.0.key", "b", "keys.1.escaped", "a%2F%FF")
		equal(t, "keys under a limit of 1", len(s.get("/caches/words/hot?limit=1").body) < len(s.get("/caches/words/hot").body), true)
		s.get("/caches/numbers/hot").has("keys", "[]")
	})
}

func TestFilterRebuild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const target = "/caches/numbers/filter/rebuild"
		s := newService(t, "")
		s.rows.Store(101)
		_, err := s.numbers.Get(t.Context(), 101)
		equal(t, "hidden before the rebuild", errors.Is(err, tiered.ErrNotFound), true)
		s.call(200, "POST", target, "").has("filter.builds", "2")
		_, err = s.numbers.Get(t.Context(), 101)
		must(t, err)

		s.listing.Store(new(func(context.Context) error { time.Sleep(time.Minute); return nil }))
		s.call(202, "POST", target, "").has("filter.building", "true")
		time.Sleep(time.Minute)
		s.get("/caches/numbers").has("filter.builds", "3")

		s.listing.Store(new(func(context.Context) error { return errors.New("no such table") }))
		s.call(500, "POST", target, "").says("error", "no such table")
	})
}

// warm runs a warm-up to its end, inside a synctest bubble.
func (s *service) warm(cache, query, body string) response {
	s.t.Helper()
	s.call(202, "POST", "/caches/"+cache+"/warmup"+query, body)
	time.Sleep(time.Second)
	return s.get("/caches/"+cache+"/warmup").has("warmup.running", "false")
}

func TestWarmupWithoutAConfiguredRunner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		s.warm("numbers", "", "\ufeff1\r\n\r\n 2 \r\nthree\r\n4").has(
			"warmup.progress.loaded", "3", "warmup.progress.invalid", "1", "warmup.progress.problems.0.line", "4")
		s.get("/status").has("caches.0.warmup.progress.resident", "3")
		s.warm("numbers", "", "1\n2").has("warmup.progress.loaded", "0")
		s.warm("numbers", "?reload=true", "1\n2").has("warmup.progress.loaded", "2")

		s.readOften("hot", 3000)
		s.warm("words", "?reload=true", "").has("warmup.progress.source", "hot", "warmup.progress.loaded", "1")
	})
}

func TestWarmupUsesTheRunnersOwnSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(t, "")
		runner, err := warmup.New(s.words.Handle(), warmup.Config{Source: warmup.Slice(s.words, []string{"a", "b"})})
		must(t, err)
		must(t, runner.Wait(t.Context()))
		s.configure(admin.Config{Token: token, Warmups: []*warmup.Runner{runner}})
		s.get("/status").has("caches.1.warmup.progress.trigger", "start-up")
		s.warm("words", "?reload=true", "").has("warmup.progress.source", "slice", "warmup.progress.loaded", "2")
		s.warm("words", "?source=hot", "").has("warmup.progress.source", "hot")
	})
}

func TestWarmupOutlivesItsRequestAndCanBeCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const target = "/caches/words/warmup"
		s := newService(t, "")
		s.call(200, "DELETE", target, "").says("message", "No warm-up")
		ctx, hangUp := context.WithCancel(t.Context())
		s.send(202, request("POST", target, "slow").WithContext(ctx))
		hangUp()
		synctest.Wait()
		s.call(409, "POST", target, "a").says("error", "under way")
		s.call(200, "DELETE", target, "").has("warmup.running", "false", "warmup.progress.state", "cancelled")
	})
}

// Every other route takes JSON whatever its Content-Type, and curl calls it a form.
func TestJSONIsNotTakenForAKeyUnlessItIsMarkedAsText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const target = "/caches/words/warmup"
		s := newService(t, "")
		for _, body := range []string{`{"reload": true}`, "[\n  \"a\",\n  \"b\"\n]\n"} {
			s.call(415, "POST", target, body).says("error", "text/plain")
		}
		s.get(target).has("warmup", "null")

		for _, keys := range []string{"42", `"quoted"`, "{a}", "[1]\n[2]"} {
			s.warm("words", "", keys).has("warmup.progress.state", "done")
		}
		asText := request("POST", target, `{"id":1}`)
		asText.Header.Set("Content-Type", "text/plain;charset=UTF-8")
		s.send(202, asText)
		synctest.Wait()
		equal(t, "a key that is JSON is resident", plumbing.CacheOf(s.words).Resident(`{"id":1}`), true)
	})
}

func TestEmptyKeyFileDoesNotWarmOtherKeys(t *testing.T) {
	s := newService(t, "")
	empty := func(query, kind string) *http.Request {
		r := request("POST", "/caches/words/warmup"+query, "")
		r.Header.Set("Content-Type", kind)
		return r
	}
	for _, kind := range []string{"application/x-www-form-urlencoded", "text/plain; charset=utf-8"} {
		s.send(400, empty("?reload=true", kind)).says("error", "no keys")
	}
	s.get("/caches/words/warmup").has("warmup", "null")
	s.send(202, empty("?source=hot", "application/x-www-form-urlencoded"))
}
