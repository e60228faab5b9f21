package tiered_test

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/plumbing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// hookedClient calls before ahead of each batch of commands, which fails if that returns an error.
func hookedClient(t *testing.T, addr string, before func(commands string) error) *redis.Client {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	client.AddHook(commandHook(before))
	t.Cleanup(func() { _ = client.Close() })
	return client
}

type commandHook func(commands string) error

func (commandHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h commandHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h.check(cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

func (h commandHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if err := h.check(cmds...); err != nil {
			return err
		}
		return next(ctx, cmds)
	}
}

func (h commandHook) check(cmds ...redis.Cmder) error {
	var text strings.Builder
	for _, cmd := range cmds {
		for _, arg := range cmd.Args() {
			fmt.Fprintf(&text, "%s ", arg)
		}
	}
	err := h(text.String())
	for _, cmd := range cmds {
		if err != nil {
			cmd.SetErr(err)
		}
	}
	return err
}

// replyError is an error that Redis has answered with.
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

func TestJoinersGetRedisValueWhenTheFirstCallerLeaves(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("wanted", "v")
	expect(t, instance(t, addr, db.config()), "wanted", "v", tiered.TierSource)
	asked, answer := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(asked); <-answer })
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: patient, Client: hookedClient(t, addr, func(commands string) error {
		if strings.Contains(commands, "wanted") {
			hold()
		}
		return nil
	})}, db.config())
	db.fail(errDatabase)
	for i := 0; c.Stats().Breaker != "open"; i++ {
		lookup(t, c, strconv.Itoa(i))
	}

	ctx, leave := context.WithCancel(t.Context())
	first := inBackground(ctx, c, "wanted")
	<-asked
	second := inBackground(t.Context(), c, "wanted")
	eventually(t, "the second to join", func() bool { return c.Stats().Answers.Shared == 1 })
	leave()
	wantErr(t, (<-first).Err, context.Canceled)
	close(answer)
	if r := <-second; r.Err != nil || r.Value != "v" {
		t.Fatalf("got %+v, want the value in Redis", r)
	}
}

func TestVersionedLoadWhoseFillHasNoAnswerIsNotKept(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "41414141")
	var lost atomic.Bool
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: patient, Client: hookedClient(t, addr, func(commands string) error {
		if strings.Contains(commands, `"41414141"`) && !lost.Swap(true) {
			return os.ErrDeadlineExceeded
		}
		return nil
	})}, db.config(func(c *config) {
		c.Version = func(row string) int64 { n, _ := strconv.ParseInt(row, 10, 64); return n }
	}))
	expect(t, c, "k", "41414141", tiered.TierSource)
	equal(t, "the fill was lost", lost.Load(), true)
	equal(t, "in L1", plumbing.CacheOf(c).Resident("k"), false)
}

func TestReloadAcceptsNoLoadThatBeganBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("k", "old")
		c, held := alone(t, db.config()), db.holdNext()
		read := inBackground(t.Context(), c, "k")
		<-held.reached
		db.put("k", "new")
		var reload sync.WaitGroup
		reload.Go(func() { plumbing.CacheOf(c).Preload(t.Context(), []string{"k"}, true) })
		synctest.Wait()
		held.release()
		<-read
		reload.Wait()
		expect(t, c, "k", "new", tiered.TierL1)
	})
}

func TestOneRedisErrorDoesNotKeepAWarmUpOutOfRedis(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("first", "1", "second", "2")
	var failed atomic.Bool
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Timeout: patient, Client: hookedClient(t, addr, func(commands string) error {
		if strings.Contains(commands, "first") && !strings.Contains(commands, "eval") {
			failed.Store(true)
			return replyError("ERR the lookup fails, and no later step")
		}
		return nil
	})}, db.config())
	plumbing.CacheOf(c).Preload(t.Context(), db.keys(), false)
	equal(t, "a step failed", failed.Load(), true)
	other := instance(t, addr, db.config())
	expect(t, other, "first", "1", tiered.TierL2)
	expect(t, other, "second", "2", tiered.TierL2)
}

func TestUpdatesWithoutRedisTakeTurnsInTheProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, count := alone(t, newDatabase().config()), 0
		var updates sync.WaitGroup
		for range 100 {
			updates.Go(func() {
				if _, err := c.Update(t.Context(), "k", func(context.Context) (string, error) {
					read := count
					time.Sleep(time.Millisecond)
					count = read + 1
					return strconv.Itoa(count), nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Microsecond)
		defer cancel()
		_, err := c.Update(ctx, "k", func(context.Context) (string, error) { panic("it ran") })
		wantErr(t, err, context.DeadlineExceeded)
		updates.Wait()
		expect(t, c, "k", "100", tiered.TierL1)
	})
}

func TestLoaderWhoseOwnReadTimesOutStaysWithinMaxConcurrent(t *testing.T) {
	for _, slots := range []int64{1, 4} {
		synctest.Test(t, func(t *testing.T) {
			var running, excess atomic.Int64
			query := func(context.Context, string) (string, error) {
				if running.Add(1) > slots {
					excess.Add(1)
				}
				time.Sleep(100 * time.Millisecond)
				running.Add(-1)
				return "v", nil
			}
			inner := guarded(t, degrade.Config{MaxConcurrent: int(slots), MaxWait: time.Minute}, config{Name: "inner", TTL: time.Hour, Load: query})
			outer := newCache(t, inner.Group(), config{Name: "outer", TTL: time.Hour, Load: func(ctx context.Context, key string) (string, error) {
				brief, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
				defer cancel()
				_, _ = inner.Get(brief, key)
				return query(ctx, key)
			}})
			rows, err := outer.GetMany(t.Context(), strings.Fields("a b c d e f g h"))
			must(t, err)
			equal(t, "rows", len(rows), 8)
			equal(t, "queries beyond the bound", excess.Load(), 0)
		})
	}
}
