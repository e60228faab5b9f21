package tiered_test

import (
	"context"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

type userName string

func checkReusedKeyBuffer[K ~string](t *testing.T, c *tiered.Cache[K, string]) {
	t.Helper()
	buffer := make([]byte, 4)
	at := func(i int) K {
		copy(buffer, fmt.Sprintf("%04d", i))
		return K(unsafe.String(&buffer[0], len(buffer)))
	}
	const keys = 2000
	for i := range keys {
		switch key, ctx := at(i), t.Context(); i % 4 {
		case 0:
			lookup(t, c, key)
		case 1:
			c.LookupMany(ctx, []K{key})
		case 2:
			must(t, c.Set(ctx, key, fmt.Sprintf("row %04d", i)))
		case 3:
			_, err := c.Update(ctx, key, func(context.Context) (string, error) { return fmt.Sprintf("row %04d", i), nil })
			must(t, err)
		}
	}
	for i := range keys {
		expect(t, c, at(i), fmt.Sprintf("row %04d", i), tiered.TierL1)
	}
	key := at(7)
	equal(t, "allocations of a hit", testing.AllocsPerRun(100, func() { _, _ = c.Get(t.Context(), key) }), 0)
}

func TestKeyOverAReusedBufferKeepsItsRow(t *testing.T) {
	checkReusedKeyBuffer(t, alone(t, config{Name: "rows", TTL: time.Hour,
		Load: func(_ context.Context, key string) (string, error) { return "row " + key, nil }}))
	checkReusedKeyBuffer(t, alone(t, tiered.Config[userName, string]{Name: "rows", TTL: time.Hour,
		Load: func(_ context.Context, key userName) (string, error) { return "row " + string(key), nil }}))
}

// tenantAddr has the text of its address, which leaves the tenant out.
type tenantAddr struct {
	netip.Addr
	Tenant string
}

func TestKeyThatItsTextLeavesShortIsLoadedAsGiven(t *testing.T) {
	addr := redistest.Start(t).Addr()
	cfg := tiered.Config[tenantAddr, string]{Name: "hosts", TTL: time.Hour,
		Load: func(_ context.Context, key tenantAddr) (string, error) { return "of " + key.Tenant, nil }}
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	host := netip.MustParseAddr("192.0.2.1")
	ours, theirs, bare := tenantAddr{host, "us"}, tenantAddr{host, "them"}, tenantAddr{Addr: host}

	expect(t, a, bare, "of ", tiered.TierSource)
	must(t, a.Set(t.Context(), ours, "written for us"))
	_, err := a.Update(t.Context(), ours, func(context.Context) (string, error) { return "updated for us", nil })
	must(t, err)
	for _, c := range []*tiered.Cache[tenantAddr, string]{a, b, a} {
		expect(t, c, ours, "of us", tiered.TierSource)
		rows, err := c.GetMany(t.Context(), []tenantAddr{theirs, bare, ours})
		must(t, err)
		equal(t, "rows", [...]string{rows[theirs], rows[bare], rows[ours]}, [...]string{"of them", "of ", "of us"})
	}
	warning(t, b.Stats().Warnings, "lossy-key", "Cache hosts", "Equal")
	_, err = a.FormatKey(ours)
	wantErr(t, err, tiered.ErrInvalidKey)
}

func TestBatchWithAnUnaskedKeyHidesNoRow(t *testing.T) {
	db := newDatabase("sale10", "10%", "free", "100%")
	lower := func(c *config) {
		c.Load = func(ctx context.Context, key string) (string, error) { return db.load(ctx, strings.ToLower(key)) }
		c.LoadMany = func(ctx context.Context, keys []string) (map[string]string, error) {
			return db.loadMany(ctx, strings.Fields(strings.ToLower(strings.Join(keys, " "))))
		}
	}
	addr := redistest.Start(t).Addr()
	a, b := instance(t, addr, db.config(lower)), instance(t, addr, db.config(lower))
	rows, err := a.GetMany(t.Context(), []string{"SALE10", "free", "absent"})
	must(t, err)
	equal(t, "rows", fmt.Sprint(rows), "map[SALE10:10% free:100%]")
	expect(t, b, "SALE10", "10%", tiered.TierL2)
	warning(t, a.Stats().Warnings, "unasked-key", "Cache rows")

	plumbing.CacheOf(a).Preload(t.Context(), []string{"FREE"}, false)
	expect(t, b, "FREE", "100%", tiered.TierSource)
}

// pages are built on prices, in another group if apart is set.
func pagesOnPrices(t *testing.T, db *database, apart bool, changes ...func(*config)) (pages *cache) {
	t.Helper()
	prices := alone(t, db.config(changes...))
	g := prices.Group()
	if apart {
		g = newGroup(t, tiered.GroupConfig{})
	}
	return newCache(t, g, config{Name: "pages", TTL: time.Hour, StaleFor: time.Hour, Load: func(ctx context.Context, key string) (string, error) {
		price, err := prices.Get(ctx, key)
		return "page at " + price, err
	}})
}

func TestWhatIsBuiltOnAStandInIsAStandIn(t *testing.T) {
	for _, apart := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase("tea", "3")
			pages := pagesOnPrices(t, db, apart, staleForAnHour, func(c *config) {
				c.Fallback = func(context.Context, string, error) (string, error) { return "0", nil }
			})
			db.fail(errDatabase)
			expectStale(t, pages, "tea", "page at 0")
			warning(t, pages.Stats().Warnings, "built-on-stand-in", "Cache pages", "fallback of cache rows")
			db.fail(nil)
			expect(t, pages, "tea", "page at 3", tiered.TierSource)

			time.Sleep(2 * time.Minute)
			must(t, pages.Delete(t.Context(), "tea"))
			db.put("tea", "4")
			db.fail(errDatabase)
			expectStale(t, pages, "tea", "page at 3")
			wantErr(t, lookup(t, pages, "tea").Cause, errDatabase)
			db.fail(nil)
			expect(t, pages, "tea", "page at 4", tiered.TierSource)
		})
	}
}

func TestWhatIsBuiltOnAStandInDoesNotReachTheFleet(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("tea", "3")
	prices := alone(t, db.config(func(c *config) {
		c.Fallback = func(context.Context, string, error) (string, error) { return "0", nil }
	}))
	cfg := config{Name: "pages", TTL: time.Hour, LoadMany: func(ctx context.Context, keys []string) (map[string]string, error) {
		return prices.GetMany(ctx, keys)
	}}
	cfg.Load = prices.Get
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	db.fail(errDatabase)
	equal(t, "stale", a.LookupMany(t.Context(), []string{"tea"})[0].Stale, true)
	db.fail(nil)
	expect(t, b, "tea", "3", tiered.TierSource)
}

func TestWriteThatIsBuiltOnAStandInOnlyInvalidates(t *testing.T) {
	db := newDatabase("tea", "3")
	prices := alone(t, db.config(func(c *config) {
		c.Fallback = func(context.Context, string, error) (string, error) { return "0", nil }
	}))
	pages := alone(t, config{Name: "pages", TTL: time.Hour, Load: prices.Get})
	render := func(ctx context.Context) (string, error) { return prices.Get(ctx, "tea") }
	primer := alone(t, config{Name: "primer", TTL: time.Hour, Load: func(ctx context.Context, key string) (string, error) {
		page, _ := render(ctx)
		return page, pages.Set(ctx, key, page)
	}})
	db.fail(errDatabase)
	page, err := pages.Update(t.Context(), "tea", render)
	must(t, err)
	equal(t, "what Update returns", page, "0")
	wantPresent(t, pages, "tea", "")
	expectStale(t, primer, "tea", "0")
	wantPresent(t, pages, "tea", "")

	db.fail(nil)
	_, err = pages.Update(t.Context(), "tea", render)
	must(t, err)
	wantPresent(t, pages, "tea", "3")
}

// family loads each row with its ancestors.
func family(t *testing.T, parents map[string]string) *cache {
	t.Helper()
	var c *cache
	load := func(ctx context.Context, key string) (string, error) {
		time.Sleep(time.Millisecond) // so that readers who start together meet
		if parents[key] == "" {
			return key, nil
		}
		rows, err := c.GetMany(ctx, []string{parents[key]})
		return key + " of " + rows[parents[key]], err
	}
	c = alone(t, config{Name: "rows", TTL: time.Hour, Load: load, LoadMany: func(ctx context.Context, keys []string) (rows map[string]string, err error) {
		rows = map[string]string{}
		for _, key := range keys {
			if rows[key], err = load(ctx, key); err != nil {
				return nil, err
			}
		}
		return rows, nil
	}})
	return c
}

func TestLoadersThatNeedEachOtherFailAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, start := family(t, map[string]string{"a": "b", "b": "a", "self": "self", "child": "a"}), time.Now()
		wantMention(t, lookup(t, c, "a").Err, `rows "a" needs rows "b" needs rows "a"`)
		wantErr(t, lookup(t, c, "self").Err, tiered.ErrCycle)
		_, err := c.Get(tiered.NoStore(t.Context()), "child")
		wantErr(t, err, tiered.ErrCycle)
		_, err = c.GetMany(t.Context(), []string{"a", "b"})
		wantErr(t, err, tiered.ErrCycle)

		first, second := inBackground(t.Context(), c, "a"), inBackground(t.Context(), c, "b")
		wantErr(t, (<-first).Err, tiered.ErrCycle)
		wantErr(t, (<-second).Err, tiered.ErrCycle)
		if took := time.Since(start); took > 100*time.Millisecond {
			t.Fatalf("the reads took %v", took)
		}
		equal(t, "breaker", c.Stats().Breaker, "closed")
	})
}

func TestBatchMayReadARowOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rows, err := family(t, map[string]string{"a": "b", "b": "c"}).GetMany(t.Context(), []string{"a", "b", "c"})
		must(t, err)
		equal(t, "rows", fmt.Sprint(rows), "map[a:a of b of c b:b of c c:c]")
	})
}
