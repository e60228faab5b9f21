package admin_test

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/internal/redistest"
)

const session = "session=operator"

// balancer is a reverse proxy that takes turns between two instances on one
// Redis, which admit the session cookie. It serves their /admin as /ops/cache.
type balancer struct {
	url      string
	services [2]*service
}

func newBalancer(t *testing.T) *balancer {
	t.Helper()
	redis := redistest.Start(t)
	lb := &balancer{}
	var targets [2]*url.URL
	for i := range lb.services {
		s := newService(t, redis.Addr())
		s.configure(admin.Config{Authorize: func(r *http.Request) bool { return r.Header.Get("Cookie") == session }})
		mux := http.NewServeMux()
		mux.Handle("/admin/", http.StripPrefix("/admin", s.handler))
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		lb.services[i] = s
		targets[i] = &url.URL{Scheme: "http", Host: server.Listener.Addr().String(), Path: "/admin"}
	}
	// Each path has turns of its own, or a client that alternates between two would always get the same instance.
	var turns sync.Map
	front := httptest.NewServer(http.StripPrefix("/ops/cache", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		turn, _ := turns.LoadOrStore(r.In.URL.Path, new(atomic.Int64))
		r.SetURL(targets[turn.(*atomic.Int64).Add(1)%2])
		r.SetXForwarded()
		r.Out.Host = r.In.Host
	}}))
	t.Cleanup(front.Close)
	lb.url = front.URL + "/ops/cache"
	return lb
}
