package redisconn

import (
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
)

func TestFirstCallAfterManyFailedDialsSucceeds(t *testing.T) {
	server := redistest.Start(t)
	server.Kill()
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), PoolSize: 2, MaxRetries: -1, DialerRetries: 1, ReadTimeout: time.Minute})
	defer client.Close()
	client.AddHook(keepDialling{})
	for range 20 {
		if err := client.Ping(t.Context()).Err(); !errors.Is(err, syscall.ECONNREFUSED) {
			t.Fatalf("got %v, want the dial's error", err)
		}
	}
	server.Restart()
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
}
