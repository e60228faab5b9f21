package backoff

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/guard"
)

const (
	// maxTrials is how many keys of a failed batch are tried alone before the
	// database is taken to be down. One of them may be the bad row.
	maxTrials = 2
	// Once the database has answered, halves of a batch may fail trialAfter times
	// in a row before keys are tried alone again, and anything giveUpAfter times.
	trialAfter, giveUpAfter = 4, 8
)

// Result is how one call of a loader ended.
type Result struct {
	// Err is nil if the items have their answers.
	Err error
	// Outcome is Inconclusive if Err says nothing of the keys, as when the guard refused the call.
	Outcome guard.Outcome
	// History is what [guard.Permit.Record] returned.
	History guard.KeyHistory
}

// Limits bounds the calls that [Load] makes after its first.
type Limits struct {
	// Within is the time after which it begins no more.
	Within time.Duration
	// Retried says that the caller tries again by itself, so the split of a failed batch can wait until then.
	Retried bool
}

// Screen passes each paused item to fail, with its last error. It returns the
// others, in the same array, and the history with which to ask the guard for them.
func Screen[K comparable, T any](t *Table[K], items []T, keyOf func(T) K, fail func([]T, error)) (rest []T, past guard.KeyHistory) {
	if !t.occupied.Load() {
		return items, past
	}
	kept, now := 0, time.Now()
	for i, item := range items {
		e := cmp.Or(t.get(keyOf(item)), &unknown)
		if e.paused(now) {
			fail(items[i:i+1], e.err)
			continue
		}
		if kept == 0 || e.history.Compare(past) < 0 {
			past = e.history
		}
		items[kept], items[i] = item, items[kept]
		kept++
	}
	return items[:kept], past
}

// Load gets each item answered by query or passed to fail. Items that have never
// failed take one query. After a failure it makes more only while the database answers some.
func Load[K comparable, T any](t *Table[K], items []T, keyOf func(T) K, limits Limits,
	query func([]T, guard.KeyHistory) Result, fail func([]T, error),
) {
	s := split[K, T]{table: t}
	known := t.occupied.Load() && slices.ContainsFunc(items, func(item T) bool { return t.get(keyOf(item)) != nil })
	began := time.Now()
	if known {
		s.add(items, keyOf, t.get)
	} else {
		result := query(items, guard.KeyHistory{})
		if result.Err == nil {
			return
		}
		s.add(items, keyOf, func(K) *entry { return nil })
		s.settle(len(items), result, fail)
	}
	for len(s.pending) > 0 {
		if s.err != nil && (s.hopeless(limits) || time.Since(began) >= limits.Within) {
			fail(s.items(len(s.pending)), s.err)
			return
		}
		size, past := s.next()
		s.settle(size, query(s.items(size), past), fail)
	}
}

// unknown stands for a key without an entry.
var unknown entry

// split is the state of one [Load] that has met a failure, now or earlier.
type split[K comparable, T any] struct {
	table    *Table[K]
	pending  []candidate[K, T]
	answered bool  // the database has answered one of the queries
	failures int   // since then
	err      error // of the last failure
}

type candidate[K, T any] struct {
	item T
	key  K
	*entry
	alone bool // it has failed alone during this Load
}

// limit is the size of the largest batch in which the key may be loaded.
func (c candidate[K, T]) limit() int {
	if c.alone || c.history.BadRow() {
		return 1
	}
	return cmp.Or(c.batchLimit, math.MaxInt)
}

func (s *split[K, T]) add(items []T, keyOf func(T) K, entryOf func(K) *entry) {
	s.pending = make([]candidate[K, T], len(items))
	for i, item := range items {
		s.pending[i] = candidate[K, T]{item: item, key: keyOf(item), entry: cmp.Or(entryOf(keyOf(item)), &unknown)}
	}
}

func (s *split[K, T]) items(size int) []T {
	items := make([]T, size)
	for i := range items {
		items[i] = s.pending[i].item
	}
	return items
}

func (s *split[K, T]) hopeless(limits Limits) bool {
	if s.answered {
		return s.failures >= giveUpAfter
	}
	return limits.Retried || s.failures > maxTrials
}

// next puts the keys likeliest to load first, and returns how many of them to query.
func (s *split[K, T]) next() (size int, past guard.KeyHistory) {
	slices.SortStableFunc(s.pending, func(a, b candidate[K, T]) int {
		return cmp.Or(a.history.Compare(b.history), cmp.Compare(b.limit(), a.limit()))
	})
	first, inDoubt := s.pending[0], !s.answered || s.failures >= trialAfter
	limit := first.limit()
	for size = 1; size < len(s.pending); size++ {
		c := s.pending[size]
		if limit = min(limit, c.limit()); size >= limit || inDoubt && c.entry != &unknown {
			break
		}
	}
	switch {
	case size == 1 && first.history != (guard.KeyHistory{}):
		past = first.history
	case s.answered:
		// The guard has counted the batch's failure, and a part that repeats it holds a bad row.
		past = s.pending[size-1].batchHistory
	}
	return size, past
}

// settle takes in the result of a query for the first size keys.
func (s *split[K, T]) settle(size int, result Result, fail func([]T, error)) {
	switch result.Outcome {
	case guard.Succeeded:
		s.answered, s.failures = true, 0
		for _, c := range s.pending[:size] {
			if c.entry != &unknown {
				s.table.forget(c.key)
			}
		}
	case guard.Failed:
		s.failures++
		s.err = result.Err
		s.remember(size, result)
		if size > 1 {
			return
		}
		// A key that failed before any other was answered gets a second try, which shows whose fault that was.
		if c := &s.pending[0]; !s.answered && !c.alone && !c.history.BadRow() && len(s.pending) > 1 {
			c.alone = true
			return
		}
	default:
		size = len(s.pending)
		if !s.answered {
			result.Err = cmp.Or(s.err, result.Err) // the failure says more than the refusal that it caused
		}
	}
	if result.Err != nil {
		fail(s.items(size), result.Err)
	}
	s.pending = s.pending[size:]
}

func (s *split[K, T]) remember(size int, result Result) {
	for i := range size {
		c := &s.pending[i]
		old := c.entry
		if size == 1 {
			c.entry = old.failedAlone(result.History, result.Err)
		} else {
			c.entry = old.failedInBatch(result.History, size)
		}
		if old == &unknown {
			old = nil
		}
		s.table.replace(c.key, old, c.entry)
	}
}
