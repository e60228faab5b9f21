package l1_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/l1"
)

type cache = l1.Cache[int, int]

func newCache(t *testing.T, cfg l1.Config) *cache {
	t.Helper()
	c, err := l1.New[int, int](cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func put(c *cache, key, value int, size int64) {
	c.Store(key, l1.Entry[int]{Value: value, Resets: c.Resets(), Expires: c.Now() + time.Minute, StaleUntil: c.Now() + time.Hour}, size)
	c.Settle()
}

func Example() {
	c, err := l1.New[string, int](l1.Config{MaxEntries: 100})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	deadline := c.Now() + time.Minute
	c.Store("answer", l1.Entry[int]{Value: 42, Resets: c.Resets(), Expires: deadline, StaleUntil: deadline}, 8)
	c.Settle()
	fmt.Println(c.Get("answer").Value)
	// Output: 42
}

func TestNeverAnOlderValueUnderEviction(t *testing.T) {
	c := newCache(t, l1.Config{MaxBytes: 64 << 10})
	var writers sync.WaitGroup
	for writer := range 4 {
		writers.Go(func() {
			random, latest := rand.New(rand.NewPCG(1, uint64(writer))), map[int]int{}
			for i := 1; i <= 10_000; i++ {
				key := 4*random.IntN(100) + writer
				switch e := c.Get(key); {
				case e != nil && e.Value != latest[key]:
					t.Errorf("key %d has %d, want %d", key, e.Value, latest[key])
				case random.IntN(4) == 0:
					c.Delete(key)
					delete(latest, key)
				default:
					put(c, key, i, random.Int64N(1000))
					latest[key] = i
				}
			}
		})
	}
	writers.Wait()
	if c.Stats().Evictions == 0 {
		t.Fatal("nothing was evicted")
	}
	for key := range 400 {
		c.Delete(key)
	}
	if s := c.Stats(); s.Entries != 0 || s.Used != 0 {
		t.Fatalf("an empty cache has %+v", s)
	}
}

func TestKeepsAllThatFitsAndNoMore(t *testing.T) {
	for _, capacity := range []int64{1, 2, 10, 40_000} {
		synctest.Test(t, func(t *testing.T) {
			c := newCache(t, l1.Config{MaxEntries: capacity})
			for round := range 2 {
				for key := range int(capacity) {
					put(c, round*int(capacity)+key, 0, 0)
				}
				synctest.Wait()
				if s := c.Stats(); s.Entries != capacity || round == 0 && s.Evictions != 0 {
					t.Fatalf("capacity %d, round %d: %+v", capacity, round, s)
				}
			}
		})
	}
}

func TestValuesThatGrowStayWithinTheCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, l1.Config{MaxBytes: 1 << 20})
		for _, size := range []int64{10, 10_000, 2 << 20} {
			for key := range 1000 {
				put(c, key, 0, size)
			}
			synctest.Wait()
			if s := c.Stats(); s.Used > s.Capacity {
				t.Fatalf("values of %d bytes: %+v", size, s)
			}
		}
	})
}

func TestSuspectHidesAndClearRemoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, l1.Config{MaxEntries: 10})
		put(c, 1, 1, 0)
		c.Suspect()
		if c.Get(1) != nil || c.Peek(1) == nil {
			t.Fatal("a suspect entry must show to Peek alone")
		}
		c.Clear()
		put(c, 2, 2, 0)
		if c.Peek(1) != nil {
			t.Fatal("a cleared entry shows")
		}
		for _, step := range []struct {
			wait time.Duration
			left int64
		}{{2 * time.Second, 1}, {61 * time.Minute, 0}} {
			time.Sleep(step.wait)
			if got := c.Stats().Entries; got != step.left {
				t.Fatalf("%d entries after %v, want %d", got, step.wait, step.left)
			}
		}
	})
}

func TestHottestFollowsTheTraffic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, l1.Config{MaxEntries: 1000})
		for key := range 100 {
			put(c, key, 0, 0)
		}
		hottest := func() (keys string) {
			for _, hot := range c.Hottest(2, func(*l1.Entry[int]) bool { return true }) {
				keys += strconv.Itoa(hot.Key)
			}
			return keys
		}
		read := func(key, times int) {
			put(c, key, 0, 0)
			for range times {
				c.Get(key)
			}
		}
		read(3, 20_000)
		read(5, 5000)
		if got := hottest(); got != "35" {
			t.Fatalf("hottest are %s", got)
		}
		time.Sleep(2 * time.Minute)
		read(7, 5000)
		if got := hottest(); got != "73" {
			t.Fatalf("hottest are %s", got)
		}
	})
}

func TestAKeyNeverVanishesWhileItIsReplaced(t *testing.T) {
	c := newCache(t, l1.Config{MaxBytes: 64 << 20})
	put(c, 1, 0, 1)
	var replaced atomic.Bool
	go func() {
		defer replaced.Store(true)
		for i := range 10_000 {
			put(c, 1, i, int64(i%2)*500) // unlike sizes, so each needs a new node
		}
	}()
	missed := 0
	for !replaced.Load() {
		if c.Peek(1) == nil {
			missed++
		}
	}
	if missed > 0 {
		t.Errorf("Peek found nothing %d times", missed)
	}
}
