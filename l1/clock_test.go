package l1

import (
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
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
		if c.Get(1); c.clock.horizon.Load() >= int64(time.Hour) {
			t.Error("a hit left no reading for the next")
		}
		if time.Sleep(2 * readingLife); c.clock.expiry.Stop() {
			t.Error("an idle cache has a timer running")
		}
	})
}

func TestAHitMarksAnEntryDueOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open[int](t, Config{MaxEntries: 10})
		e := Entry[int]{Expires: time.Minute, StaleUntil: time.Hour}
		e.RenewAt(48 * time.Second)
		c.Store(1, e, 0)
		for !c.Get(1).Due() {
			time.Sleep(7 * time.Millisecond)
		}
		if late := c.Now() - 48*time.Second; late < 0 || late > readingLife+7*time.Millisecond {
			t.Errorf("it came due %v late", late)
		}
		if !c.Get(1).TakeRenewal() || c.Get(1).TakeRenewal() {
			t.Error("the renewal was not taken exactly once")
		}
		c.Get(1).RenewAt(55 * time.Second)
		if time.Sleep(10 * time.Second); c.Peek(1).Due() || !c.Get(1).Due() {
			t.Error("it must come due again, and only by a hit")
		}
	})
}

func TestTheRenewalTimeTakesNoRoom(t *testing.T) {
	if offset := unsafe.Offsetof(Entry[int64]{}.Value); offset != 32 {
		t.Errorf("an entry has %d bytes before its value", offset)
	}
}
