package tiered

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
	"github.com/tiercache/tiercache/internal/inuse"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// checkAfter is the lag from which entries in use are checked, and the least time between two checks of a key.
	checkAfter = 10 * time.Second
	// watchAfter is the lag from which hits are counted, so that the keys in use are known when the checks begin.
	watchAfter = checkAfter / 2
	// planEvery is how often the lag is looked at, and the checks are put in order again.
	planEvery = 500 * time.Millisecond
	// After a search of L1 for sources, the next waits for this many times as long as that took.
	searchPause = 20
)

// checks runs the checks of all of a group's caches, one at a time and the hottest first. A check loads an entry that
// is in use again, because a write of it may have gone unheard. checker.go has each cache's part, and the guard sets the pace.
type checks struct {
	started sync.Once

	mu       sync.Mutex // guards checkers
	checkers []cacheChecker

	// The rest belongs to the goroutine that runs the checks.
	sought   soughtSources
	searchAt time.Time
}

// cacheChecker is a checker without its types.
type cacheChecker interface {
	// plan returns the checks that are due, and adds the sources of the entries that cannot be checked.
	plan(*soughtSources) []plannedCheck
	// find counts the hits on those sources that are this cache's.
	find(*soughtSources)
}

// plannedCheck is one query.
type plannedCheck struct {
	hits uint64
	run  func()
}

// soughtSources are what derived values without a loader were built from. A value that has a loader needs none of this, since
// its check reads its sources, and so has them checked. The others know only their sources' tags, for which L1 has to be searched.
type soughtSources struct {
	caches []string
	hits   map[tags.Hash]uint64
}

func (s *soughtSources) add(caches []string, hashes []tags.Hash, hits uint64) {
	if s.hits == nil {
		s.hits = map[tags.Hash]uint64{}
	}
	for _, cache := range caches {
		if !slices.Contains(s.caches, cache) {
			s.caches = append(s.caches, cache)
		}
	}
	for _, hash := range hashes {
		if len(s.hits) < inuse.MaxKeys || s.hits[hash] > 0 {
			s.hits[hash] += hits
		}
	}
}

func (c *checks) add(checker cacheChecker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkers = append(c.checkers, checker)
}

func (c *checks) start(life *lifetime, pace *guard.Guard) {
	c.started.Do(func() { life.spawn(func() { c.keepChecking(life, pace) }) })
}

// keepChecking runs until the group is closed.
func (c *checks) keepChecking(life *lifetime, pace *guard.Guard) {
	for {
		next := time.Now().Add(planEvery)
		for _, check := range c.plan() {
			delay := pace.CheckDelay()
			if delay >= time.Until(next) || !wait.Sleep(life, delay) {
				break
			}
			check.run()
		}
		if !wait.Sleep(life, time.Until(next)) {
			return
		}
	}
}

func (c *checks) plan() (planned []plannedCheck) {
	c.mu.Lock()
	checkers := c.checkers
	c.mu.Unlock()
	for _, checker := range checkers {
		planned = append(planned, checker.plan(&c.sought)...)
	}
	if began := time.Now(); c.sought.caches != nil && !began.Before(c.searchAt) {
		for _, checker := range checkers {
			checker.find(&c.sought)
		}
		c.sought, c.searchAt = soughtSources{}, time.Now().Add(searchPause*time.Since(began))
	}
	slices.SortStableFunc(planned, func(a, b plannedCheck) int { return cmp.Compare(b.hits, a.hits) })
	return planned
}
