package l1_test

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/l1"
)

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestACacheGrowsWithItsContents(t *testing.T) {
	const caches = 50
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	for range caches {
		put(newCache(t, l1.Config{MaxBytes: 1 << 30}), 1, 1, 0)
	}
	if each := (liveHeap() - heap) / caches; each > 32<<10 {
		t.Errorf("a cache of one entry takes %d bytes", each)
	}
	if started := runtime.NumGoroutine() - goroutines; started >= 2*caches {
		t.Errorf("%d caches started %d goroutines", caches, started)
	}
}

func TestTheHeapFollowsMaxBytesUntilClose(t *testing.T) {
	const capacity = 4 << 20
	for _, size := range []int{0, 256, 8192} {
		synctest.Test(t, func(t *testing.T) {
			before := liveHeap()
			c, err := l1.New[int, []byte](l1.Config{MaxBytes: capacity})
			if err != nil {
				t.Fatal(err)
			}
			for key := range 3 * capacity / (size + 256) {
				c.Store(key, l1.Entry[[]byte]{Value: make([]byte, size), StaleUntil: time.Hour}, int64(size))
				c.Settle()
			}
			synctest.Wait()
			if ratio := float64(liveHeap()-before) / capacity; ratio < 0.75 || ratio > 1.5 {
				t.Errorf("with values of %d bytes the heap is %.2f times the capacity", size, ratio)
			}
			c.Close()
			if left := liveHeap() - before; left > capacity/32 {
				t.Errorf("with values of %d bytes, %d bytes are left after Close", size, left)
			}
			runtime.KeepAlive(c)
		})
	}
}

func TestAHitAllocatesNothingAndAWriteOnce(t *testing.T) {
	c := newCache(t, l1.Config{MaxEntries: 10})
	if got := testing.AllocsPerRun(100, func() { put(c, 1, 1, 0) }); got != 1 {
		t.Errorf("a write allocates %v times", got)
	}
	if got := testing.AllocsPerRun(100, func() { c.Get(1) }); got != 0 {
		t.Errorf("a hit allocates %v times", got)
	}
}

func TestReadsDoNotKeepTheCallersKey(t *testing.T) {
	const keys = 1000
	c, err := l1.New[string, int](l1.Config{MaxEntries: keys})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for i := range keys {
		c.Store(strconv.Itoa(i), l1.Entry[int]{Value: i, Expires: time.Hour, StaleUntil: time.Hour}, 0)
	}
	buffer := make([]byte, 0, 8)
	for i := range 100 * keys {
		buffer = strconv.AppendInt(buffer[:0], int64(i%keys), 10)
		key := unsafe.String(&buffer[0], len(buffer))
		if e := c.Get(key); e == nil || e != c.Peek(key) || e.Value != i%keys {
			t.Fatalf("key %s has %+v", key, e)
		}
	}
	for _, hot := range c.Hottest(keys, func(*l1.Entry[int]) bool { return true }) {
		if unsafe.StringData(hot.Key) == &buffer[0] {
			t.Fatal("the hot set has the caller's buffer")
		}
	}
}
