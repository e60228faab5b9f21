package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/faultproxy"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

const redisKeyOfK = "tiercache:@rows:k"

func proxyTo(t *testing.T, server *redistest.Server) *faultproxy.Proxy {
	t.Helper()
	proxy, err := faultproxy.Start(server.Addr())
	must(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

func cutOff(t *testing.T, proxy *faultproxy.Proxy, g *tiered.Group) {
	t.Helper()
	proxy.Refuse()
	proxy.Cut()
	awaitRedis(t, g, false)
}

func slowLoads(c *config) { c.LoadTimeout = time.Minute }

func TestFleetLoadsAColdKeyOnce(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	var fleet []*cache
	for range 4 {
		fleet = append(fleet, instance(t, addr, db.config(slowLoads)))
	}
	held := db.holdNext()
	var results []<-chan tiered.Result[string]
	for i := range 1000 {
		results = append(results, inBackground(t.Context(), fleet[i%4], "k"))
	}
	for _, c := range fleet {
		eventually(t, "all callers", func() bool { return c.Stats().Answers.Shared == 249 })
	}
	held.release()
	for _, r := range results {
		equal(t, "value", (<-r).Value, "v")
	}
	equal(t, "loads", db.loads.Load(), 1)
}

func TestLeaseIsRenewedDuringALongLoad(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase("k", "v")
	a := instanceWith(t, l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: 600 * time.Millisecond}, db.config(slowLoads))
	b := instance(t, server.Addr(), db.config(slowLoads))
	held := db.holdNext()
	inBackground(t.Context(), a, "k")
	<-held.reached
	waiter := inBackground(t.Context(), b, "k")
	time.Sleep(3 * time.Second) // the lease's life is 1.8 s, by Redis's clock
	held.release()
	equal(t, "tier", (<-waiter).Tier, tiered.TierL2)
}

func TestWriteOnAnotherInstanceVoidsTheLease(t *testing.T) {
	for writeName, write := range writes {
		for loadName, load := range loadsOfK {
			t.Run(writeName+"/"+loadName, func(t *testing.T) {
				server, db := redistest.Start(t), newDatabase("k", "v1")
				cfg := db.config(db.batched, slowLoads)
				// The loading instance cannot read the log, so only Redis can tell it.
				must(t, server.Client().Do(t.Context(), "acl", "setuser", "deaf", "on", ">p", "~*", "+@all", "-xread").Err())
				a := newCache(t, newGroup(t, tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: "redis://deaf:p@" + server.Addr(), Timeout: patient}}), cfg)
				b := instance(t, server.Addr(), cfg)
				held := db.holdNext()
				var loading sync.WaitGroup
				loading.Go(func() { load(t.Context(), a) })
				<-held.reached
				db.put("k", "v2")
				must(t, write(t.Context(), b))
				held.release()
				loading.Wait()
				equal(t, "a new instance", lookup(t, instance(t, server.Addr(), cfg), "k").Value, "v2")
				if writeName != "Clear" { // which, unheard, reaches it only with a heartbeat
					equal(t, "the instance that loaded", lookup(t, a, "k").Value, "v2")
				}
			})
		}
	}
}

func TestHolderThatGetsNoValueGivesTheLeaseUp(t *testing.T) {
	type floats = tiered.Config[string, float64]
	for name, load := range map[string]func(context.Context, string) (float64, error){
		"fails":         func(context.Context, string) (float64, error) { return 0, errDatabase },
		"panics":        func(context.Context, string) (float64, error) { panic("boom") },
		"cannot encode": func(context.Context, string) (float64, error) { return math.NaN(), nil },
		"is refused":    func(context.Context, string) (float64, error) { return 1, nil },
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			g := newGroup(t, tiered.GroupConfig{Redis: l2.Config{Prefix: "tiercache", URL: server.URL(), Timeout: patient}, Degrade: degrade.Config{Rate: 0.001}})
			c := newCache(t, g, floats{Name: "rows", TTL: time.Hour, LoadTimeout: time.Minute, Load: load})
			if name == "is refused" {
				expect(t, c, "other", 1, tiered.TierSource)
			}
			lookup(t, c, "k")
			equal(t, "keys left", server.Client().Exists(t.Context(), redisKeyOfK).Val(), 0)
		})
	}
}

func TestFormerHolderCanNeitherFillNorRelease(t *testing.T) {
	for _, outcome := range []error{nil, errDatabase} {
		server, old, current := redistest.Start(t), newDatabase("k", "v1"), newDatabase("k", "v2")
		old.fail(outcome)
		a, b := instance(t, server.Addr(), old.config(slowLoads)), instance(t, server.Addr(), current.config(slowLoads))
		heldA, heldB := old.holdNext(), current.holdNext()
		first := inBackground(t.Context(), a, "k")
		<-heldA.reached
		must(t, server.Client().Del(t.Context(), redisKeyOfK).Err()) // as when the lease runs out
		second := inBackground(t.Context(), b, "k")
		<-heldB.reached
		heldA.release()
		<-first
		heldB.release()
		<-second
		expect(t, a, "k", "v2", tiered.TierL2)
	}
}

func TestWaiterTakesOverFromADeadHolder(t *testing.T) {
	t.Parallel()
	server, db := redistest.Start(t), newDatabase("k", "v")
	proxy := proxyTo(t, server)
	a, b := instance(t, proxy.Addr(), db.config()), instance(t, server.Addr(), db.config())
	held := db.holdNext()
	inBackground(t.Context(), a, "k")
	<-held.reached
	cutOff(t, proxy, a.Group())
	expect(t, b, "k", "v", tiered.TierSource)
}

func TestWaitForAnothersLoadIsBounded(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "v")
	a := instance(t, addr, db.config(slowLoads))
	b := instance(t, addr, db.config(func(c *config) { c.LoadTimeout = 50 * time.Millisecond }))
	held := db.holdNext()
	inBackground(t.Context(), a, "k")
	<-held.reached
	wantErr(t, lookup(t, b, "k").Err, tiered.ErrUnavailable)
	equal(t, "refusals", b.Stats().Refusals, tiered.RefusalStats{LeaseWait: 1})
}

// lateReply holds the reply to the first read of an entry until it is released.
type lateReply struct {
	hold
	gets atomic.Int64
}

func (*lateReply) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*lateReply) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (l *lateReply) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if cmds[len(cmds)-1].Name() == "getrange" && l.gets.Add(1) == 1 {
			close(l.reached)
			<-l.released
		}
		return err
	}
}

func TestReplyThatArrivesAfterAWriteStaysOutOfL1(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), newDatabase("k", "v1")
			expect(t, instance(t, server.Addr(), db.config()), "k", "v1", tiered.TierSource)
			late := &lateReply{hold: hold{make(chan struct{}), make(chan struct{})}}
			server.Client().AddHook(late)
			c := instanceWith(t, l2.Config{Prefix: "tiercache", Client: server.Client(), Timeout: patient}, db.config())
			reader := inBackground(t.Context(), c, "k")
			<-late.reached
			db.put("k", "v2")
			must(t, write(t.Context(), c))
			late.release()
			must(t, (<-reader).Err) // it began before the write, so either value is right
			equal(t, "a later read", lookup(t, c, "k").Value, "v2")
		})
	}
}

// On a key that is written faster than it loads, or never stored, others can take every lease first.
func TestWaiterThatNeverGetsItsTurnLoadsForItself(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v")
	c := instance(t, server.Addr(), db.config())
	turns := 0
	leaseToAnother := func() {
		turns++
		head := fmt.Sprintf("tc1%016d%021d%018d%013d", 1<<52, 0, turns, time.Now().Add(30*time.Second).UnixMilli())
		must(t, server.Client().Set(t.Context(), redisKeyOfK, head, 0).Err())
	}
	leaseToAnother()
	result := inBackground(t.Context(), c, "k")
	eventually(t, "the read to end", func() bool { leaseToAnother(); return len(result) > 0 })
	r := <-result
	must(t, r.Err)
	equal(t, "value", r.Value, "v")
	equal(t, "stored without a lease", plumbing.CacheOf(c).Resident("k"), false)
}

func TestSetThatAFullRedisRefusesLeavesNoLease(t *testing.T) {
	for name, change := range map[string]func(*config){"plain": func(*config) {}, "versioned": versioned} {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), newDatabase("k", "2")
			// The lease of a Set would last for twice patient, which is longer than this.
			cfg := db.config(change, func(c *config) { c.LoadTimeout = patient })
			a, b := instance(t, server.Addr(), cfg), instance(t, server.Addr(), cfg)
			must(t, a.Set(t.Context(), "k", "1"))
			must(t, server.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
			must(t, a.Set(t.Context(), "k", "2"))
			if cfg.Version != nil {
				wantErr(t, b.Set(t.Context(), "k", "1"), tiered.ErrOutdated)
			}
			expect(t, b, "k", "2", tiered.TierSource)
		})
	}
}

func TestReaderThatJoinsAPreloadPaysOneRedisTimeout(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "v")
	late := &lateReply{hold: hold{make(chan struct{}), make(chan struct{})}}
	server.Client().AddHook(late)
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Client: server.Client(), Timeout: time.Second}, db.config())
	var preload sync.WaitGroup
	defer preload.Wait()
	defer late.release()
	preload.Go(func() { plumbing.CacheOf(c).Preload(t.Context(), []string{"k"}, false) })
	<-late.reached
	equal(t, "value", lookup(t, c, "k").Value, "v")
	equal(t, "GETs", late.gets.Load(), 1)
}

func TestLoadThatLosesItsLeaseCanStillStandIn(t *testing.T) {
	for name, lose := range map[string]func(*testing.T, *redis.Client, *cache){
		"evicted": func(t *testing.T, server *redis.Client, _ *cache) {
			equal(t, "leases removed", server.Del(t.Context(), "tiercache:@rows:k").Val(), 1)
		},
		"flushed": func(t *testing.T, server *redis.Client, c *cache) {
			must(t, server.FlushAll(t.Context()).Err())
			eventually(t, "the loss to be noticed", func() bool { return c.Group().Stats().Redis.Losses > 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), newDatabase("k", "v1")
			c := instance(t, server.Addr(), db.config(staleForAnHour, slowLoads))
			held, result := db.holdNext(), inBackground(t.Context(), c, "k")
			<-held.reached
			lose(t, server.Client(), c)
			held.release()
			equal(t, "the load's answer", (<-result).Value, "v1")

			db.fail(errDatabase)
			expectStale(t, c, "k", "v1")
			db.put("k", "v2")
			db.fail(nil)
			expect(t, c, "k", "v2", tiered.TierSource)
		})
	}
}

func TestWriteWinsOverALoadThatALossHasOvertaken(t *testing.T) {
	for name, write := range writes {
		t.Run(name, func(t *testing.T) {
			server, db := redistest.Start(t), newDatabase("k", "v1")
			c := instance(t, server.Addr(), db.config(staleForAnHour, slowLoads))
			held, result := db.holdNext(), inBackground(t.Context(), c, "k")
			<-held.reached
			must(t, server.Client().FlushAll(t.Context()).Err())
			eventually(t, "the loss to be noticed", func() bool { return c.Group().Stats().Redis.Losses > 0 })
			db.put("k", "v2")
			must(t, write(t.Context(), c))
			held.release()
			<-result

			db.fail(errDatabase)
			if r := lookup(t, c, "k"); r.Value == "v1" {
				t.Fatalf("got the overwritten value: %+v", r)
			}
		})
	}
}

func TestOutdatedLoadThatLosesItsLeaseDoesNotStandIn(t *testing.T) {
	server, laggingReplica := redistest.Start(t), newDatabase("k", "1")
	cfg := laggingReplica.config(versioned, staleForAnHour, slowLoads)
	reader, writer := instance(t, server.Addr(), cfg), instance(t, server.Addr(), cfg)
	hear(t, reader.Group(), func() error { return writer.DeleteVersion(t.Context(), "k", 2) })
	unleased, err := server.Client().Get(t.Context(), redisKeyOfK).Result()
	must(t, err)

	held, result := laggingReplica.holdNext(), inBackground(t.Context(), reader, "k")
	<-held.reached
	must(t, server.Client().Set(t.Context(), redisKeyOfK, unleased, time.Hour).Err())
	held.release()
	<-result

	laggingReplica.fail(errDatabase)
	wantErr(t, lookup(t, reader, "k").Err, errDatabase)
}

func TestVersionedLoadThatCannotReachRedisReplacesTheStandIn(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "1")
	c := instance(t, server.Addr(), db.config(versioned, staleForAnHour, slowLoads, func(c *config) { c.TTL = 10 * time.Millisecond }))
	expect(t, c, "k", "1", tiered.TierSource)
	db.put("k", "2")
	eventually(t, "the entry to expire", func() bool {
		_, fresh, _ := c.GetIfPresent(t.Context(), "k")
		return !fresh
	})
	held, result := db.holdNext(), inBackground(t.Context(), c, "k")
	<-held.reached
	server.Kill()
	held.release()
	equal(t, "the load's answer", (<-result).Value, "2")

	db.fail(errDatabase)
	expectStale(t, c, "k", "2")
}

func TestVersionedLoadThatLosesItsLeaseReplacesASuspectStandIn(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("k", "1")
	c := instance(t, server.Addr(), db.config(versioned, revalidate, slowLoads))
	expect(t, c, "k", "1", tiered.TierSource)
	must(t, server.Client().FlushAll(t.Context()).Err())
	eventually(t, "the entry to be suspect", func() bool {
		_, fresh, _ := c.GetIfPresent(t.Context(), "k")
		return !fresh && c.Group().Stats().Redis.Losses > 0
	})
	db.put("k", "2")
	held, result := db.holdNext(), inBackground(t.Context(), c, "k")
	<-held.reached
	must(t, server.Client().Del(t.Context(), redisKeyOfK).Err())
	held.release()
	equal(t, "the load's answer", (<-result).Value, "2")

	db.fail(errDatabase)
	expectStale(t, c, "k", "2")
	if r := lookup(t, c, "k"); !errors.Is(r.Cause, errDatabase) {
		t.Fatalf("got %+v, want a value that stood in only after a failed load", r)
	}
}

// afterScriptOn is a hook that calls do when a script on this key alone has been answered.
type afterScriptOn struct {
	key string
	do  func()
}

func (afterScriptOn) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (afterScriptOn) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h afterScriptOn) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		err := next(ctx, commands)
		for _, c := range commands {
			if args := c.Args(); len(args) > 3 && args[2] == 1 && args[3] == h.key && c.Err() == nil {
				h.do()
			}
		}
		return err
	}
}

func TestPreloadCancelledBetweenItsClaimsKeepsTheLeasesThatItHas(t *testing.T) {
	server, db := redistest.Start(t), newDatabase("absent", "1", "k", "2")
	cfg := db.config(staleForAnHour, func(c *config) { c.LoadMany, c.LoadTimeout = db.loadMany, time.Minute })
	must(t, server.Client().Set(t.Context(), redisKeyOfK, "no record", 0).Err())

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	t.Cleanup(func() { client.Close() })
	left := make(chan struct{})
	client.AddHook(afterScriptOn{redisKeyOfK, func() { cancel(); <-left }})
	c := instanceWith(t, l2.Config{Prefix: "tiercache", Client: client, Timeout: 10 * time.Second}, cfg) // a lease then lasts 30 s
	plumbing.CacheOf(c).Preload(ctx, []string{"absent", "k"}, false)
	close(left)
	if ctx.Err() == nil {
		t.Fatal("the preload made no second claim")
	}
	withinTheLease, stop := context.WithTimeout(t.Context(), 15*time.Second)
	defer stop()
	r, err := c.Lookup(withinTheLease, "absent")
	must(t, err)
	equal(t, "value", r.Value, "1")
}
