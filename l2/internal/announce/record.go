package announce

import (
	"maps"
	"slices"
	"strings"
)

// itemOverhead is what an item takes beside its text.
const itemOverhead = 64

// item is a field of a record's body: "k <cache> <key>", or "c <cache>" for a Clear.
type item string

func keyItem(cache, key string) item { return item("k " + cache + " " + key) }

func clearItem(cache string) item { return item("c " + cache) }

// parse gives an empty cache for a field that is no item.
func (i item) parse() (cache, key string, isClear bool) {
	kind, rest, _ := strings.Cut(string(i), " ")
	cache, key, hasKey := strings.Cut(rest, " ")
	if kind == "k" && hasKey || kind == "c" && !hasKey {
		return cache, key, !hasKey
	}
	return "", "", false
}

func (i item) size() int { return itemOverhead + len(i) }

// record is what an instance wants Redis to have.
type record struct {
	holders map[item]int   // how many announcements have each item
	caches  map[string]int // how many items each cache has
	bytes   int
	// changed has the items that have come or gone since the last request. It is nil if the next request has to send all.
	changed map[item]struct{}
}

func newRecord() record { return record{holders: map[item]int{}, caches: map[string]int{}} }

func (r *record) hold(cache string, i item) {
	if r.holders[i]++; r.holders[i] == 1 {
		r.count(cache, i, +1)
	}
}

func (r *record) release(cache string, i item) {
	if r.holders[i]--; r.holders[i] == 0 {
		delete(r.holders, i)
		r.count(cache, i, -1)
	}
	if len(r.holders) == 0 {
		*r = newRecord() // a map does not shrink
	}
}

// count adds an item to the totals, or with a sign of -1 takes it off.
func (r *record) count(cache string, i item, sign int) {
	r.bytes += sign * i.size()
	if r.caches[cache] += sign; r.caches[cache] == 0 {
		delete(r.caches, cache)
	}
	if r.changed != nil {
		r.changed[i] = struct{}{}
	}
	if len(r.changed) > len(r.holders)+maxKeys { // they pile up while Redis is away
		r.changed = nil
	}
}

// change is the difference between two revisions of a record.
type change struct {
	whole          bool // it replaces whatever Redis has
	caches         []string
	added, removed []item
}

// takeChange returns what has changed since the last call, or else the whole record.
func (r *record) takeChange(whole bool) change {
	c := change{whole: whole || r.changed == nil, caches: slices.Sorted(maps.Keys(r.caches))}
	if c.whole {
		c.added, r.changed = slices.Collect(maps.Keys(r.holders)), nil
	}
	for i := range r.changed {
		if r.holders[i] > 0 {
			c.added = append(c.added, i)
		} else {
			c.removed = append(c.removed, i)
		}
	}
	r.changed = map[item]struct{}{}
	return c
}
