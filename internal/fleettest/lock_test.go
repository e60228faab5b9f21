package fleettest

import (
	"context"
	"io"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// lostReply is a client's hook that loses the first reply to a command with the given argument, as a cut connection would.
type lostReply struct {
	callCounter
	argument string
	lost     atomic.Bool
}

func (h *lostReply) after(err error, cmds ...redis.Cmder) error {
	for _, cmd := range cmds {
		if err == nil && slices.Contains(cmd.Args(), any(h.argument)) && !h.lost.Swap(true) {
			cmd.SetErr(io.EOF)
			return io.EOF
		}
	}
	return err
}

func (h *lostReply) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error { return h.after(next(ctx, cmd), cmd) }
}

func (h *lostReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error { return h.after(next(ctx, cmds), cmds...) }
}

func TestALockCommandThatIsSentTwiceDoesNotLoseTheLock(t *testing.T) {
	for _, action := range []string{"take", "keep", "free"} {
		t.Run(action, func(t *testing.T) {
			t.Parallel()
			db, hook := newDatabase(), &lostReply{argument: action}
			client := redis.NewClient(&redis.Options{Addr: redistest.Start(t).Addr()})
			t.Cleanup(func() { _ = client.Close() })
			client.AddHook(hook)
			a := join(t, db, l2.Config{Client: client})

			_, err := a.Update(ctx, 1, func(context.Context) (row, error) { return db.commit(1, true), nil })
			must(t, err)
			if !hook.lost.Load() {
				t.Fatal("no reply was lost")
			}
			a.wantFrom(tiered.TierL1, 1)
		})
	}
}
