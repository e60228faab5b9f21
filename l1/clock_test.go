package l1

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestEntriesExpireOnTimeWhetherOrNotTheCacheWasIdle(t *testing.T) {
	const ttl = 10 * time.Second
	for _, pause := range []time.Duration{10 * time.Millisecond, readingLife, ttl / 2} {
		synctest.Test(t, func(t *testing.T) {
			c := open[int](t, Config{MaxEntries: 10})
			c.Store(1, Entry[int]{Expires: ttl, StaleUntil: time.Hour}, 0)
			for ; c.Now() <= ttl+pause; time.Sleep(pause) {
				if fresh := c.Get(1) != nil; fresh != (c.Now() < ttl) {
					t.Fatalf("read every %v: fresh is %v at %v", pause, fresh, c.Now())
				}
			}
		})
	}
}

func TestTheClockRunsOnlyWhileThereAreHits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxEntries: 10})
		store(c, 1, 0)
		if c.Get(1); !c.clock.surelyBefore(time.Hour) {
			t.Error("a hit left no reading for the next")
		}
		if time.Sleep(2 * readingLife); c.clock.expiry.Stop() {
			t.Error("an idle cache has a timer running")
		}
	})
}
