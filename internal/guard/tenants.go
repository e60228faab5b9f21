package guard

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

const (
	// maxIdleTenants is how many tenants are remembered beyond those with a load running or waiting.
	maxIdleTenants = 1024
	maxNameBytes   = 100
	// listedTenants is how many the statistics name.
	listedTenants = 5
	// A tenant's counts cover the present span of tallyTicks, and the one before.
	tallyTicks = 20
	// companyFor is how long a tenant counts as having company after another's last load.
	companyFor = time.Minute
)

// tenantID stands for a tenant's name, which may be long. It is 0 for no tenant.
type tenantID uint64

var tenantSeed = maphash.MakeSeed()

func idOf(name string) tenantID {
	if name == "" {
		return 0
	}
	return tenantID(max(maphash.String(tenantSeed, name), 1))
}

// tenant is those loads that take turns as one: a named tenant's, or else a cache's.
type tenant struct {
	line
	id            tenantID
	name, cache   string
	demand        int // during this tick
	refused       bool
	recent, older tally
}

type tally struct{ wanted, refused, failed int }

func (t *tenant) total() tally {
	return tally{t.recent.wanted + t.older.wanted, t.recent.refused + t.older.refused, t.recent.failed + t.older.failed}
}

func (t *tenant) idle() bool { return t.running == 0 && t.tickets.Len() == 0 }

// tenants is what a guard knows of them. gate.mu guards it.
type tenants struct {
	caches  []*tenant
	named   map[tenantID]*tenant
	sweepAt int // the size of named at which the quietest are forgotten
	ticks   int

	latest            *tenant // the last to want a load
	latestAt, otherAt time.Time
}

// of returns the tenant of a source's load.
func (all *tenants) of(s *Source, name string) *tenant {
	id := idOf(name)
	if id == 0 {
		return &s.own
	}
	t := all.named[id]
	if t == nil {
		if len(all.named) >= all.sweepAt {
			all.sweep()
		}
		t = &tenant{line: line{named: true}, id: id, name: strings.Clone(strings.ToValidUTF8(name[:min(len(name), maxNameBytes)], ""))}
		all.named[id] = t
	}
	return t
}

// sweep forgets the idle tenants but for the loud. At most half of maxIdleTenants can be above the threshold.
func (all *tenants) sweep() {
	wanted := 0
	for _, t := range all.named {
		wanted += t.total().wanted
	}
	if all.named == nil {
		all.named = map[tenantID]*tenant{}
	}
	maps.DeleteFunc(all.named, func(_ tenantID, t *tenant) bool { return t.idle() && t.total().wanted <= 2*wanted/maxIdleTenants })
	all.sweepAt = len(all.named) + maxIdleTenants/2
}

func (all *tenants) want(t *tenant, now time.Time) {
	if t.recent.wanted++; t != all.latest {
		all.latest, all.otherAt = t, all.latestAt
	}
	all.latestAt = now
}

// hasCompany reports whether another than the line's tenant has wanted a load of late.
func (all *tenants) hasCompany(l *line, now time.Time) bool {
	return all.latest != nil && l != &all.latest.line || now.Sub(all.otherAt) < companyFor
}

func (all *tenants) each(visit func(*tenant)) {
	for _, t := range all.caches {
		visit(t)
	}
	for _, t := range all.named {
		visit(t)
	}
}

// endTick returns the demand of a loud tenant, if there is one: it is named, has wanted
// more than all others together, and is the only one that lacked room.
func (all *tenants) endTick() (loudDemand int) {
	all.ticks++
	var demand, refused int
	var loud tenant
	all.each(func(t *tenant) {
		if demand += t.demand; t.demand > loud.demand {
			loud.id, loud.demand, loud.refused = t.id, t.demand, t.refused
		}
		if t.refused {
			refused++
		}
		if t.served, t.demand, t.refused = t.served/2, 0, false; all.ticks%tallyTicks == 0 {
			if t.older, t.recent = t.recent, (tally{}); t.idle() && t.older == (tally{}) {
				delete(all.named, t.id)
			}
		}
	})
	if loud.id == 0 || 2*loud.demand <= demand || refused > 1 || refused == 1 && !loud.refused {
		return 0
	}
	return loud.demand
}

// worst lists those with the most loads refused or failed. stopped has the ones whose breakers are open.
func (all *tenants) worst(stopped map[tenantID]bool) []degrade.TenantStats {
	worst := []degrade.TenantStats{}
	all.each(func(t *tenant) {
		if n := t.total(); n.refused+n.failed > 0 {
			worst = append(worst, degrade.TenantStats{
				Name: t.name, Cache: t.cache, Wanted: n.wanted, Refused: n.refused, Failed: n.failed, BreakerOpen: stopped[t.id],
			})
		}
	})
	slices.SortFunc(worst, func(a, b degrade.TenantStats) int {
		return cmp.Or(cmp.Compare(b.Refused+b.Failed, a.Refused+a.Failed), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Cache, b.Cache))
	})
	return slices.Clone(worst[:min(len(worst), listedTenants)])
}
