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
	// Once the database has answered a query, trialAfter failures in a row suggest that it has gone down since, and
	// keys are tried alone again. After giveUpAfter in a row, the remaining keys fail without a query.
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
	// Within is how long after its start Load may still follow a failure with another query.
	Within time.Duration
	// Retried says that the caller will load the keys again later. Load then gives up at the first failure, unless the
	// database has answered one of its queries.
	Retried bool
}

// Screen passes each paused item to fail, with its last error, and returns the others in the same array. It also
// returns the history of the one that is likeliest to load, by which the guard decides whether to admit the batch.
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

// Load sees to it that each item is either answered by query or passed to fail. Items that have never failed share one
// query. If a query fails, Load tries a few keys alone to see whether the database is up, and if so it halves the batch
// until it has found the keys that fail.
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
		s.recordResult(len(items), result, fail)
	}
	for len(s.pending) > 0 {
		if s.err != nil && (s.shouldGiveUp(limits) || time.Since(began) >= limits.Within) {
			fail(s.items(len(s.pending)), s.err)
			return
		}
		size, past := s.next()
		s.recordResult(size, query(s.items(size), past), fail)
	}
}

// unknown stands for a key without an entry.
var unknown entry

// split is the state of a [Load] whose first query failed, or some of whose keys have failed before.
type split[K comparable, T any] struct {
	table    *Table[K]
	pending  []candidate[K, T]
	answered bool  // the database has answered one of the queries
	failures int   // of queries since the last that was answered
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

func (s *split[K, T]) shouldGiveUp(limits Limits) bool {
	if s.answered {
		return s.failures >= giveUpAfter
	}
	return limits.Retried || s.failures > maxTrials
}

// next sorts the pending keys so that those likeliest to load come first. It returns how many of them to query
// together, and the history to give the guard for that query. While the database may be down, a key that has failed
// before is never added to another's query.
func (s *split[K, T]) next() (size int, past guard.KeyHistory) {
	slices.SortStableFunc(s.pending, func(a, b candidate[K, T]) int {
		return cmp.Or(a.history.Compare(b.history), cmp.Compare(b.limit(), a.limit()))
	})
	first, mayBeDown := s.pending[0], !s.answered || s.failures >= trialAfter
	limit := first.limit()
	for size = 1; size < len(s.pending); size++ {
		c := s.pending[size]
		if limit = min(limit, c.limit()); size >= limit || mayBeDown && c.entry != &unknown {
			break
		}
	}
	switch {
	case size == 1 && first.history != (guard.KeyHistory{}):
		past = first.history
	case s.answered:
		// The guard has already counted the failure of the whole batch. With the batch's history, it takes a second
		// failure for a bad row and does not count it against the database.
		past = s.pending[size-1].batchHistory
	}
	return size, past
}

// recordResult records the result of a query for the first size pending keys, and removes those that are finished. The
// keys of a failed batch stay pending, to be tried in smaller ones. An inconclusive result ends all pending keys.
func (s *split[K, T]) recordResult(size int, result Result, fail func([]T, error)) {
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
		// No query has been answered yet, so the fault may be the key's or the database's. The key stays pending, and a
		// second try after the other keys shows which.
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
