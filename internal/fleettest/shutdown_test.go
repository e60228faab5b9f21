package fleettest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// heldLoads has the load of key 20 wait for release or for its context, and then read key 21 through the cache.
type heldLoads struct {
	in               *instance
	reached, release chan struct{}
}

func newHeldLoads() *heldLoads {
	return &heldLoads{reached: make(chan struct{}), release: make(chan struct{})}
}

func (h *heldLoads) configure(cfg *tiered.Config[int, row]) {
	load := cfg.Load
	cfg.LoadTimeout, cfg.LoadMany = patience, nil
	cfg.Load = func(ctx context.Context, key int) (row, error) {
		if key == 20 {
			close(h.reached)
			select {
			case <-h.release:
			case <-ctx.Done():
				return row{}, ctx.Err()
			}
			if _, err := h.in.Get(ctx, 21); err != nil {
				return row{}, err
			}
		}
		return load(ctx, key)
	}
}

func (h *heldLoads) begin(ctx context.Context, in *instance) <-chan error {
	h.in = in
	read := inBackground(func() error { _, err := in.Get(ctx, 20); return err })
	<-h.reached
	return read
}

func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func TestShutdownLetsLoadsEnd(t *testing.T) {
	t.Parallel()
	for name, reader := range map[string]context.Context{"shared": ctx, "NoStore": tiered.NoStore(ctx)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			held := newHeldLoads()
			_, a, _ := pair(t, l2.Config{}, held.configure)
			read := held.begin(reader, a)
			shutdown := inBackground(func() error { return a.Group().Shutdown(ctx) })
			key := 100
			eventually(t, func() error {
				key++
				if _, err := a.Get(reader, key); !errors.Is(err, tiered.ErrClosed) {
					return errors.New("new loads still start")
				}
				return nil
			})
			time.Sleep(50 * time.Millisecond)
			a.wantFrom(tiered.TierL1, 1)
			must(t, a.overwrite(2))
			close(held.release)
			must(t, <-read)
			must(t, <-shutdown)
			wantError(t, a.Delete(ctx, 1), tiered.ErrClosed)
			must(t, a.Group().Shutdown(ctx))
		})
	}
}

func TestShutdownWaitsForRedisToReturn(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t, l2.Config{})
	a.disconnect()
	wantError(t, a.overwrite(1), tiered.ErrPending)
	shutdown := inBackground(func() error { return a.Group().Shutdown(ctx) })
	time.Sleep(500 * time.Millisecond)
	a.link.Accept()
	must(t, <-shutdown)
	converge([]int{1}, b)
}

func TestShutdownSaysWhatItLeft(t *testing.T) {
	t.Parallel()
	held := newHeldLoads()
	_, a, _ := pair(t, l2.Config{}, held.configure)
	read := held.begin(ctx, a)
	a.link.Stall()
	wantError(t, a.overwrite(1, 2, 3), tiered.ErrPending)
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	err := a.Group().Shutdown(brief)
	wantError(t, err, context.DeadlineExceeded)
	wantError(t, err, tiered.ErrPending)
	if !strings.Contains(err.Error(), "1 loads") || !strings.Contains(err.Error(), "3 writes") {
		t.Errorf("got %q", err)
	}
	wantError(t, <-read, tiered.ErrClosed)
}

func TestShutdownLetsAnUpdateEnd(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t, l2.Config{})
	var shutdown <-chan error
	_, err := a.Update(ctx, 1, func(context.Context) (row, error) {
		shutdown = inBackground(func() error { return a.Group().Shutdown(ctx) })
		select {
		case <-plumbing.GroupOf(a.Group()).Done:
		case <-time.After(200 * time.Millisecond):
		}
		return a.db.commit(1, true), nil
	})
	must(t, err)
	must(t, <-shutdown)
	converge([]int{1}, b)

	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, _ = b.Update(ctx, 1, func(context.Context) (row, error) {
		err = b.Group().Shutdown(ended)
		return row{}, nil
	})
	if wantError(t, err, context.Canceled); !strings.Contains(err.Error(), "1 calls of Update") {
		t.Errorf("got %q", err)
	}
}

// lastHeartbeat is a go-redis hook that keeps a copy of the last heartbeat, which alone names the catalog.
type lastHeartbeat struct {
	callCounter
	args atomic.Pointer[[]any]
}

func (h *lastHeartbeat) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if slices.Contains(cmd.Args(), any(catalogKey)) {
			h.args.Store(new(slices.Clone(cmd.Args())))
		}
		return next(ctx, cmd)
	}
}

func TestHeartbeatThatArrivesAfterCloseListsNobody(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	stays := join(t, db, l2.Config{URL: server.URL()})
	client, sent := redis.NewClient(&redis.Options{Addr: server.Addr()}), new(lastHeartbeat)
	defer client.Close()
	client.AddHook(sent)
	leaves := join(t, db, l2.Config{Client: client})
	must(t, leaves.Group().Close())
	must(t, stays.Group().LiftLevel(ctx)) // its heartbeat tidies the roster

	must(t, server.Client().Do(ctx, *sent.args.Load()...).Err())
	members, roster := server.Client().ZRange(ctx, membersKey, 0, -1).Val(), server.Client().HKeys(ctx, rosterKey).Val()
	if want := []string{stays.Group().Instance()}; !slices.Equal(members, want) || !slices.Equal(roster, want) {
		t.Errorf("the members are %q and the roster has %q, want %q", members, roster, want)
	}
}
