package guard

import (
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// maxTenantBreakers is how many tenants' failures a cache keeps track of.
const maxTenantBreakers = 1024

var errTenantStopped = fmt.Errorf("%w for this key's tenant", degrade.ErrBreakerOpen)

// tenantBreaker is the breaker of one tenant whose loads from one cache have failed.
type tenantBreaker struct {
	breaker
	openedBy uint64 // the number, in the group's timeline, of the failure that opened it
	// alone is set while it is open and another tenant's load has succeeded since it opened. The fault is then this tenant's own.
	alone bool
	// countedAt is the cache's count of loads when a failure of this tenant last counted against the cache's breaker.
	countedAt int
	// probed is set if it has failed as the probe of the cache's breaker.
	probed bool
	// failing is set if its last load failed.
	failing bool
}

// tenantBreakers has a breaker for each tenant with recent failures. Source.mu guards it.
type tenantBreakers struct {
	occupied atomic.Bool // may be read without the lock
	byID     map[tenantID]*tenantBreaker
	unproven bool // some may be open and not alone
	// lone is the number of a failure that repeats the one before, of the only tenant that has any. It is 0 once that is judged.
	lone uint64
}

func (all *tenantBreakers) add(id tenantID, cfg degrade.Config) *tenantBreaker {
	if all.byID == nil {
		all.byID = map[tenantID]*tenantBreaker{}
	}
	if len(all.byID) >= maxTenantBreakers {
		all.evict()
	}
	b := new(tenantBreaker)
	b.init(cfg)
	all.byID[id] = b
	all.occupied.Store(true)
	return b
}

// evict removes one breaker, and a closed one if it soon finds that.
func (all *tenantBreakers) evict() {
	seen := 0
	for id, b := range all.byID {
		if seen++; b.closed() || seen == 16 {
			delete(all.byID, id)
			return
		}
	}
}

// opened notes that a tenant's breaker has just opened.
func (all *tenantBreakers) opened(b *tenantBreaker, failure uint64) {
	b.openedBy, b.alone, all.unproven = failure, false, true
}

// singleOut takes the success of a load that began after so many failures.
// It reports whether that shows some other tenant to be alone with its failures.
func (all *tenantBreakers) singleOut(failuresBefore uint64) (found bool) {
	if found = all.lone != 0 && all.lone <= failuresBefore; found {
		all.lone = 0
	}
	if !all.unproven {
		return found
	}
	all.unproven = false
	for _, b := range all.byID {
		if !b.closed() && !b.alone {
			b.alone = b.openedBy <= failuresBefore
			found, all.unproven = found || b.alone, all.unproven || !b.alone
		}
	}
	return found
}

// sweep removes the breakers whose failures are past, or that no load has asked for long.
func (all *tenantBreakers) sweep() {
	maps.DeleteFunc(all.byID, func(_ tenantID, b *tenantBreaker) bool {
		return b.closed() && b.remembered == 0 || time.Since(b.askedAt) > b.delay+idleAfter
	})
	all.occupied.Store(len(all.byID) > 0)
}

// admits reports whether the tenant's load may go on to the cache's breaker. A tenant that has failed as
// that one's probe lets others have the next, or a broken tenant could keep it open for all.
func (b *tenantBreaker) admits(a attempt, cache *breaker) bool {
	b.askedAt = time.Now()
	return b.breaker.admits(a) && (cache.closed() || !b.probed || time.Since(cache.probedAt) >= 2*cache.delay)
}
