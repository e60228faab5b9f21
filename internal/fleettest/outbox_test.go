package fleettest

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// These tests keep the cores busy, so they do not run beside others, whose Redis would seem to have gone silent.

// wantOnlyWrittenKeysGone is for a pair, after a has overwritten the keys and none below 10.
func wantOnlyWrittenKeysGone(server *redistest.Server, keys []int, a, b *instance) {
	a.t.Helper()
	settle(a, b)
	sample := []int{keys[0], keys[len(keys)/2], keys[len(keys)-1]}
	converge(sample, b)
	join(a.t, a.db, l2.Config{URL: server.URL()}).wantFrom(tiered.TierL2, span(0, 10)...)
	a.wantFrom(tiered.TierL1, span(0, 10)...)
}

func cacheSample(keys []int, in *instance) {
	in.t.Helper()
	in.wantCurrent(keys[0], keys[len(keys)/2], keys[len(keys)-1])
}

func TestBurstOfDeletesClearsNothingElse(t *testing.T) {
	server, a, b := pair(t, l2.Config{})
	writer := join(t, a.db, l2.Config{URL: server.URL(), Timeout: defaultTimeout})
	keys := span(100, 20_100)
	cacheSample(keys, b)
	var writers sync.WaitGroup
	for _, key := range keys[:8000] { // the race detector allows few more goroutines
		writers.Go(func() {
			for ; key <= keys[len(keys)-1]; key += 8000 {
				if err := writer.overwrite(key); err != nil && !errors.Is(err, tiered.ErrPending) {
					t.Error(err)
				}
			}
		})
	}
	writers.Wait()
	settle(writer)
	wantOnlyWrittenKeysGone(server, keys, a, b)
}

// cancelAt is a go-redis hook that cancels a context when a command names a key.
type cancelAt struct {
	callCounter
	key    string
	cancel atomic.Pointer[context.CancelFunc]
}

func (h *cancelAt) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		for _, arg := range cmd.Args() {
			if cancel := h.cancel.Load(); cancel != nil && arg == h.key {
				(*cancel)()
			}
		}
		return next(ctx, cmd)
	}
}

func TestDeleteCancelledMidwayClearsNothingElse(t *testing.T) {
	server, _, b := pair(t, l2.Config{})
	keys, hook := span(100, 20_100), &cancelAt{key: entryKey(2000)}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	client.AddHook(hook)
	a := join(t, b.db, l2.Config{Client: client})
	a.wantCurrent(span(0, 10)...)
	cacheSample(keys, b)
	for _, key := range keys {
		a.db.commit(key, true)
	}
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	hook.cancel.Store(&cancel)
	wantError(t, a.Delete(brief, keys...), tiered.ErrPending)
	wantOnlyWrittenKeysGone(server, keys, a, b)
}

// The flush is longer than the log, and the other instance comes back only after it.
func TestLongOutageOfWritesCostsNoReload(t *testing.T) {
	server, a, b := pair(t, l2.Config{LogLength: 10_000})
	keys := span(100, 30_100)
	cacheSample(keys, b)
	a.disconnect()
	b.disconnect()
	wantError(t, a.overwrite(keys...), tiered.ErrPending)
	restartIntact(server)
	a.link.Accept()
	settle(a)
	b.link.Accept()
	settle(b)
	b.wantFrom(tiered.TierL2, span(0, 10)...)
	wantOnlyWrittenKeysGone(server, keys, a, b)
}
