package valuetype

import (
	"encoding/json"
	"fmt"
	"math/big"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// wantTrueHeap measures a megabyte of values as JSON decodes them, and as Keep makes them.
func wantTrueHeap[V any](t *testing.T, name string, value V) {
	t.Helper()
	plan := For[V]()
	measure := func(how string, build func() V) {
		t.Helper()
		values := make([]V, 1+(1<<20)/plan.HeapBytes(build()))
		before, estimate := liveHeap(), int64(0)
		for i := range values {
			values[i] = build()
			estimate += plan.HeapBytes(values[i])
		}
		ratio := float64(estimate) / float64(liveHeap()-before)
		runtime.KeepAlive(values)
		runtime.KeepAlive(value)
		if ratio < 0.8 || ratio > 1.25 {
			t.Errorf("%s, %s: the estimate is %.2f times the heap", name, how, ratio)
		}
	}
	measure("decoded", func() V { return roundTrip(t, value) })
	measure("kept", func() V { return plan.Keep(roundTrip(t, value)) })
}

func roundTrip[V any](t *testing.T, value V) (decoded V) {
	t.Helper()
	data, err := json.Marshal(&value)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil {
		t.Error(err)
	}
	return decoded
}

type (
	small struct {
		ID   int
		Name string
	}
	tree struct {
		Name     string
		Children []*tree
		ByLevel  map[int8]tree
	}
)

func mapOfSize[K comparable, V any](size int, entry func(int) (K, V)) map[K]V {
	m := map[K]V{}
	for i := range size {
		key, value := entry(i)
		m[key] = value
	}
	return m
}

func TestHeapBytesMatchesTheRuntime(t *testing.T) {
	for _, size := range []int{17, 100, 3500, 33_000} {
		wantTrueHeap(t, fmt.Sprint("string of ", size), strings.Repeat("x", size))
		wantTrueHeap(t, fmt.Sprint("slice of ", size), make([]int32, size))
	}
	for _, size := range []int{0, 1, 8, 9, 15, 100, 896, 897, 1792, 3700, 20_000} {
		wantTrueHeap(t, fmt.Sprint("integer map of ", size), mapOfSize(size, func(i int) (int, int32) { return i, 1 }))
	}
	for _, size := range []int{3, 300} {
		wantTrueHeap(t, fmt.Sprint("string map of ", size), mapOfSize(size, func(i int) (string, string) { return fmt.Sprint("key", i), "some value" }))
		wantTrueHeap(t, fmt.Sprint("map of large values of ", size), mapOfSize(size, func(i int) (int, [20]int) { return i, [20]int{} }))
		wantTrueHeap(t, fmt.Sprint("object of ", size), mapOfSize(size, func(i int) (string, any) {
			return fmt.Sprint("key", i), []any{1.5, "some text", true, map[string]any{"a": i}, []any{i, "b"}}[i%5]
		}))
	}
	wantTrueHeap(t, "pointers", []*small{{Name: "first name"}, {Name: "another name"}, nil})
	wantTrueHeap(t, "tree", &tree{Name: "root", Children: []*tree{{Name: "leaf"}}, ByLevel: map[int8]tree{1: {}}})
	wantTrueHeap(t, "times", []time.Time{time.Now(), time.Now().In(time.FixedZone("IST", 19800))})
}

func TestHeapBytesEndsOnCycles(t *testing.T) {
	type ring struct{ next, previous *ring }
	for _, size := range []int{1, 1000} {
		first := &ring{}
		last := first
		for range size - 1 {
			last.next = &ring{previous: last}
			last = last.next
		}
		last.next, first.previous = first, last
		if got := For[*ring]().HeapBytes(first); got != int64(16*size) {
			t.Errorf("a ring of %d holds %d bytes", size, got)
		}
	}
	object, array := map[string]any{}, make([]any, 1)
	object["self"], object["array"], array[0] = object, array, array
	if got := For[any]().HeapBytes(object); got < 300 || got > 600 {
		t.Errorf("a cyclic object holds %d bytes", got)
	}
}

func TestHeapBytesLeavesOutWhatIsShared(t *testing.T) {
	type service struct {
		mu    sync.Mutex
		table map[int]int
	}
	type row struct {
		At      time.Time
		Zone    *time.Location
		From    netip.Addr
		Service *service
		Label   fmt.Stringer
	}
	zone := time.FixedZone("CET", 3600)
	value := row{time.Now().In(zone), zone, netip.MustParseAddr("::1"), &service{table: map[int]int{1: 1}}, zone}
	value.Service.mu.Lock()
	defer value.Service.mu.Unlock()
	if got := For[row]().HeapBytes(value); got != 0 {
		t.Errorf("%d bytes, want none", got)
	}
	if got := For[fmt.Stringer]().HeapBytes(new(big.Int)); got != 32 {
		t.Errorf("%d bytes behind an interface with methods, want 32", got)
	}
}

// listed refers to the catalogue that it is in, and wrapped is nothing but what it hides.
type (
	listed struct {
		ID        int
		catalogue *map[int]string
	}
	wrapped struct{ text *string }
)

func (l listed) String() string                { return (*l.catalogue)[l.ID] }
func (w wrapped) MarshalText() ([]byte, error) { return []byte(*w.text), nil }

func TestHeapBytesFollowsOnlyTheHiddenPointersThatAValueOwns(t *testing.T) {
	text := strings.Repeat("x", 1<<20)
	if got := For[listed]().HeapBytes(listed{1, &map[int]string{1: text}}); got != 0 {
		t.Errorf("a row is charged %d bytes for its catalogue", got)
	}
	if got := For[wrapped]().HeapBytes(wrapped{&text}); got < 1<<20 {
		t.Errorf("a wrapped megabyte is charged %d bytes", got)
	}
}
