package pgfeed

import (
	"context"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/tiered"
)

// Rule maps a changed row to what must be invalidated. Its function gets the new
// row of an insert, the old row of a delete, and both of an update, one after the
// other. It runs on one goroutine, may see a row again after a fault, and must not block.
//
// If the function panics or misreads a column, the rule's caches are cleared instead.
type Rule struct {
	caches     []tiered.Handle
	newPending func() pending
}

// pending collects the keys or tags that a rule has returned, until Redis has confirmed their invalidation.
type pending interface {
	add(Row)
	len() int
	reset()
	send(context.Context) error
}

// Keys deletes the keys that a row maps to. That also adds them to the cache's Bloom filter.
func Keys[K comparable, V any](cache *tiered.Cache[K, V], keysOf func(Row) []K) Rule {
	if cache == nil || keysOf == nil {
		return Rule{}
	}
	// Each key is replaced by the one that its text parses to, which is the key that the cache stores. Keys that the
	// cache would refuse are left out.
	stored := func(key K) (K, bool) {
		text, _ := cache.FormatKey(key)
		key, err := cache.ParseKey(text)
		if err == nil {
			_, err = plumbing.CacheOf(cache).NormalKey(text)
		}
		return key, err == nil
	}
	return newRule([]tiered.Handle{cache.Handle()}, keysOf, stored, cache.Delete)
}

// Tags invalidates the tags that a row maps to, in all of the group's caches. Name every cache whose
// [tiered.Config.Tags] gives such tags: those are cleared when the rows are unknown, as after TRUNCATE.
func Tags(tagsOf func(Row) []string, caches ...tiered.Handle) Rule {
	if tagsOf == nil || len(caches) == 0 || slices.Contains(caches, tiered.Handle{}) {
		return Rule{}
	}
	stored := func(tag string) (string, bool) { return tag, tag != "" && len(tag) <= tiered.MaxTagBytes }
	return newRule(slices.Clone(caches), tagsOf, stored, caches[0].Group().Invalidate)
}

func newRule[T comparable](caches []tiered.Handle, of func(Row) []T, stored func(T) (T, bool), invalidate func(context.Context, ...T) error) Rule {
	return Rule{caches: caches, newPending: func() pending {
		return &pendingSet[T]{items: map[T]struct{}{}, of: of, stored: stored, invalidate: invalidate}
	}}
}

// pendingSet holds keys or tags.
type pendingSet[T comparable] struct {
	items      map[T]struct{}
	of         func(Row) []T
	stored     func(T) (T, bool) // the form in which it is cached, if it can be
	invalidate func(context.Context, ...T) error
}

func (p *pendingSet[T]) add(row Row) {
	items := p.of(row)
	if row.err != nil { // they were made from zero values
		return
	}
	for _, item := range items {
		// An invalid key or tag cannot be cached. Sending it would fail the batch with an error that hides whether
		// Redis has confirmed the rest.
		if item, ok := p.stored(item); ok {
			p.items[item] = struct{}{}
		}
	}
}

func (p *pendingSet[T]) len() int { return len(p.items) }

func (p *pendingSet[T]) reset() { clear(p.items) }

func (p *pendingSet[T]) send(ctx context.Context) error {
	return p.invalidate(ctx, slices.Collect(maps.Keys(p.items))...)
}
