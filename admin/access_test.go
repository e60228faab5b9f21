package admin_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

// changes has a valid request for each route that changes something.
var changes = []struct{ method, target, body string }{
	{"PUT", "/level", `{"level": "severe"}`},
	{"DELETE", "/level", ""},
	{"PUT", "/switches/bypass-redis", ""},
	{"DELETE", "/switches/bypass-redis", ""},
	{"PUT", "/switches/static", ""},
	{"DELETE", "/switches/static", ""},
	{"PUT", "/caches/words/static", ""},
	{"DELETE", "/caches/words/static", ""},
	{"DELETE", "/caches/words/keys/kept", ""},
	{"DELETE", "/caches/words/keys?key=kept", ""},
	{"POST", "/caches/words/clear", ""},
	{"POST", "/caches/numbers/filter/rebuild", ""},
	{"POST", "/caches/words/warmup", "slow"},
	{"DELETE", "/caches/words/warmup", ""},
}

const changeLogged = "Changed through the admin API"

// requireUnchanged is for a service that has read the word "kept".
func (s *service) requireUnchanged() {
	s.t.Helper()
	equal(s.t, "the number of switches", len(s.group.Stats().Switches), 0)
	equal(s.t, "the tier of a cached word", s.tierOf("kept"), tiered.TierL1)
	equal(s.t, "the number of loads", s.loads.Load(), 1)
	equal(s.t, "the number of changes logged", strings.Count(s.log.String(), changeLogged), 0)
}

func TestBadConfigIsRefused(t *testing.T) {
	s := newService(t, "")
	runner, err := warmup.New(s.words.Handle(), warmup.Config{})
	must(t, err)
	empty, err := tiered.NewGroup(tiered.GroupConfig{})
	must(t, err)
	defer empty.Close()
	for _, test := range []struct {
		group *tiered.Group
		cfg   admin.Config
		cause string
	}{
		{nil, admin.Config{Token: token}, "group is nil"},
		{s.group, admin.Config{}, "Token or Authorize"},
		{s.group, admin.Config{Token: token + "\n"}, "line ends"},
		{s.group, admin.Config{Token: token, Warmups: []*warmup.Runner{nil}}, "nil at index 0"},
		{s.group, admin.Config{Token: token, Warmups: []*warmup.Runner{runner, runner}}, "two runners"},
		{empty, admin.Config{Token: token, Warmups: []*warmup.Runner{runner}}, "which the group lacks"},
	} {
		_, err := admin.Handler(test.group, test.cfg)
		if err == nil || !strings.Contains(err.Error(), test.cause) || strings.Contains(err.Error(), token) {
			t.Errorf("got %v, want %q without the token", err, test.cause)
		}
	}
}

func TestEveryRouteNeedsTheToken(t *testing.T) {
	s := newService(t, "")
	s.tierOf("kept")
	refused := func(method, target, body string) {
		for _, header := range []string{"", "Bearer", "Bearer ", "Bearer wrong", "Bearer " + token[1:], "Bearer " + token + "x", "Basic " + token, token} {
			r := request(method, target, body)
			r.Header.Set("Authorization", header)
			contains(t, s.send(401, r).says("error", "token").header.Get("WWW-Authenticate"), "Bearer")
		}
	}
	for _, c := range changes {
		refused(c.method, c.target, c.body)
	}
	for _, target := range []string{"/status", "/caches/words", "/caches/none", "/caches/words/hot", "/caches/words/keys/kept", "/caches/words/warmup"} {
		refused("GET", target, "")
	}
	s.requireUnchanged()

	r := request("GET", "/status", "")
	r.Header.Set("Authorization", "bearer "+token)
	s.send(200, r)
}

func TestTheApplicationsOwnCheck(t *testing.T) {
	s := newService(t, "")
	onCall := func(r *http.Request) bool { return r.Header.Get("X-Role") == "on-call" }
	with := func(role, authorization string) *http.Request {
		r := request("GET", "/status", "")
		r.Header.Set("X-Role", role)
		r.Header.Set("Authorization", authorization)
		return r
	}
	s.configure(admin.Config{Authorize: onCall})
	s.send(200, with("on-call", ""))
	s.send(401, with("guest", "Bearer ")).says("error", "application")

	s.configure(admin.Config{Authorize: onCall, Token: token})
	s.send(200, with("on-call", ""))
	s.send(200, with("guest", "Bearer "+token))
	s.send(401, with("guest", ""))
}

func TestAnotherSiteChangesNothing(t *testing.T) {
	s := newService(t, "")
	s.configure(admin.Config{Authorize: func(*http.Request) bool { return true }})
	s.tierOf("kept")
	for _, c := range changes {
		for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://other.example"} {
			r := request(c.method, c.target, c.body)
			r.Header.Set(name, value)
			s.send(403, r).says("error", "cross-origin")
		}
	}
	s.requireUnchanged()
}

func TestEveryChangeIsLoggedWithItsOrigin(t *testing.T) {
	s := newService(t, "")
	for i, c := range changes {
		r := request(c.method, c.target, c.body)
		r.Header.Set("X-Forwarded-For", "198.51.100.7")
		s.handler.ServeHTTP(httptest.NewRecorder(), r)
		s.get("/status")
		log := s.log.String()
		equal(t, "lines after "+c.method+" "+c.target, strings.Count(log, changeLogged), i+1)
		contains(t, log[strings.LastIndex(log, changeLogged):], "from="+r.RemoteAddr, "forwarded_for=198.51.100.7")
	}
	s.call(200, "POST", "/caches/words/clear", `{"reason": "two\nlines"}`)
	contains(t, s.log.String(), `reason="two\nlines"`, "key=kept")
	equal(t, "the token in the log", strings.Contains(s.log.String(), token), false)
}

func TestAnyPrefixServes(t *testing.T) {
	s := newService(t, "")
	for _, prefix := range []string{"/ops/cache", "/ops/cache/"} {
		mux := http.NewServeMux()
		mux.Handle("/ops/cache/", http.StripPrefix(prefix, s.handler))
		mounted := &service{t: t, handler: mux}
		mounted.call(200, "PUT", "/ops/cache/level", `{"level": "error"}`)
		equal(t, "the level", s.group.Level(), degrade.Error)
		mounted.call(200, "DELETE", "/ops/cache/level", "").has("level", "normal")
		mounted.get("/ops/cache/caches/words/keys/a%2F%2F%2E%2E%2Fb").has("key", "a//../b")

		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/ops/cache/", nil))
		equal(t, "the page's status without a token", w.Code, 200)
		contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
		equal(t, "data in the page", strings.Contains(w.Body.String(), token) || strings.Contains(w.Body.String(), `"words"`), false)
	}
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	s := newService(t, "")
	s.tierOf("kept")
	for _, test := range []struct {
		status                      int
		method, target, body, cause string
	}{
		{400, "PUT", "/level", "", `"level" is required`},
		{400, "PUT", "/level", `{"level": null}`, `"level" is required`},
		{400, "PUT", "/level", `{"level": "panic"}`, `unknown level "panic"`},
		{400, "PUT", "/level", `{"level": 2}`, `"level" must be a string`},
		{400, "PUT", "/level", `{"level": "error", "ttl": "1m"}`, `unknown field "ttl"`},
		{400, "PUT", "/level", `{"level": "error"} {}`, "not JSON"},
		{400, "PUT", "/level", `level=error`, "not JSON"},
		{400, "PUT", "/level", `["error"]`, "must be a JSON object"},
		{400, "PUT", "/switches/static", `{"level": "error"}`, `unknown field "level"`},
		{400, "PUT", "/switches/static", `{"for": 600}`, `"for" must be a string`},
		{400, "PUT", "/switches/static", `{"for": "10"}`, "positive duration"},
		{400, "PUT", "/switches/static", `{"for": "0s"}`, "positive duration"},
		{400, "PUT", "/switches/static", `{"for": "-1m"}`, "positive duration"},
		{400, "PUT", "/switches/static", `{"for": ""}`, "positive duration"},
		{400, "PUT", "/switches/static?for=10m", "", `unknown query parameter "for"`},
		{400, "PUT", "/switches/bypass-redis", `{"reason": "` + strings.Repeat("x", 1025) + `"}`, "the limit is 1024"},
		{413, "PUT", "/switches/static", strings.Repeat(" ", 16<<10+1), "longer than 16384"},
		{400, "POST", "/caches/words/clear", `{"keys": ["one"]}`, `unknown field "keys"`},
		{400, "DELETE", "/caches/words/keys", "", "name a key"},
		{400, "DELETE", "/caches/words/keys?key=kept&key=b", "", "more than once"},
		{400, "DELETE", "/caches/words/keys?key=%zz", "", "malformed"},
		{400, "DELETE", "/caches/numbers/keys/seven", "", `"seven" is no int`},
		{400, "GET", "/caches/words/keys/" + strings.Repeat("k", tiered.MaxKeyBytes+1), "", "the limit is"},
		{400, "GET", "/caches/words/hot?limit=0", "", "from 1 to 1000"},
		{400, "GET", "/caches/words/hot?limit=1001", "", "from 1 to 1000"},
		{400, "POST", "/caches/words/warmup?reload=maybe", "a", "true or false"},
		{400, "POST", "/caches/words/warmup?source=cold", "", "can only be hot"},
		{400, "POST", "/caches/words/warmup?source=hot", "a", "not both"},
		{400, "POST", "/caches/words/warmup", "\r\n \n", "only blank lines"},
		{404, "POST", "/caches/words/filter/rebuild", "", "has no filter"},
		{404, "PUT", "/caches/none/static", "", `no cache "none"`},
		{404, "DELETE", "/caches/none/static", "", `no cache "none"`},
		{404, "PUT", "/caches//static", "", `no cache ""`},
		{404, "PUT", "/switches/other", "", "no route"},
		{404, "GET", "/caches/words/other", "", "no route"},
		{405, "GET", "/caches/words/clear", "", "takes POST"},
		{405, "POST", "/", "", "takes GET"},
	} {
		s.call(test.status, test.method, test.target, test.body).says("error", test.cause)
	}
	equal(t, "Allow", s.call(405, "POST", "/level", "").header.Get("Allow"), "DELETE, PUT")

	asJSON := request("POST", "/caches/words/warmup", `{"reload": true}`)
	asJSON.Header.Set("Content-Type", "application/json; charset=utf-8")
	s.send(415, asJSON).says("error", "one key a line")

	unmeasured := request("PUT", "/switches/static", strings.Repeat(" ", 1<<20))
	unmeasured.ContentLength = -1
	s.send(413, unmeasured)

	announced := request("POST", "/caches/words/warmup", "unread")
	announced.ContentLength = 32<<20 + 1
	s.send(413, announced)
	left, _ := io.ReadAll(announced.Body)
	equal(t, "what is left of an oversized body", string(left), "unread")

	s.requireUnchanged()
	s.get("/caches/words/warmup").has("warmup", "null")
}

func TestAClosedGroupRefusesChanges(t *testing.T) {
	s := newService(t, "")
	must(t, s.group.Close())
	for _, c := range changes[:len(changes)-1] { // cancelling nothing succeeds
		s.call(503, c.method, c.target, c.body).says("error", "closed")
	}
	s.get("/status")
}
