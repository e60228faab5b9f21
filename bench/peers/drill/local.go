package main

import (
	"context"
	"errors"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"

	"github.com/tiercache/tiercache/bench/internal/drill"
	"github.com/tiercache/tiercache/tiered"
)

// absent is cached for a row that does not exist, by the peers that have no notion of one.
var absent = drill.Row{ID: -1}

func loadOrAbsent(ctx context.Context, env drill.Env, id int64) (drill.Row, error) {
	row, err := env.Load(ctx, id)
	if errors.Is(err, tiered.ErrNotFound) {
		return absent, nil
	}
	return row, err
}

func unlessAbsent(row drill.Row, err error) (drill.Row, error) {
	if err == nil && row == absent {
		err = tiered.ErrNotFound
	}
	return row, err
}

// openOtter refreshes in the background after the TTL, and keeps the old value for as long as tiercache does.
func openOtter(env drill.Env) (drill.Instance, error) {
	cache, err := otter.New(&otter.Options[int64, drill.Row]{
		MaximumSize:       env.Room(),
		ExpiryCalculator:  otter.ExpiryWriting[int64, drill.Row](env.TTL + env.StaleFor),
		RefreshCalculator: otter.RefreshWriting[int64, drill.Row](env.TTL),
		Logger:            &otter.NoopLogger{},
	})
	loader := otter.LoaderFunc[int64, drill.Row](func(ctx context.Context, id int64) (drill.Row, error) {
		return loadOrAbsent(ctx, env, id)
	})
	return drill.Instance{
		Get: func(ctx context.Context, id int64) (drill.Row, error) {
			return unlessAbsent(cache.Get(ctx, id, loader))
		},
		Write: func(_ context.Context, row drill.Row) error { cache.Set(row.ID, row); return nil },
		Close: func() { cache.StopAllGoroutines() },
	}, err
}

// openRistretto is plain cache-aside: Ristretto has no loader.
func openRistretto(env drill.Env) (drill.Instance, error) {
	room := int64(env.Room())
	cache, err := ristretto.NewCache(&ristretto.Config[int64, drill.Row]{
		NumCounters: 10 * room, MaxCost: room, BufferItems: 64, IgnoreInternalCost: true,
	})
	return drill.Instance{
		Get: func(ctx context.Context, id int64) (drill.Row, error) {
			if row, ok := cache.Get(id); ok {
				return unlessAbsent(row, nil)
			}
			row, err := loadOrAbsent(ctx, env, id)
			if err == nil {
				cache.SetWithTTL(id, row, 1, env.TTL)
			}
			return unlessAbsent(row, err)
		},
		Write: func(_ context.Context, row drill.Row) error {
			cache.SetWithTTL(row.ID, row, 1, env.TTL)
			cache.Wait()
			return nil
		},
		Close: cache.Close,
	}, err
}
