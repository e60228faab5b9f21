//go:build !race

// Ristretto gathers frequencies in a sync.Pool, which the race detector empties at random.

package l1

import (
	"runtime"
	"testing"
	"testing/synctest"
)

func TestAWidenedWindowKeepsAFifthOfNewEntries(t *testing.T) {
	for _, stalled := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			const capacity, hot = 1000, 100
			c := open[int](t, Config{MaxEntries: capacity})
			if stalled {
				stall(c)
			}
			c.policy.window.share = minShare
			for key := range 2 * capacity {
				store(c, key, 0)
				if c.Get(key%hot) == nil { // Ristretto loses some counts, and with them the odd hot key
					store(c, key%hot, 0)
				}
				synctest.Wait()
			}
			c.WidenWindow()
			for key := range capacity / 5 {
				store(c, -1-key, 0)
				synctest.Wait()
			}
			kept := func(from, count int) (n int) {
				for key := from; key < from+count; key++ {
					if c.Peek(key) != nil {
						n++
					}
				}
				return n
			}
			if fresh, read := kept(-capacity/5, capacity/5), kept(0, hot); fresh != capacity/5 || read < hot*9/10 {
				t.Errorf("stalled %v: %d of %d new entries are left, and %d of %d hot ones", stalled, fresh, capacity/5, read, hot)
			}
		})
	}
}

func TestKeysThatWereHotBeforeTheFirstOverflowOutliveIt(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // Ristretto runs only when it is given the processor
	for capacity, hot := range map[int]int{1000: 100, 5000: 4000} {
		synctest.Test(t, func(t *testing.T) {
			c := open[int](t, Config{MaxEntries: int64(capacity)})
			for key := range capacity {
				store(c, key, 0)
			}
			for read := range 10 * hot {
				c.Get(read % hot)
			}
			for key := capacity; key < 2*capacity; key++ {
				store(c, key, 0)
				synctest.Wait()
			}
			kept := 0
			for key := range hot {
				if c.Peek(key) != nil {
					kept++
				}
			}
			if kept < hot*97/100 {
				t.Errorf("with room for %d, %d of %d hot keys are left", capacity, kept, hot)
			}
		})
	}
}
