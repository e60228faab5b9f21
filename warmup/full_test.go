package warmup_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

func TestKeysStoredAheadOfReadsReplaceThoseThatNobodyReads(t *testing.T) {
	const capacity = 2000
	keys := make([]int, capacity/2)
	for i := range keys {
		keys[i] = i
	}
	for name, store := range map[string]func(*testing.T, *tiered.Cache[int, int]){
		"warm-up": func(t *testing.T, c *tiered.Cache[int, int]) { warm(t, c, warmup.Slice(c, keys)) },
		"Set": func(t *testing.T, c *tiered.Cache[int, int]) {
			for _, key := range keys {
				must(t, c.Set(t.Context(), key, 1))
				synctest.Wait()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCache(t, tiered.GroupConfig{}, tiered.Config[int, int]{
					Name: "c", TTL: time.Hour, MaxEntries: capacity,
					Load: func(context.Context, int) (int, error) { time.Sleep(time.Millisecond); return 1, nil },
				})
				for key := range capacity + capacity/5 {
					_, err := c.Get(t.Context(), -1-key)
					must(t, err)
				}
				store(t, c)
				_, err := c.GetMany(t.Context(), keys)
				must(t, err)
				if hits := c.Stats().Answers.L1; hits < capacity/2*2/3 {
					t.Errorf("%d of %d keys are in L1", hits, len(keys))
				}
			})
		})
	}
}
