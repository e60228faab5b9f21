package l1_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/tiercache/tiercache/l1"
)

// The block profile shows where a goroutine has waited, however briefly.
func TestNoCallWaitsForRistretto(t *testing.T) {
	const entries = 40_000 // more than Ristretto's buffer holds
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	c := newCache(t, l1.Config{MaxEntries: entries})
	runtime.SetBlockProfileRate(1)
	defer runtime.SetBlockProfileRate(0)
	for key := range entries + entries/4 {
		put(c, key, 0, 0)
	}
	c.DeleteFunc(func(*l1.Entry[int]) bool { return true })

	count, _ := runtime.BlockProfile(nil)
	records := make([]runtime.BlockProfileRecord, count+100)
	count, _ = runtime.BlockProfile(records)
	for _, record := range records[:count] {
		stack := functionsOf(record.Stack())
		if strings.Contains(stack, t.Name()) && strings.Contains(stack, "ristretto") && strings.HasPrefix(stack, "runtime.chan") {
			t.Errorf("waited %d times in\n%s", record.Count, stack)
		}
	}
}

func functionsOf(stack []uintptr) string {
	var names []string
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		names = append(names, frame.Function)
	}
	return strings.Join(names, "\n")
}
