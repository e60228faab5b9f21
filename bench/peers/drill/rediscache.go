package main

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/go-redis/cache/v9"
	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/bench/internal/drill"
)

func keyOf(id int64) string { return strconv.FormatInt(id, 10) }

func stockClient(env drill.Env) *redis.Client {
	return redis.NewClient(&redis.Options{Addr: env.RedisAddr})
}

// tunedClient gives each command the time that tiercache gives a read, and no retries.
func tunedClient(env drill.Env) *redis.Client {
	timeout := cmp.Or(env.RedisTimeout, 100*time.Millisecond)
	return redis.NewClient(&redis.Options{
		Addr:                  env.RedisAddr,
		DialTimeout:           timeout,
		ReadTimeout:           timeout,
		WriteTimeout:          timeout,
		PoolSize:              512, // so that commands do not wait for a connection as well
		PoolTimeout:           timeout,
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
	})
}

func openRedisCache(connect func(drill.Env) *redis.Client) func(drill.Env) (drill.Instance, error) {
	return func(env drill.Env) (drill.Instance, error) {
		client := connect(env)
		rows := cache.New(&cache.Options{Redis: client, LocalCache: cache.NewTinyLFU(env.Room(), env.TTL)})
		ttl := max(env.TTL, time.Second) // it takes anything shorter for an hour
		return drill.Instance{
			Get: func(ctx context.Context, id int64) (row drill.Row, err error) {
				load := func(*cache.Item) (any, error) { return loadOrAbsent(ctx, env, id) }
				err = rows.Once(&cache.Item{Ctx: ctx, Key: keyOf(id), Value: &row, TTL: ttl, Do: load})
				return unlessAbsent(row, err)
			},
			Write: func(ctx context.Context, row drill.Row) error {
				return rows.Set(&cache.Item{Ctx: ctx, Key: keyOf(row.ID), Value: row, TTL: ttl})
			},
			Close: func() { client.Close() },
		}, nil
	}
}
