package tags

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
)

func setAt(t *Table, hashes ...Hash) *Set {
	s := new(Set)
	s.Init(hashes)
	s.ValidAt(t.Now())
	return s
}

func TestTableAgainstAModel(t *testing.T) {
	// With 15 tags a bucket nothing is forgotten, and the table is exact. With more it may only err towards no.
	for _, distinct := range []int{ways, 3 * ways} {
		rng, table := rand.New(rand.NewPCG(1, 2)), new(Table)
		pick := func() Hash { return Hash(rng.IntN(distinct)*buckets + rng.IntN(3)) }
		live := map[*Set]bool{}
		for range 800 {
			live[setAt(table, []Hash{pick(), pick(), pick()}[:1+rng.IntN(3)]...)] = true
			tag := pick()
			table.Invalidate(tag)
			for s, want := range live {
				for _, has := range s.Hashes() {
					want = want && has != tag
				}
				if live[s] = want; rng.IntN(20) > 0 {
					continue
				}
				if got := table.Holds(s); got && !want || got != want && distinct == ways {
					t.Fatalf("%d tags a bucket: %v holds: %t, want %t", distinct, s.Hashes(), got, want)
				} else if !got {
					delete(live, s)
				}
			}
		}
	}
}

func TestForgettingCostsInProportion(t *testing.T) {
	rng, table := rand.New(rand.NewPCG(3, 4)), new(Table)
	var read, unread []*Set
	for range 1000 {
		read, unread = append(read, setAt(table, Hash(rng.Uint64()))), append(unread, setAt(table, Hash(rng.Uint64())))
	}
	lost := func(sets []*Set) (n int) {
		for _, s := range sets {
			if !table.Holds(s) {
				n++
			}
		}
		return n
	}
	for round := range 12 {
		for range 25_000 {
			table.Invalidate(Hash(rng.Uint64()))
		}
		if n := lost(read); n > 0 {
			t.Fatalf("%d entries that are read often were lost to other tags", n)
		}
		if round == 3 {
			if n := lost(unread); n > 5 {
				t.Errorf("100,000 other tags cost %d of 1,000 unread entries", n)
			}
		}
	}
	if table.InvalidateAll(); lost(read) != len(read) || !table.Holds(setAt(table, 1)) {
		t.Error("InvalidateAll must end all older sets, and only those")
	}
}

func TestAnInvalidationShowsWhileItsSlotIsTaken(t *testing.T) {
	table := new(Table)
	var done atomic.Bool
	var churn sync.WaitGroup
	defer churn.Wait()
	defer done.Store(true)
	churn.Go(func() {
		for tag := Hash(buckets); !done.Load(); tag += buckets {
			table.Invalidate(tag)
		}
	})
	for range 300 {
		s := setAt(table, 0)
		table.Invalidate(0)
		for range 20 {
			if table.Holds(s) {
				t.Fatal("an invalidated set holds")
			}
		}
	}
}
