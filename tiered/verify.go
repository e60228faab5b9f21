package tiered

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

// The limits that [Verdict] states.
const verifyTries, maxListedReads, maxListedWrites, maxJSONBytes = 3, 100, 20, 4 << 10

var errUnaskedRows = errors.New("LoadMany has returned rows under other keys than the one asked for")

func (c *Cache[K, V]) verify(ctx context.Context, text string) (v Verdict, err error) {
	key, err := c.keyToInspect(text)
	if err != nil {
		return v, err
	}
	held := c.copiesOf(ctx, key)
	var source *entry.Entry[V]
	// A write during the load would make a copy that was right look wrong. So a difference
	// counts only if the tiers hold the same entries after the load as before it.
	for try := 1; ; try++ {
		v, source = c.compare(ctx, key, held)
		if v.Finding != FoundDifferent && v.Finding != FoundStale {
			break
		}
		after := c.copiesOf(ctx, key)
		if after.l1 == held.l1 && after.stored.Loaded.Equal(held.stored.Loaded) {
			break
		} else if try == verifyTries {
			v.Finding = FoundChanging
			break
		}
		held = after
	}
	c.searchLog(ctx, &v, key.Text, held.l1, held.l2, source)
	return v, ctx.Err()
}

// compare loads the key, and returns the verdict on the given copies and the loaded entry, if there is one.
func (c *Cache[K, V]) compare(ctx context.Context, key entry.Key[K], held copies[V]) (v Verdict, source *entry.Entry[V]) {
	v.L2Err, v.Filtered = held.l2Err, c.local.StaleEntry(key.Key) == nil && c.filter.RulesOut(key.Text)
	trail := &readTrail{sources: &c.group.sources}
	if source, v.SourceErr = c.loadUncached(ctx, key, trail); source != nil {
		v.Source = new(c.describeRow(key.Key, source))
	}
	v.Reads, v.MoreReads = trail.list()
	v.L1, v.L2 = c.verifyCopy(key.Key, held.l1, TierL1, source), c.verifyCopy(key.Key, held.l2, TierL2, source)
	if v.L2 != nil {
		v.L2.EncodedBytes = len(held.stored.Value)
	}
	v.Finding = v.finding()
	return v, source
}

// loadUncached asks the loader as under [NoStore]. The caches that the loader reads then ask theirs, and nothing is stored.
func (c *Cache[K, V]) loadUncached(ctx context.Context, key entry.Key[K], trail *readTrail) (*entry.Entry[V], error) {
	switch {
	case c.cfg.ValidKey != nil && !c.cfg.ValidKey(key.Key): // the loader may rely on never getting such a key
		return new(entry.Entry[V]), nil
	case !c.loader.database.hasLoader():
		return nil, ErrNoLoader
	}
	openScope()
	defer closeScope()
	waiters := []waiter[K, V]{{key: key}}
	c.loader.loadAlone(withScope(ctx, scope{underNoStore: true, trail: trail}), waiters, request[K, V]{kind: kindNoStoreRead})
	switch s := &waiters[0].call.State; {
	case s.err != nil:
		return nil, s.err
	case s.unconfirmed:
		return nil, errUnaskedRows
	default:
		return &s.draft.Entry, nil
	}
}

// verifyCopy returns nil for no entry. source may be nil too.
func (c *Cache[K, V]) verifyCopy(key K, e *entry.Entry[V], tier Tier, source *entry.Entry[V]) *VerifiedCopy {
	if e == nil {
		return nil
	}
	verified := &VerifiedCopy{CopyStatus: *c.describe(e, tier), RowStatus: c.describeRow(key, e)}
	switch {
	case source == nil:
	case e.Value.Found != source.Value.Found:
		verified.Difference = "existence"
	case e.Value.Found:
		verified.Difference = c.maker.Difference(e.Value.Row, source.Value.Row)
	}
	return verified
}

func (c *Cache[K, V]) describeRow(key K, e *entry.Entry[V]) RowStatus {
	row := RowStatus{Found: e.Value.Found, BuiltFrom: slices.Sorted(slices.Values(entry.BasisOf(e, c.local.Moment).Caches))}
	if !row.Found {
		return row
	}
	// If one of the user's functions panics, the rest of the verdict is still of use.
	_ = crash.Contain(func() error {
		value := c.reader.ownCopy(e.Value.Row)
		if row.Bytes = c.maker.Bytes(e.Value.Row); c.cfg.Version != nil {
			row.Version = new(c.cfg.Version(value))
		}
		if c.cfg.Tags != nil {
			row.Tags = slices.Clone(c.cfg.Tags(key, value))
		}
		if err := c.maker.CheckLimits(value); err != nil {
			return err
		}
		encoded, err := json.Marshal(value)
		row.JSON = cutTo(maxJSONBytes, string(encoded))
		return err
	})
	return row
}

func (v *Verdict) finding() Finding {
	held := slices.DeleteFunc([]*VerifiedCopy{v.L1, v.L2}, func(c *VerifiedCopy) bool { return c == nil })
	differs := func(c *VerifiedCopy) bool { return c.Difference != "" }
	switch {
	case v.Source == nil:
		return FoundUnknown
	case v.Filtered && v.Source.Found,
		slices.ContainsFunc(held, func(c *VerifiedCopy) bool { return differs(c) && c.FreshFor > 0 && !c.Suspect }):
		return FoundDifferent
	case slices.ContainsFunc(held, differs):
		return FoundStale
	case len(held) > 0:
		return FoundSame
	case v.L2Err != nil:
		return FoundUnknown
	}
	return FoundUncached
}

// searchLog gives a verdict the writes that concern its key, or what one of the entries was built from. Entries may be nil.
func (c *Cache[K, V]) searchLog(ctx context.Context, v *Verdict, key string, entries ...*entry.Entry[V]) {
	redis, shared := c.group.redis.(wire.Redis)
	if !shared {
		return
	}
	var sources []string
	var hashes []tags.Hash
	tagNames := v.tagNames()
	for _, e := range entries {
		if e != nil {
			basis := entry.BasisOf(e, c.local.Moment)
			sources, hashes = append(sources, basis.Caches...), tags.Union(hashes, basis.Tags)
		}
	}
	depends := func(tag tags.Hash) bool { _, found := slices.BinarySearch(hashes, tag); return found }
	logged, since, err := redis.SearchLog(ctx, maxListedWrites, func(w wire.Logged) bool {
		switch {
		case w.Cleared:
			return w.Cache == "" || w.Cache == c.cfg.Name || slices.Contains(sources, w.Cache)
		case w.Cache == wire.TagSpace:
			tag, _ := wire.ParseTagKey(w.Key)
			return tagNames[w.Key] != "" || depends(tag)
		}
		return w.Cache == c.cfg.Name && w.Key == key || slices.Contains(sources, w.Cache) && depends(tags.OfKey(w.Cache, w.Key))
	})
	v.WritesSince, v.WritesErr = since, err
	for _, w := range logged {
		write := LoggedWrite{At: w.At, Kind: "key", Instance: w.Writer, Cache: w.Cache, Key: w.Key}
		if w.Cleared {
			write.Kind = "clear"
		} else if w.Cache == wire.TagSpace {
			write = LoggedWrite{At: w.At, Kind: "tag", Instance: w.Writer, Tag: tagNames[w.Key]}
		}
		v.Writes = append(v.Writes, write)
	}
}

// tagNames returns the tags of all the verdict's rows, by the keys under which the log has them.
func (v *Verdict) tagNames() map[string]string {
	var all []string
	if v.Source != nil {
		all = slices.Clone(v.Source.Tags)
	}
	for _, held := range []*VerifiedCopy{v.L1, v.L2} {
		if held != nil {
			all = append(all, held.Tags...)
		}
	}
	names := map[string]string{}
	for _, name := range all {
		if hashes, err := tags.Hashes([]string{name}); err == nil {
			names[wire.TagKey(hashes[0])] = name
		}
	}
	return names
}

// readTrail lists the keys that a loader reads in one group. An entry keeps only their hashes.
type readTrail struct {
	sources *sources // of that group

	mu   sync.Mutex // guards the rest
	keys []CacheKey
	more bool
}

// add does nothing if t is nil, or the key is of another group.
func (t *readTrail) add(group *sources, key CacheKey) {
	if t == nil || t.sources != group {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case slices.Contains(t.keys, key):
	case len(t.keys) < maxListedReads:
		t.keys = append(t.keys, key)
	default:
		t.more = true
	}
}

func (t *readTrail) list() (keys []CacheKey, more bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.keys), t.more
}
