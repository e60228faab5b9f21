package drill

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// Tiercache is this library, with default settings but for those in [Settings].
func Tiercache() Contender {
	return Contender{Name: "tiercache", Open: openTiercache, Bound: true, Cluster: &ClusterKeys{
		Row: func(id int64) string { return fmt.Sprintf("tiercache:@rows:%d", id) },
		Log: "tiercache:#{tiercache}:log",
	}}
}

func openTiercache(env Env) (Instance, error) {
	group, err := tiered.NewGroup(tiered.GroupConfig{
		Redis:   l2.Config{Prefix: "tiercache", URL: env.RedisURL, Timeout: env.RedisTimeout},
		Degrade: degrade.Config{Rate: float64(env.Budget), Burst: env.Burst, MaxConcurrent: env.Concurrency, Instances: env.Fleet},
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return Instance{}, err
	}
	cache, err := tiered.New(group, tiered.Config[int64, Row]{
		Name:       "rows",
		Load:       env.Load,
		LoadMany:   env.Query,
		BatchSize:  warmBatch,
		TTL:        env.TTL,
		StaleFor:   env.StaleFor,
		Revalidate: env.Revalidate,
		MaxEntries: int64(env.Room()),
		Version:    func(row Row) int64 { return row.Version },
		Filter:     &tiered.Filter[int64]{Keys: env.allIDs, Capacity: env.Keys},
	})
	if err == nil {
		err = cache.RebuildFilter(context.Background())
	}
	if err != nil {
		return Instance{}, errors.Join(err, group.Close())
	}
	return Instance{
		Get: cache.Get,
		Write: func(ctx context.Context, row Row) error {
			if err := cache.Set(ctx, row.ID, row); !errors.Is(err, tiered.ErrPending) {
				return err
			}
			return nil
		},
		GetMany: cache.GetMany,
		Level:   group.Level,
		Close:   func() { group.Close() },
	}, nil
}

// Load reads one row, and returns tiered.ErrNotFound if it is absent.
func (e Env) Load(ctx context.Context, id int64) (Row, error) {
	rows, err := e.Query(ctx, []int64{id})
	row, found := rows[id]
	if err == nil && !found {
		err = tiered.ErrNotFound
	}
	return row, err
}

// Room is a number of entries at which no cache evicts a row.
func (e Env) Room() int { return max(4*e.Keys, 100_000) }

func (e Env) allIDs(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for id := range int64(e.Keys) {
			if !yield(id, nil) {
				return
			}
		}
	}
}
