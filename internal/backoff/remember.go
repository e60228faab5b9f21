package backoff

import "github.com/tiercache/tiercache/internal/guard"

// Remember notes the result of a query that [Load] began for these items, and that will never return to it.
func Remember[K comparable, T any](t *Table[K], items []T, keyOf func(T) K, result Result) {
	if result.Outcome == guard.Failed {
		s := split[K, T]{table: t}
		s.add(items, keyOf, t.get)
		s.remember(len(items), result)
	}
}
