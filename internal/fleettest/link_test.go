package fleettest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// pair starts Redis and two instances, each with a link of its own and with keys 0 to 9 in L1.
func pair(t *testing.T, cfg l2.Config, options ...option) (server *redistest.Server, a, b *instance) {
	t.Helper()
	server, db := redistest.Start(t), newDatabase()
	a, b = joinByProxy(t, db, server, cfg, options...), joinByProxy(t, db, server, cfg, options...)
	a.wantFrom(tiered.TierSource, span(0, 10)...)
	b.wantFrom(tiered.TierL2, span(0, 10)...)
	return server, a, b
}

func TestInstanceNoticesALostLinkAndCatchesUp(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*faultproxy.Proxy) }{
		"reset":  {func(p *faultproxy.Proxy) { p.Refuse(); p.Cut() }, (*faultproxy.Proxy).Accept},
		"silent": {(*faultproxy.Proxy).Stall, (*faultproxy.Proxy).Resume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			_, a, b := pair(t, l2.Config{})
			fault.begin(b.link)
			must(t, a.overwrite(1))
			b.await("the lost link to show", func(s *tiered.RedisStats) bool {
				return !s.Up && !s.Following && s.Failures > 0 && s.LastError != ""
			})
			b.wantLogged("Redis is unavailable")

			fault.end(b.link)
			settle(b)
			b.wantFrom(tiered.TierSource, 1)
			b.wantFrom(tiered.TierL1, span(2, 10)...)
			if s := b.redis(); s.Gaps+s.Losses != 0 || s.Received != 1 {
				t.Errorf("want one write replayed from the log, and nothing missed: %+v", *s)
			}
		})
	}
}

func TestGapInTheLogHasEntriesCheckedAgain(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t, l2.Config{LogLength: 3})
	b.disconnect()
	for _, key := range []int{1, 20, 21, 22, 23, 24} {
		must(t, a.overwrite(key))
	}
	b.link.Accept()
	settle(b)
	b.wantFrom(tiered.TierSource, 1)
	b.wantFrom(tiered.TierL2, span(2, 10)...)
	b.wantLogged("has a gap")
	if s := b.redis(); s.Gaps == 0 || s.Losses != 0 {
		t.Errorf("want a gap and no loss: %+v", *s)
	}
}

func TestDeleteThatRedisMissedIsReplayed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		outboxSize int
		others     tiered.Tier
	}{"key by key": {3, tiered.TierL1}, "as a Clear when the outbox overflows": {2, tiered.TierSource}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, a, b := pair(t, l2.Config{OutboxSize: c.outboxSize})
			server.Save()
			server.Kill()
			a.link.Refuse()
			wantError(t, a.overwrite(1, 2, 3), tiered.ErrPending)
			a.wantCurrent(1)

			server.Restart()
			if server.Client().Exists(ctx, entryKey(2)).Val() != 1 {
				t.Fatal("Redis did not come back with the old value")
			}
			a.link.Accept()
			a.await("Redis", func(s *tiered.RedisStats) bool { return s.Up })
			a.wantCurrent(1, 2, 3)
			settle(a, b)
			converge([]int{1, 2, 3}, b)
			b.wantFrom(c.others, span(4, 10)...)
		})
	}
}

func TestPendingSetYieldsToANewerVersionOnceRedisIsBack(t *testing.T) {
	t.Parallel()
	_, a, b := pair(t, l2.Config{}, versioned)
	older, newer := a.db.commit(1, true), a.db.commit(1, true)
	must(t, b.Set(ctx, 1, newer))
	a.await("the newer write", func(s *tiered.RedisStats) bool { return s.Received == 1 })
	a.disconnect()
	wantError(t, a.Set(ctx, 1, older), tiered.ErrPending)
	a.link.Accept()
	settle(a)
	a.wantCurrent(1)
}

func TestCloseDeliversTheOutboxToARestartedRedis(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{})
	a.disconnect()
	wantError(t, a.overwrite(1), tiered.ErrPending)
	restartIntact(server)
	a.link.Accept()
	must(t, a.Group().Close())
	converge([]int{1}, b)
}

func TestColdReadsSendNoInvalidation(t *testing.T) {
	t.Parallel()
	server, a, b := pair(t, l2.Config{Timeout: 5 * time.Second})
	for first := 10; first < 10_000; first += 500 {
		a.wantFrom(tiered.TierSource, span(first, first+500)...)
	}
	if stored := server.Client().DBSize(ctx).Val(); stored < 10_000 {
		t.Fatalf("Redis has %d keys", stored)
	}
	// The log is ordered, so this write arrives after anything that the reads sent.
	must(t, a.overwrite(0))
	converge([]int{0}, b)
	b.wantFrom(tiered.TierL1, span(1, 10)...)
	if sent, received := a.redis().Sent, b.redis().Received; sent != 1 || received != 1 {
		t.Errorf("%d invalidations sent and %d received, for one write", sent, received)
	}
}

// callCounter is a go-redis hook that counts the calls under way.
type callCounter struct{ now, most atomic.Int64 }

func (c *callCounter) during(call func() error) error {
	now := c.now.Add(1)
	defer c.now.Add(-1)
	for most := c.most.Load(); now > most && !c.most.CompareAndSwap(most, now); most = c.most.Load() {
	}
	return call()
}

func (c *callCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *callCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return c.during(func() error { return next(ctx, cmd) })
	}
}

func (c *callCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return c.during(func() error { return next(ctx, cmds) })
	}
}

func TestStalledRedisDoesNotHoldReadsOnASuppliedClient(t *testing.T) {
	t.Parallel()
	link := proxyTo(t, redistest.Start(t))
	client := redis.NewClient(&redis.Options{Addr: link.Addr()})
	defer client.Close()
	var calls callCounter
	client.AddHook(&calls)
	const reads = 500 // which all turn to the database at the same moment
	in := startGroup(t, newDatabase(), tiered.GroupConfig{
		Redis: l2.Config{Prefix: prefix, Client: client, Timeout: defaultTimeout}, Degrade: degrade.Config{MaxConcurrent: reads},
	})
	settle(in)

	link.Stall()
	var readers sync.WaitGroup
	for key := range reads {
		readers.Go(func() {
			// Left to itself the client would wait 5 s, four times over, and ignore this deadline.
			limited, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			if _, err := in.Get(limited, key); err != nil || limited.Err() != nil {
				t.Errorf("key %d: %v, and its context: %v", key, err, limited.Err())
			}
		})
	}
	readers.Wait()
	in.awaitDown()
	// The workers, the follower and its probes, each perhaps within a handshake.
	if most := calls.most.Load(); most == 0 || most > 20 {
		t.Errorf("%d reads had %d calls under way at once", reads, most)
	}

	link.Resume()
	settle(in)
	must(t, in.Group().Close())
	must(t, client.Ping(ctx).Err())
}

func TestShortReadTimeoutDoesNotBreakTheLog(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	in := join(t, newDatabase(), l2.Config{URL: server.URL() + "?read_timeout=200ms"})
	// A busy machine may miss 200 ms now and then, but not at each idle read.
	eventually(t, func() error {
		before := in.redis().Failures
		time.Sleep(2 * time.Second) // longer than the longest pause between probes
		if s := in.redis(); s.Failures != before || !s.Following {
			return fmt.Errorf("idle reads failed: %+v", *s)
		}
		return nil
	})
}

func TestInstanceStartsWithoutRedisAndConnectsLater(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct{ begin, end func(*redistest.Server) }{
		"dead":   {(*redistest.Server).Kill, (*redistest.Server).Restart},
		"frozen": {(*redistest.Server).Freeze, (*redistest.Server).Thaw},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			cfg := l2.Config{URL: server.URL()}
			early := join(t, db, cfg)
			early.wantFrom(tiered.TierSource, 1)
			must(t, early.Group().Close())
			server.Save()
			fault.begin(server)

			a := start(t, db, cfg)
			a.wantFrom(tiered.TierSource, 1, 2)
			a.wantFrom(tiered.TierL1, 1, 2)
			wantError(t, a.overwrite(1), tiered.ErrPending)
			a.wantLogged("Redis is unavailable")

			fault.end(server)
			settle(a)
			a.wantLogged("Redis is in use")
			a.wantFrom(tiered.TierSource, 1, 3)
			join(t, db, cfg).wantFrom(tiered.TierL2, 1, 3)
		})
	}
}

// holdAt is a go-redis hook that holds the link's connections just before the nth script that names a key.
type holdAt struct {
	callCounter
	key      string
	left     atomic.Int64
	link     *faultproxy.Proxy
	releases chan func()
}

func (h *holdAt) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "evalsha" && slices.Contains(cmd.Args(), any(h.key)) && h.left.Add(-1) == 0 {
			h.releases <- h.link.HoldExisting()
		}
		return next(ctx, cmd)
	}
}

func TestSetThatArrivesLateIsNotServed(t *testing.T) {
	t.Parallel()
	for i, step := range []string{"the lease", "the value"} {
		t.Run(step+" is late", func(t *testing.T) {
			t.Parallel()
			server, db := redistest.Start(t), newDatabase()
			hold := &holdAt{key: entryKey(1), link: proxyTo(t, server), releases: make(chan func(), 1)}
			client := redis.NewClient(&redis.Options{Addr: hold.link.Addr(), MaxRetries: -1})
			defer client.Close()
			client.AddHook(hold)
			a, b := join(t, db, l2.Config{Client: client}), join(t, db, l2.Config{URL: server.URL()})
			must(t, a.Set(ctx, 1, db.commit(1, true))) // Redis now knows the scripts

			hold.left.Store(int64(i + 1))
			wantError(t, a.Set(ctx, 1, db.commit(1, true)), tiered.ErrPending)
			release := <-hold.releases
			newer := db.commit(1, true)
			eventually(t, func() error {
				settle(a)
				return a.Set(ctx, 1, newer)
			})
			release()

			join(t, db, l2.Config{URL: server.URL()}).wantCurrent(1)
			a.wantCurrent(1)
			converge([]int{1}, b)
		})
	}
}

func TestLogIsPolledWhenRedisCouldNotEndAWaitInTime(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase()
	in := join(t, db, l2.Config{URL: server.URL() + "?read_timeout=150ms"})
	admin := server.Client()
	for range 20 {
		if blocked := admin.InfoMap(ctx, "clients").Item("Clients", "blocked_clients"); blocked != "0" {
			t.Fatalf("%q clients are blocked", blocked)
		}
		time.Sleep(10 * time.Millisecond)
	}
	must(t, join(t, db, l2.Config{URL: server.URL()}).Delete(ctx, 1))
	in.await("the write", func(s *tiered.RedisStats) bool { return s.Received > 0 })
}
