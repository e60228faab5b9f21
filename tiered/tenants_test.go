package tiered_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

// market is a group without Redis in a synctest bubble. Its keys are a tenant's name, a slash and a number.
type market struct {
	*testing.T
	*tiered.Group
	readers sync.WaitGroup
	keys    atomic.Int64
}

func inMarket(t *testing.T, guard degrade.Config, scenario func(*testing.T, *market)) {
	synctest.Test(t, func(t *testing.T) {
		m := &market{T: t, Group: newGroup(t, tiered.GroupConfig{Degrade: guard})}
		t.Cleanup(m.readers.Wait)
		scenario(t, m)
	})
}

func tenantOf(key string) string { tenant, _, _ := strings.Cut(key, "/"); return tenant }

// stall adds a cache whose queries do what query says for the key's tenant.
func (m *market) stall(cfg config, query func(ctx context.Context, tenant string) error) *cache {
	cfg.TTL = time.Hour
	cfg.Load = func(ctx context.Context, key string) (string, error) { return key, query(ctx, tenantOf(key)) }
	return newCache(m.T, m.Group, cfg)
}

func taking(d time.Duration) func(context.Context, string) error {
	return func(context.Context, string) error { time.Sleep(d); return nil }
}

type score struct{ asked, answered atomic.Int64 }

func (s *score) share() float64 { return float64(s.answered.Load()) / float64(s.asked.Load()) }

// read reads new keys of a tenant at a steady rate for so long. A # in its name becomes a new number each time.
func (m *market) read(c *cache, tenant string, perSecond int, lasts time.Duration) *score {
	s := new(score)
	m.readers.Go(func() {
		for start := time.Now(); time.Since(start) < lasts; time.Sleep(time.Second / time.Duration(perSecond)) {
			m.readOne(c, tenant, 500*time.Millisecond, s)
		}
	})
	return s
}

func (m *market) readOne(c *cache, tenant string, patience time.Duration, s *score) {
	n := strconv.FormatInt(m.keys.Add(1), 10)
	s.asked.Add(1)
	m.readers.Go(func() {
		ctx, cancel := context.WithTimeout(m.Context(), patience)
		defer cancel()
		if _, err := c.Get(ctx, strings.ReplaceAll(tenant, "#", n)+"/"+n); err == nil {
			s.answered.Add(1)
		}
	})
}

func (m *market) wantShare(who string, s *score, least float64) {
	m.Helper()
	if m.readers.Wait(); s.share() < least {
		m.Errorf("%.1f%% of %s reads were answered, want %.0f%%; guard: %+v", 100*s.share(), who, 100*least, m.Stats().Guard)
	}
}

func TestLoudTenantCostsAQuietOneNothing(t *testing.T) {
	for name, c := range map[string]struct {
		guard    degrade.Config
		optional bool
	}{
		"rate":           {guard: degrade.Config{Rate: 100}},
		"rate, optional": {guard: degrade.Config{Rate: 100}, optional: true},
		"slots":          {guard: degrade.Config{MaxConcurrent: 2}},
		"full queue":     {guard: degrade.Config{MaxConcurrent: 2, MaxWaiting: 4}},
	} {
		t.Run(name, func(t *testing.T) {
			inMarket(t, c.guard, func(t *testing.T, m *market) {
				rows := m.stall(config{Name: "rows", Tenant: tenantOf, Optional: c.optional}, taking(20*time.Millisecond))
				loud, quiet := m.read(rows, "loud", 400, 8*time.Second), m.read(rows, "quiet", 20, 8*time.Second)
				m.wantShare("the quiet tenant's", quiet, 1)
				m.wantShare("the loud tenant's", loud, 0.19) // the 80 a second that are left
				guard := m.Stats().Guard
				if len(guard.Tenants) != 1 || guard.Tenants[0].Name != "loud" || guard.Tenants[0].Refused < 1000 || len(guard.History) > 0 {
					t.Errorf("want the loud tenant named, and no change of level; got %+v", guard)
				}
			})
		})
	}
}

func TestTenantWhoseLoadsFailIsStoppedAlone(t *testing.T) {
	for name, c := range map[string]struct {
		fault func(context.Context) error
		quiet int
	}{
		"errors":               {func(context.Context) error { time.Sleep(time.Millisecond); return errDatabase }, 20},
		"errors, a rare other": {func(context.Context) error { return errDatabase }, 1},
		"timeouts":             {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, 20},
	} {
		t.Run(name, func(t *testing.T) {
			inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
				var mended atomic.Bool
				var failures atomic.Int64
				rows := m.stall(config{Name: "rows", Tenant: tenantOf, Optional: true}, func(ctx context.Context, tenant string) error {
					if tenant != "broken" || mended.Load() {
						return nil
					}
					failures.Add(1)
					return c.fault(ctx)
				})
				quiet := m.read(rows, "quiet", c.quiet, 30*time.Second)
				m.read(rows, "broken", 200, 30*time.Second)
				m.wantShare("the quiet tenant's", quiet, 1)
				guard := m.Stats().Guard
				if guard.TenantBreakers != 1 || guard.Tenants[0].Name != "broken" || !guard.Tenants[0].BreakerOpen || guard.Level != degrade.Normal {
					t.Errorf("want the broken tenant named, at the normal level; got %+v", guard)
				}
				if failures.Load() > 150 {
					t.Errorf("the broken tenant made %d queries in 30 s", failures.Load())
				}
				mended.Store(true)
				time.Sleep(7 * time.Second)
				m.wantShare("the mended tenant's", m.read(rows, "broken", 20, time.Second), 1)
			})
		})
	}
}

func TestDeadDatabaseIsSparedWhateverTheNumberOfTenants(t *testing.T) {
	for _, tenants := range [][]string{{"only"}, {"a", "b", "c"}, {"#"}} {
		inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
			var queries atomic.Int64
			var down atomic.Bool
			rows := m.stall(config{Name: "rows", Tenant: tenantOf}, func(context.Context, string) error {
				if !down.Load() {
					return nil
				}
				queries.Add(1)
				return errDatabase
			})
			for _, tenant := range tenants {
				m.read(rows, tenant, 200, 40*time.Second)
			}
			time.Sleep(time.Second)
			down.Store(true)
			time.Sleep(10 * time.Second)
			if n := queries.Load(); n > int64(21*len(tenants)) || m.Level() != degrade.Error {
				t.Errorf("tenants %v: %d queries in 10 s, at the level %v", tenants, n, m.Level())
			}
			down.Store(false)
			time.Sleep(2 * time.Second)
			m.wantShare("later", m.read(rows, tenants[0], 20, time.Second), 1)
			if m.Level() != degrade.Normal {
				t.Errorf("tenants %v: the level stays at %v", tenants, m.Level())
			}
		})
	}
}

func TestBrokenTenantDoesNotKeepTheCachesBreakerOpen(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		var down atomic.Bool
		down.Store(true)
		rows := m.stall(config{Name: "rows", Tenant: tenantOf}, func(_ context.Context, tenant string) error {
			if down.Load() || tenant == "broken" {
				return errDatabase
			}
			return nil
		})
		m.read(rows, "#", 100, time.Second)
		time.Sleep(time.Second)
		m.read(rows, "broken", 1000, 8*time.Second)
		m.read(rows, "quiet", 7, 8*time.Second)
		down.Store(false)
		time.Sleep(3 * time.Second)
		m.wantShare("the quiet tenant's", m.read(rows, "quiet", 7, 3*time.Second), 1)
	})
}

func TestFloodInOneCacheDoesNotStarveAnother(t *testing.T) {
	hang := func(ctx context.Context, _ string) error { <-ctx.Done(); return ctx.Err() }
	for name, c := range map[string]struct {
		guard degrade.Config
		flood func(context.Context, string) error
	}{
		"rate":         {degrade.Config{Rate: 100}, taking(time.Millisecond)},
		"slow queries": {degrade.Config{}, taking(400 * time.Millisecond)},
		"hung queries": {degrade.Config{}, hang},
	} {
		t.Run(name, func(t *testing.T) {
			inMarket(t, c.guard, func(t *testing.T, m *market) {
				quiet := m.read(m.stall(config{Name: "quiet"}, taking(2*time.Millisecond)), "", 20, 8*time.Second)
				m.read(m.stall(config{Name: "flooded"}, c.flood), "", 400, 8*time.Second)
				m.wantShare("the quiet cache's", quiet, 1)
				if worst := m.Stats().Guard.Tenants; len(worst) != 1 || worst[0].Cache != "flooded" {
					t.Errorf("want the flooded cache named; got %+v", worst)
				}
			})
		})
	}
}

func TestCrowdOfSmallTenantsIsAnsweredInTimeAndStarvesNoLargerOne(t *testing.T) {
	inMarket(t, degrade.Config{MaxConcurrent: 4}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows", Tenant: tenantOf}, taking(20*time.Millisecond))
		crowd, larger := m.read(rows, "#", 400, 10*time.Second), m.read(rows, "larger", 100, 10*time.Second)
		m.wantShare("the crowd's", crowd, 0.45)
		m.wantShare("the larger tenant's", larger, 0.01)
	})
}

func TestCrowdOfTenantsDoesNotStarveACacheThatHasNone(t *testing.T) {
	inMarket(t, degrade.Config{Rate: 200}, func(t *testing.T, m *market) {
		crowd := m.read(m.stall(config{Name: "flooded", Tenant: tenantOf}, taking(5*time.Millisecond)), "#", 800, 5*time.Second)
		m.wantShare("the quiet cache's", m.read(m.stall(config{Name: "quiet"}, taking(5*time.Millisecond)), "", 40, 5*time.Second), 1)
		m.wantShare("the crowd's", crowd, 0.19)
	})
}

func TestTenantThatFailsNowAndThenRaisesNoLevel(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows", Tenant: tenantOf}, func(_ context.Context, tenant string) error {
			if tenant == "broken" {
				return errDatabase
			}
			return nil
		})
		m.read(rows, "broken", 4, 10*time.Second)
		m.wantShare("the quiet tenant's", m.read(rows, "quiet", 46, 10*time.Second), 1)
		if history := m.Stats().Guard.History; len(history) > 0 {
			t.Errorf("the level has changed: %+v", history)
		}
		wantMention(t, lookup(t, rows, "broken/new").Err, "breaker is open for this key's tenant")
	})
}

func TestTenantsBreakersAreBounded(t *testing.T) {
	inMarket(t, degrade.Config{BreakerFailures: 2}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows", Tenant: tenantOf}, func(_ context.Context, tenant string) error {
			if tenant == "well" {
				return nil
			}
			return errDatabase
		})
		for n := range 1500 {
			for i, tenant := range []string{strconv.Itoa(n), strconv.Itoa(n), "well", "well", "well", "well"} {
				lookup(t, rows, tenant+"/"+strconv.Itoa(6*n+i))
			}
		}
		equal(t, "open breakers", m.Stats().Guard.TenantBreakers, 1024)
	})
}

func TestTenantsTakeBoundedMemoryAndTheLoudOneIsStillNamed(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		long := strings.Repeat("é", 500)
		rows := m.stall(config{Name: "rows", MaxEntries: 100, Tenant: func(key string) string { return tenantOf(key) + long }},
			func(_ context.Context, tenant string) error {
				if tenant == "loud" {
					return errDatabase
				}
				return nil
			})
		heap := func() uint64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return stats.HeapAlloc
		}
		before := heap()
		for n := range 30_000 {
			tenant := strconv.Itoa(n)
			if n%100 == 0 {
				tenant = "loud"
			}
			_, _ = rows.Get(m.Context(), tenant+"/"+strconv.Itoa(n))
		}
		if grown := int64(heap() - before); grown > 3<<20 {
			t.Errorf("the heap has grown by %d bytes", grown)
		}
		if worst := m.Stats().Guard.Tenants; len(worst) != 1 || worst[0].Name != "loud"+long[:96] || worst[0].Wanted != 300 {
			t.Errorf("want the loud tenant with its 300 loads; got %+v", worst)
		}
	})
}

func TestQuietTenantsStaleValueIsRenewedDuringAFlood(t *testing.T) {
	inMarket(t, degrade.Config{MaxConcurrent: 2}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows", Tenant: tenantOf, StaleFor: time.Hour, Revalidate: true}, taking(20*time.Millisecond))
		must(t, rows.Set(m.Context(), "quiet/1", "old"))
		time.Sleep(time.Hour)
		m.read(rows, "loud", 400, 2*time.Second)
		time.Sleep(time.Second)
		first := lookup(t, rows, "quiet/1")
		time.Sleep(100 * time.Millisecond)
		if second := lookup(t, rows, "quiet/1"); !first.Stale || second.Stale {
			t.Errorf("got %+v and then %+v, want a stale value and then a fresh one", first, second)
		}
	})
}

func TestTenantFunctionThatPanicsFailsTheRead(t *testing.T) {
	inMarket(t, degrade.Config{}, func(t *testing.T, m *market) {
		rows := m.stall(config{Name: "rows", Tenant: func(string) string { panic("no tenant") }}, taking(0))
		if _, err := rows.Get(m.Context(), "a"); err == nil || !strings.Contains(err.Error(), "Tenant function of rows: panic: no tenant") {
			t.Errorf("got %v", err)
		}
	})
}
