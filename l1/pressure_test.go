package l1_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/l1"
)

const room = 500

// traffic reads through a cache a thousand times a second. A value is the time at which it was stored.
type traffic struct {
	*cache
	random *rand.Rand
	ttl    time.Duration
	reads  int
}

func withTraffic(t *testing.T, name string, test func(*testing.T, *traffic)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, l1.Config{MaxEntries: room})
			c.UseAge(func(stored *int, now time.Duration) time.Duration { return now - time.Duration(*stored) })
			test(t, &traffic{cache: c, random: rand.New(rand.NewPCG(1, 2)), ttl: time.Hour})
		})
	})
}

func (tr *traffic) store(key int, foreseen bool) {
	now := tr.Now()
	tr.Store(key, l1.Entry[int]{Value: int(now), Resets: tr.Resets(), Expires: now + tr.ttl, StaleUntil: now + tr.ttl, Foreseen: foreseen}, 0)
	tr.Settle()
}

// run makes so many reads, and reports whether the cache was ever found too small.
func (tr *traffic) run(reads int, next func(*traffic) (key int)) (everTooSmall bool) {
	for range reads {
		if key := next(tr); tr.Get(key) == nil {
			tr.store(key, false)
		}
		if tr.reads++; tr.reads%10 == 0 {
			time.Sleep(10 * time.Millisecond)
			everTooSmall = everTooSmall || tr.Stats().TooSmall
		}
	}
	return everTooSmall
}

func uniform(keys int) func(*traffic) int {
	return func(tr *traffic) int { return tr.random.IntN(keys) }
}

func loop(keys int) func(*traffic) int { return func(tr *traffic) int { return tr.reads % keys } }

func scan(tr *traffic) int { return -1 - tr.reads }

func mixed(share float64, some, others func(*traffic) int) func(*traffic) int {
	return func(tr *traffic) int {
		if tr.random.Float64() < share {
			return some(tr)
		}
		return others(tr)
	}
}

func TestAWorkingSetThatDoesNotFitIsTooMuchUntilAResize(t *testing.T) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.01, 1, 10*room-1)
	for name, load := range map[string]struct {
		keys, reads int
		next        func(*traffic) int
	}{
		"a fifth too large":          {room * 6 / 5, 15_000, uniform(room * 6 / 5)},
		"ten times too large":        {10 * room, 30_000, uniform(10 * room)},
		"skewed":                     {10 * room, 30_000, func(*traffic) int { return int(zipf.Uint64()) }},
		"behind a hot key":           {3 * room, 45_000, mixed(0.8, uniform(1), uniform(3*room))},
		"amid a long tail":           {3*room + 15_000, 20_000, mixed(0.3, scan, uniform(3*room))},
		"a loop":                     {2 * room, 10_000, loop(2 * room)},
		"a loop forty times as long": {40 * room, 80_000, loop(40 * room)},
	} {
		withTraffic(t, name, func(t *testing.T, tr *traffic) {
			if tr.run(load.reads, load.next); !tr.Stats().TooSmall {
				t.Fatalf("it is not found too small: %+v", tr.Stats())
			}
			tr.Resize(int64(load.keys))
			if ever := tr.run(10_000, load.next); ever || tr.Stats().EvictedAge != 0 {
				t.Errorf("with room for all, too small is %v: %+v", ever, tr.Stats())
			}
		})
	}
}

func TestTooSmallComesBackAfterAResizeThatIsNotEnough(t *testing.T) {
	withTraffic(t, "", func(t *testing.T, tr *traffic) {
		tr.run(10_000, uniform(4*room))
		tr.Resize(2 * room)
		if tr.run(20_000, uniform(4*room)); !tr.Stats().TooSmall {
			t.Errorf("it is not found too small: %+v", tr.Stats())
		}
	})
}

func TestTooSmallEndsWithinAMinuteOfTheLastEviction(t *testing.T) {
	withTraffic(t, "", func(t *testing.T, tr *traffic) {
		tr.run(10_000, uniform(2*room))
		if time.Sleep(29 * time.Second); !tr.Stats().TooSmall || tr.Stats().EvictedAge == 0 {
			t.Errorf("after a short pause: %+v", tr.Stats())
		}
		if time.Sleep(31 * time.Second); tr.Stats().TooSmall || tr.Stats().EvictedAge != 0 {
			t.Errorf("after a minute: %+v", tr.Stats())
		}
		tr.run(10_000, uniform(2*room))
		time.Sleep(time.Hour)
		if first := tr.Stats(); first.TooSmall || first.EvictedAge != 0 {
			t.Errorf("at the first look in an hour: %+v", first)
		}
	})
}

func TestMissesThatMoreRoomWouldNotSaveAreNoSignOfTooLittle(t *testing.T) {
	// Each pass of this loop evicts the keys that the next one misses.
	passes := func(between func(*traffic)) func(*traffic) bool {
		return func(tr *traffic) (ever bool) {
			for range 8 {
				ever = tr.run(2*room, loop(2*room)) || ever
				between(tr)
			}
			return ever
		}
	}
	eachKey := func(do func(tr *traffic, key int)) func(*traffic) {
		return func(tr *traffic) {
			for key := range 2 * room {
				do(tr, key)
			}
		}
	}
	for name, everTooSmall := range map[string]func(*traffic) bool{
		"a scan":      func(tr *traffic) bool { return tr.run(20_000, scan) },
		"a long tail": func(tr *traffic) bool { return tr.run(40_000, mixed(0.3, scan, uniform(room/2))) },
		"a few misses among many hits": func(tr *traffic) bool {
			tr.run(100_000, mixed(0.8, uniform(1), uniform(room+10)))
			return tr.Stats().TooSmall
		},
		"expiry": func(tr *traffic) bool {
			tr.ttl = 2 * time.Second
			return passes(func(*traffic) { time.Sleep(2 * time.Second) })(tr)
		},
		"Clear":   passes((*traffic).Clear),
		"Suspect": passes((*traffic).Suspect),
		"deletes": passes(eachKey((*traffic).Delete)),
		"writes": func(tr *traffic) bool {
			for range 8 {
				eachKey(func(tr *traffic, key int) { tr.store(key, true) })(tr)
			}
			return tr.Stats().TooSmall
		},
		"a shrink that leaves enough": func(tr *traffic) bool {
			tr.run(room, scan)
			tr.Resize(room / 2)
			return tr.Stats().EvictedAge != 0 || tr.run(10_000, uniform(room/4))
		},
	} {
		withTraffic(t, name, func(t *testing.T, tr *traffic) {
			if everTooSmall(tr) || tr.Stats().Evictions == 0 {
				t.Errorf("it was found too small, or evicted nothing: %+v", tr.Stats())
			}
		})
	}
}

func TestTheAgeOfEvictedEntriesIsTheirMedian(t *testing.T) {
	withTraffic(t, "", func(t *testing.T, tr *traffic) {
		if tr.run(room, scan); tr.Stats().EvictedAge != 0 {
			t.Errorf("before any eviction: %+v", tr.Stats())
		}
		time.Sleep(10 * time.Minute)
		// The window's tenth of the room is taken from the old entries, and then a few new ones leave it.
		if tr.run(room/10+room/25, scan); tr.Stats().EvictedAge.Round(time.Minute) != 10*time.Minute {
			t.Errorf("after evicting entries of ten minutes ago: %+v", tr.Stats())
		}
		// Most of a scan goes as it leaves the window, which takes 50 reads.
		if tr.run(5000, scan); tr.Stats().EvictedAge < 30*time.Millisecond || tr.Stats().EvictedAge > 70*time.Millisecond {
			t.Errorf("in a scan: %+v", tr.Stats())
		}
	})
}
