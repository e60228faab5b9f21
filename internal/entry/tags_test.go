package entry

import (
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/tags"
)

func taggedItem(t *testing.T, fetched time.Duration, names ...string) *Item[int] {
	t.Helper()
	d := new(Draft[int])
	d.Value.Found = true
	if fetched != 0 {
		d.Value.SetFetched(fetched)
	}
	own, err := tags.OfEntry(names)
	if err != nil {
		t.Fatal(err)
	}
	new(Maker[string, int]).tag(d, own, entryformat.Sources{}, 0)
	return &d.Value
}

func TestAnItemEndsWithAnyOfItsTags(t *testing.T) {
	table, names := new(tags.Table), []string{"a", "b", "c"}
	invalidate := func(name string) {
		hashes, _ := tags.Hashes([]string{name})
		table.Invalidate(hashes[0])
	}
	for count := 1; count <= len(names); count++ {
		ends := map[string]func(){"all": table.InvalidateAll}
		for _, name := range names[:count] {
			ends[name] = func() { invalidate(name) }
		}
		for name, end := range ends {
			it := taggedItem(t, time.Hour, names[:count]...)
			it.Tags().ValidAt(table.Now())
			invalidate("other")
			for range 2 { // the second check relies on what the first noted
				if !it.Confirm(table) {
					t.Errorf("an item with %d tags ends with another", count)
				}
			}
			if end(); it.Confirm(table) {
				t.Errorf("an item with %d tags outlives %q", count, name)
			}
		}
	}
}

func TestATaggedItemKnowsWhenItCameFromRedis(t *testing.T) {
	table := new(tags.Table)
	table.InvalidateAll()
	fetched, loaded := taggedItem(t, time.Hour, "a"), taggedItem(t, 0, "a")
	for _, it := range []*Item[int]{fetched, loaded} {
		it.Tags().ValidAt(table.Now())
		it.Confirm(table)
	}
	now := time.Hour + time.Minute
	if !fetched.FetchedWithin(2*time.Minute, now) || fetched.FetchedWithin(time.Second, now) || loaded.FromRedis() {
		t.Errorf("fetched at %d ms and %d ms", fetched.fetched(), loaded.fetched())
	}
}
