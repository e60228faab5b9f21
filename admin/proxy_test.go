package admin_test

import (
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"
)

// call sends the session cookie, and then pairs of a header and its value.
func (lb *balancer) call(t *testing.T, status int, method, target, body string, headers ...string) response {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, lb.url+target, strings.NewReader(body))
	must(t, err)
	r.Header.Set("Cookie", session)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	reply, err := http.DefaultClient.Do(r)
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	equal(t, method+" "+target+" gave "+string(text)+", whose status", reply.StatusCode, status)
	return response{t, reply.Header, text}
}

func TestBehindAReverseProxy(t *testing.T) {
	t.Parallel()
	lb := newBalancer(t)
	a, b := lb.services[0], lb.services[1]
	levelIs := func(level degrade.Level) func() bool {
		return func() bool { return a.group.Level() == level && b.group.Level() == level }
	}

	first, second := lb.call(t, 200, "GET", "/status", ""), lb.call(t, 200, "GET", "/status", "")
	equal(t, "one instance answered both", first.field("instance") == second.field("instance"), false)
	for range 2 {
		lb.call(t, 401, "GET", "/fleet", "", "Cookie", "")
		lb.call(t, 401, "GET", "/status", "", "Cookie", "session=guest")
		lb.call(t, 403, "PUT", "/level", `{"level": "severe"}`, "Origin", "http://elsewhere.example")
	}

	lb.call(t, 200, "PUT", "/level", `{"level": "warning"}`, "Origin", strings.TrimSuffix(lb.url, "/ops/cache")).has("shared", "true")
	eventually(t, "the level on both", levelIs(degrade.Warning))
	lb.call(t, 200, "DELETE", "/level", "")
	eventually(t, "the lift on both", levelIs(degrade.Normal))
	for _, s := range lb.services {
		contains(t, s.log.String(), "forwarded_for=127.0.0.1")
	}

	names := []string{first.field("instance"), second.field("instance")}
	slices.Sort(names)
	eventually(t, "both to list both", func() bool {
		return !slices.ContainsFunc([]response{lb.call(t, 200, "GET", "/fleet", ""), lb.call(t, 200, "GET", "/fleet", "")}, func(fleet response) bool {
			return strings.Count(fleet.field("instances"), `"level"`) != 2
		})
	})
	for range 2 {
		lb.call(t, 200, "GET", "/fleet", "").has("instances.0.name", names[0], "instances.1.name", names[1], "instances.1.report.rate", "1000")
	}
	contains(t, a.log.String(), "instance="+a.group.Instance())

	for _, key := range []string{"a/../b", "..", "a//b", "50% +;?#", "é "} {
		a.tierOf(key)
		b.tierOf(key)
		lb.call(t, 200, "GET", "/caches/words/keys?key="+url.QueryEscape(key), "").has("key", key, "cached", "true")
		lb.call(t, 200, "DELETE", "/caches/words/keys?key="+url.QueryEscape(key), "")
		eventually(t, key+" to go from both", func() bool {
			return !plumbing.CacheOf(a.words).Resident(key) && !plumbing.CacheOf(b.words).Resident(key)
		})
	}
}
