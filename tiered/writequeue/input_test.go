package writequeue_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

func TestWriteThatOutlivesItsCallKeepsItsKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	var slow atomic.Bool
	connecting := f.newGate()
	client := f.client(redis.Options{Addr: f.server.Addr(), OnConnect: func(context.Context, *redis.Conn) error {
		if slow.Load() {
			connecting.pass()
		}
		return nil
	}})
	a := f.start(testConfig{Client: client, Lease: patience, Timeout: patience})
	f.set(a, "tea", 1)
	slow.Store(true)
	f.must(f.server.Client().ClientKillByFilter(t.Context(), "type", "normal").Err())

	buffer := []byte("tea")
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		<-connecting.reached
		cancel()
	}()
	f.wantError(a.Set(ctx, unsafe.String(&buffer[0], len(buffer)), 2), context.Canceled)
	copy(buffer, "jam") // as a server does for its next request
	connecting.open()

	f.set(a, "tea", 3)
	f.drain(f.start(testConfig{Apply: f.apply}))
	f.wantApplied("jam")
	f.wantApplied("tea", 1, 2, 3)
}

func TestValueThatJSONWouldAlterNeverReachesTheDatabase(t *testing.T) {
	t.Parallel()
	type row = map[string]any
	f := newFleet(t)
	cache, err := tiered.New(f.newCache().Group(), tiered.Config[string, row]{Name: "rows", TTL: time.Hour})
	f.must(err)
	q, err := writequeue.New(cache, writequeue.Config[string, row]{Partitions: 1, Timeout: patience})
	f.must(err)
	defer q.Close()

	f.wantError(q.Set(t.Context(), "k", row{"id": int64(9007199254740993)}), tiered.ErrInvalidValue)
	f.wantError(q.Set(t.Context(), "k", row{"name": "caf\xe9"}), tiered.ErrInvalidValue)
	f.must(q.Set(t.Context(), "k", row{"id": 7, "name": "café"}))
	if stats, err := q.Stats(t.Context()); err != nil || stats.Waiting != 1 {
		t.Fatalf("got %+v and error %v, want one waiting write", stats, err)
	}
}
