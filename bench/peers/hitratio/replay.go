package main

import (
	"context"
	"time"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"

	"github.com/tiercache/tiercache/tiered"
)

// A replay reads a trace through a new cache of that many entries.
type replay func(trace []uint64, entries int) (misses int, err error)

func hitRatio(trace []uint64, entries int, through replay) (percent float64, err error) {
	misses, err := through(trace, entries)
	return 100 * float64(len(trace)-misses) / float64(len(trace)), err
}

func missesOfTiercache(trace []uint64, entries int) (misses int, err error) {
	group, err := tiered.NewGroup(tiered.GroupConfig{})
	if err != nil {
		return 0, err
	}
	defer group.Close()
	cache, err := tiered.New(group, tiered.Config[uint64, uint64]{
		Name:       "blocks",
		Load:       func(_ context.Context, block uint64) (uint64, error) { misses++; return block, nil },
		TTL:        24 * time.Hour,
		MaxEntries: int64(entries),
	})
	if err != nil {
		return 0, err
	}
	for _, block := range trace {
		if _, err := cache.Get(context.Background(), block); err != nil {
			return 0, err
		}
	}
	return misses, nil
}

func missesOfRistretto(trace []uint64, entries int) (misses int, err error) {
	cache, err := ristretto.NewCache(&ristretto.Config[uint64, uint64]{
		NumCounters:        10 * int64(entries),
		MaxCost:            int64(entries),
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return 0, err
	}
	defer cache.Close()
	for _, block := range trace {
		if _, ok := cache.Get(block); !ok {
			misses++
			cache.Set(block, block, 1)
			cache.Wait() // or a replay at full speed outruns the buffer of inserts
		}
	}
	return misses, nil
}

func missesOfOtter(trace []uint64, entries int) (misses int, err error) {
	cache, err := otter.New(&otter.Options[uint64, uint64]{
		MaximumSize: entries,
		Executor:    func(upkeep func()) { upkeep() }, // or eviction lags, and the cache holds more than its size
	})
	if err != nil {
		return 0, err
	}
	defer cache.StopAllGoroutines()
	for _, block := range trace {
		if _, ok := cache.GetIfPresent(block); !ok {
			misses++
			cache.Set(block, block)
		}
	}
	return misses, nil
}
