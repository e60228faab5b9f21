package tiered_test

import (
	"context"
	"math"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

type (
	document = map[string]any
	// orderKey is a plain struct key.
	orderKey struct {
		Tenant userName
		ID     int64
		Paid   bool
	}
	order struct {
		Lines []struct {
			Name  string
			Price *float64
		}
		Notes map[string][]byte
		Next  *struct{ IDs [2]uint64 }
	}
)

func randomText(r *rand.Rand) string {
	parts := []string{"a", "B", "", " ", ",", "=", "~", "é", "\x00", "<", "\u2028", "{x}"}
	if r.IntN(8) == 0 {
		parts = append(parts, "\xff")
	}
	var text strings.Builder
	for range r.IntN(4) {
		text.WriteString(parts[r.IntN(len(parts))])
	}
	return text.String()
}

func randomAny(r *rand.Rand, depth int) any {
	switch kind := r.IntN(6); {
	case kind == 0 && depth > 0:
		return []any{randomAny(r, depth-1), randomAny(r, depth-1)}
	case kind == 1 && depth > 0:
		return document{randomText(r): randomAny(r, depth-1)}
	case kind == 2:
		return r.Int64() >> r.IntN(64)
	case kind == 3:
		return r.NormFloat64()
	}
	return randomText(r)
}

func randomOrder(r *rand.Rand) (o order) {
	o.Lines = make([]struct {
		Name  string
		Price *float64
	}, 1+r.IntN(3))
	for i := range o.Lines {
		o.Lines[i].Name, o.Lines[i].Price = randomText(r), []*float64{nil, new(r.Float64()), new(1e21), new(math.Inf(1))}[r.IntN(13)/4]
	}
	if r.IntN(2) == 0 {
		o.Notes, o.Next = map[string][]byte{randomText(r): []byte("\xff" + randomText(r))}, &struct{ IDs [2]uint64 }{[2]uint64{r.Uint64(), 1}}
	}
	return o
}

// checkAnswers reads and writes generated rows on two instances and on one without Redis.
func checkAnswers[K comparable, V any](t *testing.T, addr, name string, newKey func(*rand.Rand) K, newValue func(*rand.Rand) V) {
	t.Helper()
	r, rows, keys := rand.New(rand.NewPCG(9, uint64(len(name)))), map[K]V{}, []K(nil)
	for range 150 {
		key := newKey(r)
		rows[key], keys = newValue(r), append(keys, key)
	}
	cfg := tiered.Config[K, V]{Name: name, TTL: time.Hour, BatchSize: 3,
		Load: func(_ context.Context, key K) (V, error) { return rows[key], nil },
		LoadMany: func(_ context.Context, keys []K) (map[K]V, error) {
			found := map[K]V{}
			for _, key := range keys {
				found[key] = rows[key]
			}
			return found, nil
		},
	}
	caches, tiers := []*tiered.Cache[K, V]{instance(t, addr, cfg), instance(t, addr, cfg), alone(t, cfg)}, map[tiered.Tier]int{}
	for range 600 {
		c, at := caches[r.IntN(len(caches))], r.IntN(len(keys)-5)
		batch := keys[at : at+1+r.IntN(2)*4]
		var results []tiered.Result[V]
		switch text, err := c.FormatKey(batch[0]); r.IntN(8) {
		case 0:
			if err := c.Set(t.Context(), batch[0], rows[batch[0]]); err != nil {
				wantErr(t, err, tiered.ErrInvalidValue)
			}
		case 1:
			if err == nil {
				plumbing.CacheOf(c).Preload(t.Context(), []string{text}, false)
			}
		case 2, 3:
			results = append(results, lookup(t, c, batch[0]))
		default:
			results = c.LookupMany(t.Context(), batch)
		}
		for i, got := range results {
			if tiers[got.Tier]++; got.Err != nil || got.Stale || dump(reflect.ValueOf(got.Value)) != dump(reflect.ValueOf(rows[batch[i]])) {
				t.Fatalf("%s, key %#v: got %#v, want %#v", name, batch[i], got, rows[batch[i]])
			}
		}
	}
	if tiers[tiered.TierL1] == 0 || tiers[tiered.TierL2] == 0 || tiers[tiered.TierSource] == 0 {
		t.Fatalf("%s: some tier never answered: %v", name, tiers)
	}
	for _, c := range caches { // a cache that still has to load says why
		c.LookupMany(t.Context(), keys)
		loads := c.Stats().Loads.Total()
		if c.LookupMany(t.Context(), keys); c == caches[2] && c.Stats().Loads.Total() > loads && len(c.Stats().Warnings) == 0 {
			t.Fatalf("%s: rows are loaded again and again, with no warning", name)
		}
	}
}

func TestEveryTierAnswersWhatWasLoadedForThatKey(t *testing.T) {
	addr := redistest.Start(t).Addr()
	checkAnswers(t, addr, "texts", func(r *rand.Rand) userName { return userName(randomText(r)) }, randomText)
	checkAnswers(t, addr, "documents", randomText, func(r *rand.Rand) document { return document{"v": randomAny(r, 3)} })
	checkAnswers(t, addr, "by-address", func(r *rand.Rand) tenantAddr {
		return tenantAddr{netip.AddrFrom4([4]byte{192, 0, 2, byte(r.IntN(40))}), []string{"", "", "us", "them"}[r.IntN(4)]}
	}, randomText)
	checkAnswers(t, addr, "orders", func(r *rand.Rand) orderKey {
		return orderKey{userName(randomText(r)), r.Int64N(3) - 1, r.IntN(2) == 0}
	}, randomOrder)
}
