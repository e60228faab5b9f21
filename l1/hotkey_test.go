package l1_test

import (
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/tiercache/tiercache/l1"
)

// manyHits is enough for some to be sampled.
const manyHits = 500

func TestHotKeysSeeEveryWrite(t *testing.T) {
	c := newCache(t, l1.Config{MaxBytes: 64 << 10})
	const keys = 40
	wantAll := func(key, value int) {
		t.Helper()
		for range manyHits {
			if e := c.Get(key); e == nil || e.Value != value {
				t.Fatalf("key %d has %+v, want %d", key, e, value)
			}
		}
	}
	for key := range keys {
		put(c, key, key, 1)
		wantAll(key, key)
		put(c, key, -key, 200) // too large for the old node
		wantAll(key, -key)
	}
	for key := range keys {
		wantAll(key, -key)
		if c.Delete(key); c.Get(key) != nil {
			t.Fatalf("key %d is still there", key)
		}
	}
}

func TestAHotKeyIsFreedWithItsEntry(t *testing.T) {
	type bigKey [1024]byte
	c, err := l1.New[*bigKey, int](l1.Config{MaxEntries: 10})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	store := func(key *bigKey) {
		c.Store(key, l1.Entry[int]{Expires: time.Hour, StaleUntil: time.Hour}, 0)
		c.Settle()
	}
	hot := new(bigKey)
	store(hot)
	for range manyHits {
		c.Get(hot)
	}
	c.Delete(hot)
	held := weak.Make(hot)
	for range 10 { // pushes its node out of the window
		store(new(bigKey))
	}
	if runtime.GC(); held.Value() != nil {
		t.Error("the deleted key is still in memory")
	}
}
