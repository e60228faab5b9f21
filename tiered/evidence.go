package tiered

import (
	"context"
	"slices"
	"sync"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

// What Verify gathers to explain a difference: the writes in the log, and the keys that the loader reads.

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
