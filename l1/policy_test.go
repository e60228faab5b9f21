package l1

import (
	"math"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func open[K comparable](t *testing.T, cfg Config) *Cache[K, int] {
	t.Helper()
	c, err := New[K, int](cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func store[K comparable](c *Cache[K, int], key K, size int64) {
	c.Store(key, Entry[int]{Resets: c.Resets(), Expires: time.Hour, StaleUntil: time.Hour}, size)
	c.Settle()
}

// stall ends the cache's goroutine, as if it never got a core.
func stall(c *Cache[int, int]) {
	close(c.closing)
	c.upkeep.Wait()
	c.closing = make(chan struct{})
}

// checkBooks compares the table with the policy's sums and with Ristretto's. It needs a synctest bubble.
func checkBooks(t *testing.T, c *Cache[int, int]) {
	t.Helper()
	p := &c.policy
	p.wake.Ring()
	synctest.Wait()
	var entries, used, admitted int64
	for shard := range shardCount {
		for n := range c.table.nodes(shard) {
			entries, used = entries+1, used+int64(n.cost())
			if n.admitted() {
				admitted += int64(n.cost())
			}
		}
	}
	if s := c.Stats(); s.Entries != entries || s.Used != used || used > s.Capacity {
		t.Fatalf("the table has %d entries that cost %d, and the cache reports %+v", entries, used, s)
	}
	if p.admittedCost.Load() != admitted || p.window.leaving != 0 {
		t.Fatalf("admitted entries cost %d; the policy counts %d, and %d as leaving", admitted, p.admittedCost.Load(), p.window.leaving)
	}
	if r := p.admission.ristretto; r.RemainingCost() != r.MaxCost() {
		t.Fatalf("between contests, Ristretto holds entries that cost %d", r.MaxCost()-r.RemainingCost())
	}
}

func TestChurnLeaksNoRoom(t *testing.T) {
	for _, keys := range []int{30, 3000} {
		synctest.Test(t, func(t *testing.T) {
			c := open[int](t, Config{MaxBytes: int64(keys) * 400})
			for round := range 5 {
				var writers sync.WaitGroup
				for writer := range 4 {
					writers.Go(func() {
						random := rand.New(rand.NewPCG(uint64(round), uint64(writer)))
						for range 3000 {
							if key := random.IntN(keys); random.IntN(4) == 0 {
								c.Delete(key)
							} else {
								store(c, key, random.Int64N(2000))
							}
						}
					})
				}
				writers.Wait()
				checkBooks(t, c)
			}
		})
	}
}

func TestTheCapacityHoldsWhileRistrettoIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 10_000 // the floods are larger than Ristretto's buffer
		c := open[int](t, Config{MaxEntries: capacity})
		for key := range capacity + 1 {
			store(c, key, 0)
		}
		synctest.Wait()
		close(c.closing) // with the cache's goroutine gone, Ristretto answers nobody
		c.upkeep.Wait()

		flood := func(from int) {
			for key := from; key < from+2*capacity; key++ {
				store(c, key, 0)
				if s := c.Stats(); s.Used > capacity+capacity/slackShare+1 || c.Get(key) == nil {
					t.Fatalf("after key %d: %+v", key, s)
				}
			}
		}
		flood(2 * capacity)
		c.DeleteFunc(func(*Entry[int]) bool { return true })
		flood(4 * capacity)

		c.closing = make(chan struct{})
		c.upkeep.Go(c.keepUp)
		checkBooks(t, c)
		if s := c.Stats(); s.Entries != capacity {
			t.Fatalf("room was lost: %+v", s)
		}
	})
}

func TestTheWindowKeepsItsShareWhenABurstTakesSeveralBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity, burst = 10_000, 12 * maxContenders
		c := open[int](t, Config{MaxEntries: capacity})
		stall(c)
		p := &c.policy
		p.limits.Load().slack = burst
		for key := range capacity + 6*burst {
			c.Store(key, Entry[int]{}, 0)
			for (key+1-capacity)%burst == 0 && p.makeRoom() {
			}
		}
		if got, want := int64(p.window.lenLocked()), p.window.targetLocked(capacity); got < want/2 || got > want+1 {
			t.Errorf("the window holds %d entries, want %d", got, want)
		}
	})
}

func TestRistrettoStartsLateAndFitsTheEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, key := open[int](t, Config{MaxBytes: 4 << 20}), 0
		countersAfter := func(entries int, size int64) int64 {
			for range entries {
				key++
				store(c, key, size)
				synctest.Wait()
			}
			return c.policy.admission.counters
		}
		if got := countersAfter(10, 100_000); got != 0 {
			t.Fatalf("a cache that has never been full has %d counters", got)
		}
		few := countersAfter(100, 100_000)
		if many := countersAfter(20_000, 10); few == 0 || many < resizeFactor*few {
			t.Fatalf("%d counters for large entries and %d for small ones", few, many)
		}
		checkBooks(t, c)
	})
}

func TestDeletesDoNotPileUpInTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxEntries: 10})
		for key := range 20 {
			store(c, key, 0)
		}
		c.DeleteFunc(func(*Entry[int]) bool { return true })
		for range 10 * maxContenders {
			store(c, 0, 0)
			c.Delete(0)
		}
		checkBooks(t, c)
		if tickets := c.policy.window.lenLocked(); tickets > maxContenders {
			t.Fatalf("an empty cache has %d tickets", tickets)
		}
	})
}

func TestAnEntryLargerThanTheCapacityGoesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxBytes: 1 << 20})
		for key := range 1000 {
			store(c, key, 1000)
			synctest.Wait()
		}
		before := c.Stats().Entries
		store(c, -1, math.MaxInt64)
		checkBooks(t, c)
		if after := c.Stats().Entries; after != before || c.Peek(-1) != nil {
			t.Fatalf("%d entries became %d", before, after)
		}
	})
}

func TestAKeyUnequalToItselfIsNotKept(t *testing.T) {
	c := open[float64](t, Config{MaxEntries: 10})
	if store(c, math.NaN(), 0); c.Stats().Entries != 0 {
		t.Error("an entry that nobody can read or evict was kept")
	}
}

func TestAnEntryLargerThanTheCapacityCostsNoOtherEntryWhileItIsEvicted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxBytes: 2 << 20})
		for key := range 20_000 {
			store(c, key, 100)
			synctest.Wait()
		}
		stall(c)
		before := c.Stats().Entries
		c.Store(-1, Entry[int]{StaleUntil: time.Hour}, 4<<20)
		c.Settle()
		if after := c.Stats().Entries; after != before {
			t.Errorf("%d entries before, and %d after", before, after)
		}
	})
}

func TestTheWindowAdaptsAtThePaceOfThePresentEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxBytes: 4 << 20}) // both sizes of entry take all the counters that it affords
		for key := range 30_000 {
			size := int64(0)
			if key < 2000 {
				size = 3000
			}
			store(c, key, size)
			synctest.Wait()
		}
		if entries, step := c.Stats().Entries, c.policy.window.step; step*float64(entries) > resizeFactor*adaptStep {
			t.Errorf("with %d entries, a step is %v of the cache", entries, step)
		}
	})
}

func TestANodeHasNoKeyThatOnlyEndsLikeItsOwn(t *testing.T) {
	n := open[string](t, Config{MaxEntries: 1}).table.newNode("abc")
	for text, want := range map[string]bool{"abc": true, "bc": false, "\x00abc": false} {
		if n.hasText(text) != want {
			t.Errorf("the node of abc has the key %q: %v", text, !want)
		}
	}
}

func TestARequestLeavesTheEvictionsForALargeEntryToTheCachesGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxBytes: 4 << 20})
		for key := range 30_000 {
			store(c, key, 100)
		}
		checkBooks(t, c)
		stall(c)
		before := c.Stats().Evictions
		if store(c, -1, 300<<10); c.Stats().Evictions-before > maxSettleSteps {
			t.Errorf("one request has evicted %d entries", c.Stats().Evictions-before)
		}
		c.upkeep.Go(c.keepUp)
		checkBooks(t, c)
	})
}
