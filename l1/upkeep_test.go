package l1_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/l1"
)

const day = 24 * time.Hour

func TestAnIdleCacheFreesEachEntrySoonAfterItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, l1.Config{MaxEntries: 10})
		time.Sleep(day)
		c.Store(1, l1.Entry[int]{StaleUntil: 9 * day}, 0)
		time.Sleep(day) // it now sleeps until that entry ends
		c.Store(2, l1.Entry[int]{StaleUntil: 3 * day}, 0)
		for _, step := range []struct {
			at      time.Duration
			entries int64
		}{{3*day - time.Second, 2}, {3*day + 31*time.Second, 1}, {9*day - time.Second, 1}, {9*day + 31*time.Second, 0}} {
			if time.Sleep(step.at - c.Now()); c.Stats().Entries != step.entries {
				t.Fatalf("at %v there are %d entries, want %d", step.at, c.Stats().Entries, step.entries)
			}
		}
	})
}

func TestHitsAfterAPauseDecayToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, l1.Config{MaxEntries: 10})
		c.Store(1, l1.Entry[int]{Expires: 9 * day, StaleUntil: 9 * day}, 0)
		time.Sleep(day + time.Second)
		for range 10_000 {
			c.Get(1)
		}
		heat := func() uint32 { return c.Hottest(1, func(*l1.Entry[int]) bool { return true })[0].Heat }
		before := heat()
		if time.Sleep(2 * time.Minute); before < 5000 || heat() < before/17 || heat() > before/15 {
			t.Errorf("in four half-lives a heat of %d has become %d", before, heat())
		}
	})
}
