package tiered_test

import (
	"context"
	"iter"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// email is the same key in any letter case.
type email struct{ address string }

func (e email) MarshalText() ([]byte, error) { return []byte(e.address), nil }

func (e email) Equal(other email) bool { return strings.EqualFold(e.address, other.address) }

func (e *email) UnmarshalText(text []byte) error {
	e.address = strings.ToLower(string(text))
	return nil
}

func TestTextsThatParseToOneKeyAreOneKeyInEveryTier(t *testing.T) {
	db := newDatabase("ann", "v1")
	c := instance(t, redistest.Start(t).Addr(), tiered.Config[email, string]{
		Name: "rows", TTL: time.Minute,
		Load: func(ctx context.Context, key email) (string, error) { return db.load(ctx, key.address) },
		Filter: &tiered.Filter[email]{Keys: func(context.Context) iter.Seq2[email, error] {
			return func(yield func(email, error) bool) { yield(email{"ANN"}, nil) }
		}},
	})
	must(t, c.RebuildFilter(t.Context()))
	expect(t, c, email{"Ann"}, "v1", tiered.TierSource)
	db.put("ann", "v2")
	must(t, c.Delete(t.Context(), email{"ann"}))
	expect(t, c, email{"Ann"}, "v2", tiered.TierSource)
	text, err := c.FormatKey(email{"Ann"})
	must(t, err)
	equal(t, "the text that invalidators and the write queue go by", text, "ann")
}

// pair panics on a text without a colon.
type pair struct{ tenant, id string }

func (p pair) MarshalText() ([]byte, error) { return []byte(p.tenant + ":" + p.id), nil }

func (p *pair) UnmarshalText(text []byte) error {
	parts := strings.Split(string(text), ":")
	p.tenant, p.id = parts[0], parts[1]
	return nil
}

func TestKeyTypeThatPanicsOnALoggedKeyDoesNotEndTheProcess(t *testing.T) {
	addr := redistest.Start(t).Addr()
	old := instance(t, addr, newDatabase().config())
	next := instance(t, addr, tiered.Config[pair, string]{Name: "rows", TTL: time.Minute,
		Load: func(context.Context, pair) (string, error) { return "v", nil }})
	hear(t, next.Group(), func() error { return old.Delete(t.Context(), "42") })
	_, err := next.ParseKey("42")
	wantErr(t, err, tiered.ErrInvalidKey)
}

type exitingCodec struct {
	tiered.JSON[string]
	exited *atomic.Bool
}

func (c exitingCodec) Unmarshal(data []byte) (string, error) {
	if !c.exited.Swap(true) {
		runtime.Goexit()
	}
	return c.JSON.Unmarshal(data)
}

func TestCodecThatEndsItsGoroutineStrandsNobody(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	expect(t, instance(t, addr, db.config()), "k", "v", tiered.TierSource)
	c := instance(t, addr, db.config(func(c *config) { c.Codec = exitingCodec{exited: new(atomic.Bool)} }))
	var first sync.WaitGroup
	first.Go(func() { lookup(t, c, "k") })
	first.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), patient)
	defer cancel()
	_, err := c.Get(ctx, "k")
	must(t, err)
}
