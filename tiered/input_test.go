package tiered_test

import (
	"context"
	"math"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

func TestWrongSettingIsNamed(t *testing.T) {
	g, db := newGroup(t, tiered.GroupConfig{}), newDatabase()
	newCache(t, g, db.config(func(c *config) { c.Name = "taken" }))
	for field, change := range map[string]func(*config){
		`Name is ""`:          func(c *config) { c.Name = "" },
		`Name is "a:b"`:       func(c *config) { c.Name = "a:b" },
		`Name is "taken"`:     func(c *config) { c.Name = "taken" },
		"Audit is 2":          func(c *config) { c.Audit = 2 },
		"Audit needs":         func(c *config) { c.Audit, c.Load = 0.1, nil },
		"SoftTimeout is":      func(c *config) { c.SoftTimeout = -1 },
		"SoftTimeout nee":     func(c *config) { c.SoftTimeout = time.Second },
		"field TTL":           func(c *config) { c.TTL = 0 },
		"BatchSize":           func(c *config) { c.BatchSize = 1001 },
		"LoadTimeout":         func(c *config) { c.LoadTimeout = -1 },
		"Jitter is 1":         func(c *config) { c.Jitter = 1 },
		"Jitter is NaN":       func(c *config) { c.Jitter = math.NaN() },
		"NotFoundTTL":         func(c *config) { c.NotFoundTTL = -time.Second },
		"StaleFor":            func(c *config) { c.StaleFor = -1 },
		"Revalidate":          func(c *config) { c.Revalidate = true },
		"MaxBytes is":         func(c *config) { c.MaxBytes = 64 },
		"MaxEntries are":      func(c *config) { c.MaxEntries = 5 },
		"Immutable and Clone": func(c *config) { c.Immutable, c.Clone = true, strings.Clone },
		"HotKeys":             func(c *config) { c.HotKeys = -2 },
		"TTL is 3.6µs":        func(c *config) { c.TTL = 3600 },
		"TTL is 1ns":          func(c *config) { c.TTL = 1 },
		"TTL is 3.6ms":        func(c *config) { c.TTL = 3_600_000 },
		"NotFoundTTL is 60ns": func(c *config) { c.NotFoundTTL = 60 },
		"600 * time.Second":   func(c *config) { c.StaleFor = 600 },
		"LoadTimeout is 5µs":  func(c *config) { c.LoadTimeout = 5000 },
		"SoftTimeout is 20ns": func(c *config) { c.StaleFor, c.SoftTimeout = time.Hour, 20 },
		"Filter.RebuildEvery": func(c *config) { c.Filter = &tiered.Filter[string]{Keys: db.listKeys, RebuildEvery: 3600} },
		"Filter.Keys":         func(c *config) { c.Filter = &tiered.Filter[string]{} },
		"Filter.Capacity":     func(c *config) { c.Filter = &tiered.Filter[string]{Keys: db.listKeys, Capacity: -1} },
		"Filter.FalsePos":     func(c *config) { c.Filter = &tiered.Filter[string]{Keys: db.listKeys, FalsePositiveRate: 1} },
	} {
		_, err := tiered.New(g, db.config(change))
		wantMention(t, err, field)
	}
	_, err := tiered.New(g, tiered.Config[float64, string]{})
	wantMention(t, err, "key type float64")

	for field, cfg := range map[string]tiered.GroupConfig{
		"Name":                      {Name: "a b"},
		"MaxWait":                   {Degrade: degrade.Config{MaxWait: 500}},
		"Prefix is required":        {Redis: l2.Config{URL: "redis://127.0.0.1:1"}},
		"URL or Client is required": {Redis: l2.Config{Prefix: "shop"}},
		"URL or Client":             {Redis: l2.Config{Timeout: time.Second}},
		"Rate":                      {Degrade: degrade.Config{Rate: -1}},
		"URL":                       {Redis: l2.Config{Prefix: "tiercache", URL: "127.0.0.1:1"}},
		"Timeout":                   {Redis: l2.Config{Prefix: "tiercache", URL: "redis://127.0.0.1:1", Timeout: 100}},
	} {
		_, err := tiered.NewGroup(cfg)
		wantMention(t, err, "field "+field)
	}
	_, err = tiered.NewInvalidator(l2.Config{URL: "redis://127.0.0.1:1"})
	wantMention(t, err, "field Prefix is required")
	wantMention(t, g.SetBypassRedis(t.Context(), tiered.Switch{For: 600}), "field For is 600ns")
}

func TestAnyBytesAreAKey(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase()
	a, b := instance(t, addr, db.config()), instance(t, addr, db.config())
	for _, key := range []string{"", " ", "a b\r\n", "\x00\xff", "{x}:*", strings.Repeat("k", tiered.MaxKeyBytes)} {
		hear(t, b.Group(), func() error { return a.Set(t.Context(), key, "v") })
		expect(t, b, key, "v", tiered.TierL2)
		hear(t, b.Group(), func() error { return a.Delete(t.Context(), key) })
		wantErr(t, lookup(t, b, key).Err, tiered.ErrNotFound)
	}
}

func TestLongKeyIsRefusedAndSparesTheOthers(t *testing.T) {
	c, long := alone(t, newDatabase().config()), strings.Repeat("k", tiered.MaxKeyBytes+1)
	wantErr(t, lookup(t, c, long).Err, tiered.ErrInvalidKey)
	wantMention(t, c.Set(t.Context(), long, "v"), "limit is 16384")
	must(t, c.Set(t.Context(), "k", "v"))
	wantErr(t, c.Delete(t.Context(), long, "k"), tiered.ErrInvalidKey)
	wantErr(t, lookup(t, c, "k").Err, tiered.ErrNotFound)
}

// folded is a key whose text does not tell all of its values apart.
type folded struct{ name string }

func (f folded) MarshalText() ([]byte, error) { return []byte(strings.ToLower(f.name)), nil }

func (f folded) Equal(other folded) bool { return strings.EqualFold(f.name, other.name) }

func (f *folded) UnmarshalText(text []byte) error {
	f.name = string(text)
	return nil
}

func checkKeyType[K comparable](t *testing.T, addr string, key K, text string) {
	t.Helper()
	cfg := tiered.Config[K, int]{Name: reflect.TypeFor[K]().Name(), TTL: time.Hour, Load: func(context.Context, K) (int, error) { return 1, nil }}
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	formatted, err := a.FormatKey(key)
	must(t, err)
	equal(t, "text", formatted, text)
	expect(t, b, key, 1, tiered.TierSource)
	expect(t, b, key, 1, tiered.TierL1)
	hear(t, b.Group(), func() error { return a.Set(t.Context(), key, 2) })
	expect(t, b, key, 2, tiered.TierL2)
}

func TestInvalidationReachesEveryKeyType(t *testing.T) {
	type id int8
	addr := redistest.Start(t).Addr()
	checkKeyType(t, addr, id(-128), "-128")
	checkKeyType(t, addr, uint64(math.MaxUint64), "18446744073709551615")
	checkKeyType(t, addr, netip.MustParseAddr("2001:db8::1"), "2001:db8::1")
	checkKeyType(t, addr, folded{"MiXed"}, "mixed")
}
