package backoff

import "github.com/tiercache/tiercache/internal/guard"

// Remember records the failure of a query that [Load] began for these items but cannot record itself, because the
// user's loader has not returned to it.
func Remember[K comparable, T any](t *Table[K], items []T, keyOf func(T) K, result Result) {
	if result.Outcome == guard.Failed {
		s := split[K, T]{table: t}
		s.add(items, keyOf, t.get)
		s.remember(len(items), result)
	}
}
