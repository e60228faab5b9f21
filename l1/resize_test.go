package l1

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

func storeAll(c *Cache[int, int], from, to int) {
	for key := from; key < to; key++ {
		if store(c, key, 0); key%64 == 0 {
			synctest.Wait()
		}
	}
	synctest.Wait()
}

func held(c *Cache[int, int], from, to int) (n int) {
	for key := from; key < to; key++ {
		if c.Peek(key) != nil {
			n++
		}
	}
	return n
}

func TestAResizedCacheIsLikeOneMadeAtThatSize(t *testing.T) {
	const small, large = 100, 10_000
	for _, sizes := range [][2]int{{small, large}, {large, small}, {small, 3 * small}, {3 * small, small}} {
		for _, config := range []func(int) Config{
			func(n int) Config { return Config{MaxEntries: int64(n)} },
			func(n int) Config { return Config{MaxBytes: int64(n) * 128} },
		} {
			synctest.Test(t, func(t *testing.T) {
				from, to := sizes[0], sizes[1]
				resized, made := open[int](t, config(from)), open[int](t, config(to))
				storeAll(resized, -2*from, 0)
				resized.Resize(made.Stats().Budget)
				checkBooks(t, resized)
				storeAll(resized, 0, 2*to)
				storeAll(made, 0, 2*to)
				checkBooks(t, resized)
				got, want := &resized.policy, &made.policy
				if *got.limits.Load() != *want.limits.Load() || got.entries.Load() < want.entries.Load()-1 {
					t.Errorf("from %+v: it has %+v, want %+v", config(from), resized.Stats(), made.Stats())
				}
				if got.admission.counters != want.admission.counters || len(got.window.departed) != len(want.window.departed) {
					t.Errorf("from %+v to %+v: it has %d counters, want %d", config(from), config(to), got.admission.counters, want.admission.counters)
				}
			})
		}
	}
}

func TestGrowingEvictsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxEntries: 100})
		storeAll(c, -300, 0)
		before := c.Stats()
		c.Resize(math.MaxInt64) // it must allocate nothing by the new size
		synctest.Wait()
		c.Resize(10_000)
		storeAll(c, 0, 9900)
		if after := c.Stats(); after.Entries != 10_000 || after.Evictions != before.Evictions {
			t.Errorf("from %+v to %+v", before, after)
		}
	})
}

func TestShrinkingKeepsTheHottest(t *testing.T) {
	const capacity, warm, hot = 10_000, 1000, 100
	for _, stored := range []int{capacity, 2 * capacity} {
		synctest.Test(t, func(t *testing.T) {
			c := open[int](t, Config{MaxEntries: capacity})
			storeAll(c, warm, stored)
			for key := range warm {
				store(c, key, 0)
				c.Get(key)
			}
			for read := range 2000 * hot {
				c.Get(read % hot)
			}
			synctest.Wait()
			for _, step := range [][2]int{{2 * warm, warm}, {2 * hot, hot}} {
				size, wanted := step[0], step[1]
				before := held(c, 0, wanted)
				c.Resize(int64(size))
				if entries, kept := c.Stats().Entries, held(c, 0, wanted); entries != int64(size) || kept != before || kept < wanted*9/10 {
					t.Errorf("with room for %d it has %d entries, and %d of the %d most read", size, entries, kept, before)
				}
			}
		})
	}
}

func TestShrinkingFirstEvictsAnEntryThatCanNoLongerFit(t *testing.T) {
	c := open[int](t, Config{MaxBytes: 1 << 20})
	for key := range 10 {
		store(c, key, 0)
	}
	store(c, -1, 100<<10)
	c.Get(-1)
	c.Resize(64 << 10)
	if small := held(c, 0, 10); small != 10 || c.Peek(-1) != nil || c.Fits(100<<10) {
		t.Errorf("%d of 10 small entries are left: %+v", small, c.Stats())
	}
}

func TestShrinkingFreesTheMemory(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		synctest.Wait()
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		const large, small = 8 << 20, 1 << 20
		before := heap()
		c := open[int](t, Config{MaxBytes: large})
		c.policy.window.share = maxShare
		storeAll(c, 0, 2*large/100)
		c.Resize(small)
		if left := heap() - before; left > small*5/4 {
			t.Errorf("%d bytes are left", left)
		}
	})
}

func TestAShrinkLeavesRequestsNothingToEvict(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 20_000
		c := open[int](t, Config{MaxEntries: capacity})
		storeAll(c, 0, 2*capacity)
		p := &c.policy
		var resizing sync.WaitGroup
		resizing.Go(func() { c.Resize(10) })
		defer resizing.Wait()
		for p.entries.Load() > 10 {
			p.window.mu.Lock()
			excess := p.excess()
			p.window.mu.Unlock()
			if excess > 0 {
				t.Fatalf("a request would find %d entries to evict", excess)
			}
			runtime.Gosched()
		}
	})
}

func TestResizesAmidEverythingElseLeakNoRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxBytes: 256 << 10})
		churn := func(round uint64, last func()) {
			var users sync.WaitGroup
			for user := range uint64(4) {
				users.Go(func() {
					random := rand.New(rand.NewPCG(round, user))
					for range 4000 {
						switch key, dice := random.IntN(3000), random.IntN(1000); {
						case dice < 3:
							c.Resize(4096 << random.IntN(10))
						case dice < 4:
							c.Clear()
						case dice < 100:
							c.Delete(key)
						case c.Get(key) == nil:
							store(c, key, random.Int64N(2000))
						}
					}
				})
			}
			last()
			users.Wait()
		}
		for round := range uint64(4) {
			churn(round, func() {})
			checkBooks(t, c)
		}
		churn(4, c.Close)
	})
}
