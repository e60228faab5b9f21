package main

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/viccon/sturdyc"

	"github.com/tiercache/tiercache/bench/internal/drill"
	"github.com/tiercache/tiercache/tiered"
)

// openSturdyc refreshes in the background around the TTL, and keeps the old value for as long as tiercache does.
func openSturdyc(env drill.Env) (drill.Instance, error) {
	const shards, evictPercent, retryDelay = 10, 10, 10 * time.Millisecond
	life, earliest := env.TTL+env.StaleFor, env.TTL*9/10
	storage := redisStorage{tunedClient(env), life}
	cache := sturdyc.New[drill.Row](env.Room(), shards, life, evictPercent,
		sturdyc.WithEarlyRefreshes(earliest, env.TTL, life, retryDelay),
		sturdyc.WithDistributedStorageEarlyRefreshes(storage, earliest),
		sturdyc.WithMissingRecordStorage(),
		sturdyc.WithLog(&sturdyc.NoopLogger{}),
	)
	return drill.Instance{
		Get: func(ctx context.Context, id int64) (drill.Row, error) {
			row, err := cache.GetOrFetch(ctx, keyOf(id), func(ctx context.Context) (drill.Row, error) {
				row, err := env.Load(ctx, id)
				if errors.Is(err, tiered.ErrNotFound) {
					err = sturdyc.ErrNotFound
				}
				return row, err
			})
			switch {
			case errors.Is(err, sturdyc.ErrMissingRecord):
				err = tiered.ErrNotFound
			case errors.Is(err, sturdyc.ErrOnlyCachedRecords):
				err = nil
			}
			return row, err
		},
		Write: func(ctx context.Context, row drill.Row) error {
			err := storage.client.Del(ctx, keyOf(row.ID)).Err()
			cache.Set(keyOf(row.ID), row)
			return err
		},
		Close: func() { storage.client.Close() },
	}, nil
}

// redisStorage is the second tier that sturdyc leaves to its users. Its interface has no way to report an error.
type redisStorage struct {
	client *redis.Client
	ttl    time.Duration
}

func (s redisStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.client.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s redisStorage) Set(ctx context.Context, key string, value []byte) {
	s.client.Set(ctx, key, value, s.ttl)
}

func (s redisStorage) Delete(ctx context.Context, key string) { s.client.Del(ctx, key) }

func (s redisStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	values := map[string][]byte{}
	for _, key := range keys {
		if value, ok := s.Get(ctx, key); ok {
			values[key] = value
		}
	}
	return values
}

func (s redisStorage) SetBatch(ctx context.Context, values map[string][]byte) {
	for key, value := range values {
		s.Set(ctx, key, value)
	}
}

func (s redisStorage) DeleteBatch(ctx context.Context, keys []string) { s.client.Del(ctx, keys...) }
