//go:build !race

// Ristretto gathers frequencies in a sync.Pool, which the race detector empties at random.

package l1_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/l1"
)

func TestHotKeysSurviveAScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, misses := newCache(t, l1.Config{MaxEntries: 1000}), 0
		// A hot key is read again only after 2,000 others have passed.
		for i := range 60_000 {
			if key := i / 10 % 200; i%10 == 0 && c.Get(key) == nil {
				put(c, key, 0, 0)
				if i >= 40_000 {
					misses++
				}
			}
			put(c, 1000+i, 0, 0)
			if i%32 == 0 {
				synctest.Wait()
			}
		}
		if misses > 200 {
			t.Fatalf("%d of the last 2,000 hot reads missed", misses)
		}
	})
}

func TestKeysThatComeBackReplaceThoseThatNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity, working = 2000, 1500 // too many for the window
		c, misses := newCache(t, l1.Config{MaxEntries: capacity}), 0
		for key := range 2 * capacity {
			put(c, -1-key, 0, 0)
			synctest.Wait()
		}
		for read := range 5 * working {
			if key := read % working; c.Get(key) == nil {
				put(c, key, 0, 0)
				synctest.Wait()
				misses += read / (4 * working)
			}
		}
		if misses > working/5 {
			t.Errorf("%d of %d reads missed in the fifth pass", misses, working)
		}
	})
}

func TestRefillingAfterAScanIsNoSignOfTooLittleRoom(t *testing.T) {
	withTraffic(t, "", func(t *testing.T, tr *traffic) {
		working := uniform(room * 8 / 10)
		during := tr.run(1000, working) || tr.run(10_000, scan)
		time.Sleep(time.Minute) // so that the scan's own misses no longer outweigh those that follow
		if during || tr.run(3000, working) {
			t.Errorf("it was found too small: %+v", tr.Stats())
		}
	})
}

func TestAScanCostsRistrettoLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const stores = 1000
		c, key := newCache(t, l1.Config{MaxEntries: stores}), 0
		scan := func() {
			for range stores {
				key++
				put(c, key, 0, 0)
				synctest.Wait()
			}
		}
		scan()
		if each := testing.AllocsPerRun(5, scan) / stores; each > 2 {
			t.Errorf("a store that evicts allocates %.1f times", each)
		}
	})
}
