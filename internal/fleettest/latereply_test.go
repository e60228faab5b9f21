package fleettest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// lateReply is a client's hook that holds back Redis's reply to the write of key 1, and loses that key's entry in the log.
type lateReply struct {
	callCounter
	once                        sync.Once
	written, restarted, release chan struct{}
}

func (h *lateReply) around(send func() error, cmds ...redis.Cmder) error {
	err := send()
	// It retries through the restart, as a client may, so that the instance never finds Redis down.
	for try := 0; try < 500 && err != nil && !errors.As(err, new(redis.Error)) && !errors.Is(err, redis.ErrClosed); try++ {
		time.Sleep(10 * time.Millisecond)
		for _, cmd := range cmds {
			cmd.SetErr(nil)
		}
		err = send()
	}
	const write = " rows 1 "
	for _, cmd := range cmds {
		if cmd.Err() == nil && strings.Contains(fmt.Sprint(cmd.Args()), write) {
			h.once.Do(func() { close(h.written); <-h.release })
		}
		if read, ok := cmd.(*redis.XStreamSliceCmd); ok && strings.Contains(fmt.Sprint(read.Val()), write) && !wait.Closed(h.restarted) {
			<-h.restarted
			read.SetVal(nil)
			read.SetErr(redis.Nil)
			return nil
		}
	}
	return err
}

func (h *lateReply) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.around(func() error { return next(ctx, cmd) }, cmd)
	}
}

func (h *lateReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.around(func() error { return next(ctx, cmds) }, cmds...)
	}
}

func TestWriteConfirmedAfterAnEmptyRestartIsNotLost(t *testing.T) {
	server, db := redistest.Start(t), newDatabase()
	hook := &lateReply{written: make(chan struct{}), restarted: make(chan struct{}), release: make(chan struct{})}
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { _ = client.Close() })
	client.AddHook(hook)
	a, b := join(t, db, l2.Config{Client: client, Timeout: 10 * time.Second}), joinByProxy(t, db, server, l2.Config{})
	hearAll(a, b)
	b.wantCurrent(1)
	b.disconnect()

	release := sync.OnceFunc(func() { close(hook.release) })
	defer release()
	done := make(chan error, 1)
	go func() { done <- a.overwrite(1) }()
	<-hook.written
	server.Restore(nil)
	close(hook.restarted)
	eventually(t, func() error {
		if server.Client().HGet(ctx, stateKey, "recovery1").Val() == "" {
			return errors.New("the writer has not opened a recovery")
		}
		return nil
	})
	release()
	if err := <-done; err != nil && !errors.Is(err, tiered.ErrPending) {
		t.Fatal(err)
	}
	b.link.Accept()
	converge([]int{1}, b)
}
