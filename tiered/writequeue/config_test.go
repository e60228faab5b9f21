package writequeue_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/leaktest"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

func TestWrongSettingIsNamed(t *testing.T) {
	cache := fleetOn(t, "").newCache()
	for want, config := range map[string]testConfig{
		"field ApplyTimeout":   {ApplyTimeout: -1},
		"field MaxAttempts":    {MaxAttempts: -1},
		"field RetryDelay":     {RetryDelay: time.Hour},
		"field Partitions":     {Partitions: 1025},
		"field MaxWrites":      {MaxWrites: -1},
		"field MaxBytes":       {MaxBytes: -1},
		"field Lease":          {Lease: time.Millisecond},
		"field PollInterval":   {PollInterval: -1},
		"field Timeout":        {Timeout: -1},
		"field Prefix":         {Prefix: "{}"},
		"field EvictionPolicy": {EvictionPolicy: "allkeys-lru"},
		"field URL:":           {URL: "redis://user:hunter2/@127.0.0.1", Prefix: "shop"},
		"Prefix is required":   {URL: "redis://127.0.0.1:1"},
		"ApplyTimeout is 30ns": {URL: "redis://127.0.0.1:1", Prefix: "shop", ApplyTimeout: 30},
		"URL and Client":       {URL: "redis://127.0.0.1", Client: new(redis.Client)},
		"has no Redis":         {},
	} {
		if _, err := writequeue.New(cache, config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q and no password", err, want)
		}
	}
}

// paddedCodec encodes n as n bytes.
type paddedCodec struct{}

func (paddedCodec) Unmarshal(data []byte) (int, error) { return len(data), nil }

func (paddedCodec) Marshal(n int) ([]byte, error) {
	if n < 0 {
		return nil, errRejected
	}
	return make([]byte, n), nil
}

func TestBadWriteIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.codec = paddedCodec{} // the queue takes the cache's
	a := f.start(testConfig{Apply: f.apply, MaxBytes: 100})
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	for want, err := range map[string]error{
		"invalid value: the codec refuses it: " + errRejected.Error(): a.Set(t.Context(), "tea", -1),
		"the limit is":    a.Set(t.Context(), "tea", tiered.MaxValueBytes+1),
		"MaxBytes is 100": a.Set(t.Context(), "tea", 98),
		"key":             a.Delete(t.Context(), strings.Repeat("k", 1<<20)),
		"canceled":        a.Set(cancelled, "tea", 1),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	f.set(a, "tea", 97)
	f.drain(a)
	f.wantApplied("tea", 97)
}

func TestEvictingRedisIsRefusedAtStartAndLater(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--maxmemory-policy", "allkeys-lru")
	setPolicy := func(policy string) {
		f.must(f.server.Client().ConfigSet(t.Context(), "maxmemory-policy", policy).Err())
	}
	_, err := writequeue.New(f.newCache(), testConfig{})
	f.wantError(err, writequeue.ErrEvictable)

	setPolicy("noeviction")
	backlog := f.newGate()
	a := f.start(testConfig{Lease: time.Second, Apply: func(context.Context, testWrite) error {
		backlog.pass()
		return nil
	}})
	f.set(a, "tea", 1, 2)
	setPolicy("allkeys-random")
	f.eventually("writes to be refused", func() bool { return errors.Is(a.Set(t.Context(), "tea", 3), writequeue.ErrEvictable) })
	backlog.open()
	f.drain(a)
	setPolicy("volatile-ttl")
	f.eventually("writes to be accepted", func() bool { return a.Set(t.Context(), "tea", 4) == nil })
}

func TestInstancesMustAgreeOnPartitions(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	a := f.start(testConfig{Partitions: 2})
	if _, err := writequeue.New(a.cache, testConfig{Partitions: 3}); err == nil || !strings.Contains(err.Error(), "field Partitions") {
		t.Fatalf("got %v, want an error that names Partitions", err)
	}
}

func TestManualsACLIsEnough(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	manual, err := os.ReadFile("../../docs/deploying.md")
	f.must(err)
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile("ACL SETUSER queue[^`]+").FindString(string(manual))) {
		command = append(command, word)
	}
	f.must(f.server.Client().Do(t.Context(), command...).Err())
	config := testConfig{URL: "redis://queue:PASSWORD@" + f.server.Addr(), MaxAttempts: 2, Apply: func(ctx context.Context, w testWrite) error {
		if w.Delete {
			return errRejected
		}
		return f.apply(ctx, w)
	}}
	a := f.start(config)
	f.must(a.Delete(t.Context(), "tea"))
	f.drain(a)
	f.set(f.start(testConfig{}), "tea", 1) // found by polling
	f.drain(a)
	f.must(a.Discard(t.Context(), f.setAside(a)[0]))
	f.must(a.Close())
	denials, err := f.server.Client().ACLLog(t.Context(), 10).Result()
	f.must(err)
	for _, denial := range denials {
		if denial.Object != "client|setinfo" { // go-redis does without it
			t.Errorf("denied: %s", denial.Object)
		}
	}

	f.must(f.server.Client().ACLSetUser(t.Context(), "queue", "-info").Err())
	if _, err := writequeue.New(a.cache, config); !redis.IsPermissionError(err) {
		t.Errorf("without INFO, New returned %v", err)
	}
}
