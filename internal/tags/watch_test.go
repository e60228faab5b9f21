package tags

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// hitter checks a set as an entry's hits do, and counts those that had to look at its tags.
type hitter struct {
	set   *Set
	since Sequence
	slow  int
}

func newHitter(table *Table, hashes ...Hash) *hitter {
	return &hitter{set: setAt(table, Sorted(hashes)...)}
}

func (h *hitter) hit(table *Table) bool {
	if table.Untouched(h.set.Summary(), h.since) {
		return true
	}
	h.slow++
	since, holds := table.Confirm(h.set, h.set.Summary(), h.since)
	h.since = max(h.since, since)
	return holds
}

func randomTags(rng *rand.Rand, n int) (hashes []Hash) {
	for range n {
		hashes = append(hashes, Hash(rng.Uint64()))
	}
	return hashes
}

func TestHitsAgreeWithAModel(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(5, 6)), new(Table)
	pool, live := randomTags(rng, 300), map[*hitter]bool{}
	for range 2000 {
		var hashes []Hash
		for range 1 + rng.IntN(6) {
			hashes = append(hashes, pool[rng.IntN(len(pool))])
		}
		live[newHitter(table, hashes...)] = true
		tag, all := pool[rng.IntN(len(pool))], rng.IntN(500) == 0
		if table.Invalidate(tag); all {
			table.InvalidateAll()
		}
		for h, want := range live {
			want = want && !all && !slices.Contains(h.set.Hashes(), tag)
			if live[h] = want; rng.IntN(3) > 0 {
				continue
			}
			if got := h.hit(table); got != want {
				t.Fatalf("%v holds: %t, want %t", h.set.Hashes(), got, want)
			} else if !got {
				delete(live, h)
			}
		}
	}
}

func TestOtherWritesLeaveAHitQuick(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(7, 8)), new(Table)
	h := newHitter(table, randomTags(rng, 20)...)
	const writes = 20 * recheckEvery // more than the table remembers
	for range writes {
		if table.Invalidate(Hash(rng.Uint64())); !h.hit(table) {
			t.Fatal("a set in use was lost to other tags")
		}
	}
	if h.slow > writes/recheckEvery+1 {
		t.Errorf("%d hits looked at the tags", h.slow)
	}
}

func TestAWatchedSetOutlastsWhatTheTableRemembers(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(13, 14)), new(Table)
	table.Invalidate(1)
	kept, ended := newHitter(table, randomTags(rng, 20)...), newHitter(table, randomTags(rng, 20)...)
	kept.hit(table)
	ended.hit(table)
	table.Invalidate(ended.set.Hashes()[7])
	for range 2 * buckets * ways {
		table.Invalidate(Hash(rng.Uint64()))
	}
	if !kept.hit(table) || !table.Holds(kept.set) {
		t.Error("a set was lost though its watch was never raised")
	}
	if ended.hit(table) {
		t.Error("a set outlives a tag that the table has forgotten")
	}
}

func TestATagThatVeryManySetsHaveEndsThemAll(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(9, 10)), new(Table)
	const shared = 42
	table.Invalidate(1)
	var sets []*hitter
	for range 2 * crowded {
		sets = append(sets, newHitter(table, append(randomTags(rng, 2), shared)...))
		sets[len(sets)-1].hit(table)
	}
	table.Invalidate(shared)
	if slices.ContainsFunc(sets, func(h *hitter) bool { return h.hit(table) }) {
		t.Error("a set outlives its tag")
	}
}

func TestWatchesAreBoundedAndForgettingThemIsSafe(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(11, 12)), new(Table)
	table.Invalidate(1)
	early := newHitter(table, randomTags(rng, 20)...)
	for range 100 {
		newHitter(table, early.set.Hashes()...).hit(table)
	}
	if early.hit(table); table.watches.count != 20 {
		t.Fatalf("a set that is built again and again takes %d places", table.watches.count)
	}
	unread := newHitter(table, randomTags(rng, 20)...)
	unread.hit(table)
	table.watches.count = maxWatchers - 1
	for range 3 {
		newHitter(table, randomTags(rng, 20)...).hit(table)
	}
	if table.watches.count != maxWatchers+19 {
		t.Fatalf("%d places are taken past the limit", table.watches.count-maxWatchers)
	}
	late := newHitter(table, randomTags(rng, 20)...)
	late.hit(table)
	if table.Invalidate(late.set.Hashes()[0]); late.hit(table) {
		t.Error("a set that found no room outlives its tag")
	}
	for range emptyEvery {
		table.Invalidate(1)
	}
	if table.Invalidate(unread.set.Hashes()[0]); unread.hit(table) {
		t.Error("a set that was not read since it was forgotten outlives its tag")
	}
	if !early.hit(table) || table.watches.count != 20 {
		t.Fatalf("once emptied and used again, the lists have %d elements", table.watches.count)
	}
	if table.Invalidate(early.set.Hashes()[0]); early.hit(table) {
		t.Error("a set that was forgotten outlives its tag")
	}
}
