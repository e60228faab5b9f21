package main

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

const (
	testToken = "test-token"
	// runMain has the test binary run as the program.
	runMain = "TIERCACHE_EXAMPLE_RUN_MAIN"
)

func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
		return
	}
	logging.Disable()
	os.Exit(m.Run())
}

var quiet = slog.New(slog.DiscardHandler)

// shop is a client of one instance.
type shop struct {
	t    *testing.T
	base string
	*service
}

// startShop returns an instance that is warm and whose filter is built.
func startShop(t *testing.T, opts options) shop {
	t.Helper()
	opts.adminToken = testToken
	if opts.redisTimeout == 0 {
		opts.redisTimeout = 10 * time.Second // which a busy machine does not use up
	}
	s, err := startService(t.Context(), opts, quiet)
	must(t, err)
	t.Cleanup(s.close)
	server := httptest.NewServer(s.handler)
	t.Cleanup(server.Close)
	eventually(t, "the start-up", func() bool {
		return s.catalog.featured.Status().Warm && s.catalog.products.Stats().Filter.State == "ready"
	})
	return shop{t, server.URL, s}
}

type response struct {
	status int
	header http.Header
	body   string
}

// do takes headers as pairs of name and value.
func (s shop) do(method, path, body string, headers ...string) response {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.base+path, strings.NewReader(body))
	if err != nil {
		return response{body: err.Error()}
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host = req.Header.Get("Host")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return response{body: err.Error()}
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return response{body: err.Error()}
	}
	return response{resp.StatusCode, resp.Header, string(text)}
}

func (s shop) get(path string) response { return s.do(http.MethodGet, path, "") }

func (s shop) admin(method, path, body string) response {
	return s.do(method, "/admin"+path, body, "Authorization", "Bearer "+testToken)
}

// want requires a status and a part of the body.
func (s shop) want(r response, status int, part string) {
	s.t.Helper()
	if r.status != status || !strings.Contains(r.body, part) {
		s.t.Fatalf("got %d %.500q, want %d with %q", r.status, r.body, status, part)
	}
}

// wantFrom reads a path, and requires a tier and a part of the body.
func (s shop) wantFrom(path, tier, part string) {
	s.t.Helper()
	r := s.get(path)
	s.want(r, http.StatusOK, part)
	equal(s.t, "X-Cache of "+path, r.header.Get("X-Cache"), tier)
}

func (s shop) loads() uint64 { return s.catalog.products.Stats().Loads.Total() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
