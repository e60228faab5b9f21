package l1_test

import (
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"weak"

	"github.com/tiercache/tiercache/l1"
)

func TestStringKeysOfEveryLengthAreKeptApart(t *testing.T) {
	type name string
	c, err := l1.New[name, int](l1.Config{MaxEntries: 1 << 20})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	// There are enough of them for some to share a bucket and a byte of their hashes.
	keys := []name{""}
	for length := 1; length <= 80; length++ {
		same := strings.Repeat("\x00", length)
		keys = append(keys, name(same))
		for _, at := range slices.Compact([]int{0, length / 2, length - 1}) {
			for b := 1; b < 256; b++ {
				keys = append(keys, name(same[:at]+string([]byte{byte(b)})+same[at+1:]))
			}
		}
	}
	for i, key := range keys {
		c.Store(key, l1.Entry[int]{Value: i, Expires: time.Hour, StaleUntil: time.Hour}, 0)
	}
	for i, key := range keys {
		if e := c.Get(key); e == nil || e.Value != i {
			t.Fatalf("key %q has %+v, want %d", key, e, i)
		}
	}
	if listed := slices.Sorted(c.Keys()); !slices.Equal(listed, slices.Sorted(slices.Values(keys))) {
		t.Errorf("the cache lists %d keys that are not the %d stored", len(listed), len(keys))
	}
}

func TestAListedKeyDoesNotKeepItsValueAlive(t *testing.T) {
	type value [1024]byte
	c, err := l1.New[string, *value](l1.Config{MaxEntries: 10})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	stored := new(value)
	c.Store("key", l1.Entry[*value]{Value: stored, StaleUntil: time.Hour}, 0)
	listed, hot := slices.Collect(c.Keys()), c.Hottest(1, func(*l1.Entry[*value]) bool { return true })
	c.Delete("key")
	held := weak.Make(stored)
	if runtime.GC(); held.Value() != nil {
		t.Error("the deleted value is still in memory")
	}
	if listed[0] != "key" || hot[0].Key != "key" {
		t.Errorf("the keys are %q and %q", listed[0], hot[0].Key)
	}
}
