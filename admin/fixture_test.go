package admin_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/admin"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const token = "s3cret+token/=="

// service is an instance with two caches: words, which has a fallback, and
// numbers, which is optional and has a filter of 1 to rows.
type service struct {
	t       *testing.T
	group   *tiered.Group
	words   *tiered.Cache[string, string]
	numbers *tiered.Cache[int, int]
	handler http.Handler

	loads, rows atomic.Int64
	listing     atomic.Pointer[func(context.Context) error] // runs before the filter's keys are listed
	release     chan struct{}                               // the word "slow" loads once it is closed
	log         logBuffer
}

type logBuffer struct {
	mu    sync.Mutex
	lines bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lines.String()
}

// newService takes Redis's address or URL, and has none if that is empty.
func newService(t *testing.T, redisAddr string) *service {
	t.Helper()
	s := &service{t: t, release: make(chan struct{})}
	s.rows.Store(100)
	cfg := tiered.GroupConfig{Logger: slog.New(slog.NewTextHandler(&s.log, nil))}
	cfg.Degrade.Rate = 1000
	if redisAddr != "" {
		if !strings.Contains(redisAddr, "://") {
			redisAddr = "redis://" + redisAddr
		}
		cfg.Redis = l2.Config{Prefix: "tiercache", URL: redisAddr, Timeout: 3 * time.Second}
	}
	var err error
	s.group, err = tiered.NewGroup(cfg)
	must(t, err)
	t.Cleanup(func() { _ = s.group.Close() })

	s.words, err = tiered.New(s.group, tiered.Config[string, string]{
		Name: "words", Load: s.loadWord, LoadTimeout: time.Minute,
		TTL: 10 * time.Minute, Jitter: tiered.Off, StaleFor: time.Hour, MaxBytes: 1 << 20,
		Fallback: func(context.Context, string, error) (string, error) { return "fallback", nil },
	})
	must(t, err)
	s.numbers, err = tiered.New(s.group, tiered.Config[int, int]{
		Name: "numbers", Load: s.loadNumber, TTL: 10 * time.Minute, MaxBytes: 1 << 20, Optional: true,
		Filter: &tiered.Filter[int]{Keys: s.listNumbers, Capacity: 10_000},
	})
	must(t, err)
	s.configure(admin.Config{Token: token})
	if redisAddr != "" {
		eventually(t, "Redis", func() bool { redis := s.group.Stats().Redis; return redis.Up && redis.Following })
	}
	eventually(t, "the filter", func() bool { f := s.numbers.Stats().Filter; return f.State == "ready" && !f.Building })
	return s
}

// tagged adds a cache that holds the keys 1 and 2, each with the tag "shop/N &".
func (s *service) tagged() tiered.Handle {
	s.t.Helper()
	cache, err := tiered.New(s.group, tiered.Config[int, int]{
		Name: "tagged", Load: s.loadNumber, TTL: time.Hour, MaxEntries: 10,
		Tags: func(key, _ int) []string { return []string{fmt.Sprintf("shop/%d &", key)} },
	})
	must(s.t, err)
	_, err = cache.GetMany(s.t.Context(), []int{1, 2})
	must(s.t, err)
	return cache.Handle()
}

func (s *service) configure(cfg admin.Config) {
	s.t.Helper()
	var err error
	s.handler, err = admin.Handler(s.group, cfg)
	must(s.t, err)
}

func (s *service) loadWord(ctx context.Context, word string) (string, error) {
	s.loads.Add(1)
	switch first, _, _ := strings.Cut(word, " "); first {
	case "absent":
		return "", tiered.ErrNotFound
	case "broken":
		return "", errors.New("dial tcp 127.0.0.1:5432: connect: connection refused")
	case "garbled":
		return "", errors.New("no such table: " + word)
	case "slow":
		select {
		case <-s.release:
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	return "loaded", nil
}

func (s *service) loadNumber(_ context.Context, n int) (int, error) {
	s.loads.Add(1)
	return n, nil
}

func (s *service) listNumbers(ctx context.Context) iter.Seq2[int, error] {
	return func(yield func(int, error) bool) {
		if before := s.listing.Load(); before != nil {
			if err := (*before)(ctx); err != nil {
				yield(0, err)
				return
			}
		}
		for n := 1; n <= int(s.rows.Load()) && yield(n, nil); n++ {
		}
	}
}

// tierOf reads a word.
func (s *service) tierOf(word string) tiered.Tier {
	r, _ := s.words.Lookup(s.t.Context(), word)
	return r.Tier
}

func (s *service) readOften(word string, times int) {
	for range times {
		s.tierOf(word)
	}
}

// request is what curl would send, its default Content-Type included.
func request(method, target, body string) *http.Request {
	r := httptest.NewRequest(method, target, strings.NewReader(body))
	r.Header.Set("Authorization", "Bearer "+token)
	if body != "" {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return r
}

type response struct {
	t      *testing.T
	header http.Header
	body   []byte
}

// send requires a JSON reply with the given status.
func (s *service) send(status int, r *http.Request) response {
	s.t.Helper()
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	body, _ := io.ReadAll(w.Body)
	if w.Code != status || w.Header().Get("Content-Type") != "application/json" || !json.Valid(body) {
		s.t.Fatalf("%s %.100s: got %d %s, want %d and JSON", r.Method, r.URL, w.Code, body, status)
	}
	return response{s.t, w.Header(), body}
}

func (s *service) call(status int, method, target, body string) response {
	s.t.Helper()
	return s.send(status, request(method, target, body))
}

func (s *service) get(target string) response {
	s.t.Helper()
	return s.call(http.StatusOK, http.MethodGet, target, "")
}

// field follows a path such as caches.0.name. It gives a string's text, and other values as JSON.
func (r response) field(path string) string {
	r.t.Helper()
	value := json.RawMessage(r.body)
	for step := range strings.SplitSeq(path, ".") {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		var index int
		if json.Unmarshal(value, &object) == nil && object[step] != nil {
			value = object[step]
		} else if json.Unmarshal(value, &array) == nil && json.Unmarshal([]byte(step), &index) == nil && index < len(array) {
			value = array[index]
		} else {
			r.t.Fatalf("no %s in %s", path, r.body)
		}
	}
	text := string(value)
	if value[0] == '"' {
		must(r.t, json.Unmarshal(value, &text))
	}
	return text
}

// has takes pairs of a path and its value.
func (r response) has(pairs ...string) response {
	r.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		equal(r.t, pairs[i], r.field(pairs[i]), pairs[i+1])
	}
	return r
}

func (r response) says(path, part string) response {
	r.t.Helper()
	contains(r.t, r.field(path), part)
	return r
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from %q", part, text)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %#v, want %#v", what, got, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	deadline := time.Now().Add(time.Minute)
	for !ok() {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
