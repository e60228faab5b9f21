package tiered

import (
	"cmp"
	"slices"
)

const (
	// notableShare is the least share of failures that is reported, since callers that cancel always cause a few.
	notableShare = 0.01
	// These keep a report small, however many caches fail.
	maxFailingCaches, maxReportedErrorBytes = 3, 512
)

// FailingCache describes a cache for which one of these ratios has reached 1% over the last ten seconds.
type FailingCache struct {
	Name string `json:"name"`
	// ErrorRatio is the share of its reads that failed, and FallbackRatio the share that got the fallback.
	ErrorRatio    float64 `json:"error_ratio"`
	FallbackRatio float64 `json:"fallback_ratio"`
	// FailedLoadRatio is the share of its loads that failed, timed out or panicked, whether or not a caller noticed.
	FailedLoadRatio float64 `json:"failed_load_ratio"`
	// Paused is set while its breaker is not closed.
	Paused bool `json:"paused,omitempty"`
	// LastError is the first 512 bytes of [CacheStats.LastError]. It is empty if no load has failed
	// in that time and the cache is not paused, as when a level or a switch refuses its loads.
	LastError string `json:"last_error,omitempty"`
}

// failingCaches returns the caches that have fared worst since an earlier count, and how many more are failing.
func failingCaches(caches []CacheStats, then readCount) (worst []FailingCache, more int) {
	for _, c := range caches {
		recent := outcomesOf(c).minus(then.byCache[c.Name])
		one := FailingCache{
			Name: c.Name, ErrorRatio: ratio(recent.errors, recent.reads), FallbackRatio: ratio(recent.fallbacks, recent.reads),
			FailedLoadRatio: ratio(recent.failedLoads, recent.loads), Paused: c.Breaker != "closed",
		}
		if recent.failedLoads > 0 || one.Paused {
			one.LastError = cutTo(maxReportedErrorBytes, c.LastError)
		}
		if max(one.ErrorRatio, one.FallbackRatio, one.FailedLoadRatio) >= notableShare {
			worst = append(worst, one)
		}
	}
	slices.SortStableFunc(worst, func(a, b FailingCache) int {
		return cmp.Or(cmp.Compare(b.ErrorRatio, a.ErrorRatio), cmp.Compare(b.FailedLoadRatio, a.FailedLoadRatio), cmp.Compare(b.FallbackRatio, a.FallbackRatio))
	})
	if more = len(worst) - maxFailingCaches; more <= 0 {
		return worst, 0
	}
	// A database that fails gets other caches shed, and those must not push out every error that says why.
	if i := slices.IndexFunc(worst, func(c FailingCache) bool { return c.LastError != "" }); i >= maxFailingCaches {
		worst[maxFailingCaches-1] = worst[i]
	}
	return worst[:maxFailingCaches], more
}
