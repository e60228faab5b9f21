//go:build !race

// The race detector adds allocations of its own.

package bench

import (
	"context"
	"testing"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

func TestAMissThatEvictsAllocatesAtMostEightTimes(t *testing.T) {
	const misses = 2000
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		t.Fatal(err)
	}
	defer group.Close()
	c, err := tiered.New(group, tiered.Config[int, string]{
		Name: "c", TTL: time.Hour, MaxEntries: misses / 2,
		Load: func(context.Context, int) (string, error) { return "a value to copy", nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	key := 0
	scan := func() {
		for range misses {
			key++
			_, _ = c.Get(t.Context(), key)
		}
	}
	if each := testing.AllocsPerRun(3, scan) / misses; each > 8 || c.Stats().Answers.Source != 4*misses {
		t.Errorf("each of %d misses allocates %.1f times", c.Stats().Answers.Source, each)
	}
}
