package writequeue_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered/writequeue"
)

const producersKey = "shop:#queue:{prices:0}:producers"

// client returns a client that does not repeat commands, as the queue's own does not.
func (f *fleet) client(options redis.Options) *redis.Client {
	options.MaxRetries = -1
	client := redis.NewClient(&options)
	f.Cleanup(func() { client.Close() })
	return client
}

// leaveOneSetAside also leaves all four keys of the partition in Redis.
func (f *fleet) leaveOneSetAside(url string) writequeue.Failed {
	f.Helper()
	a := f.start(testConfig{URL: url, MaxAttempts: 1, Apply: func(context.Context, testWrite) error { return errRejected }})
	f.set(a, "rejected", 1)
	f.drain(a)
	failed := f.setAside(a)[0]
	f.must(a.Close())
	return failed
}

// policyHider takes the eviction policy out of INFO, as some managed services do.
type policyHider struct{}

func (policyHider) DialHook(next redis.DialHook) redis.DialHook { return next }

func (policyHider) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (policyHider) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if info, ok := cmd.(*redis.StringCmd); ok && cmd.Name() == "info" {
			info.SetVal(strings.ReplaceAll(info.Val(), "maxmemory_policy", "hidden"))
		}
		return err
	}
}

func TestOperatorVouchesForAPolicyThatRedisDoesNotReport(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"left out":    nil,
		"not allowed": {"--user", "default", "on", "nopass", "~*", "+@all", "-info"},
		"no command":  {"--rename-command", "info", ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := fleetOn(t, "")
			client := f.client(redis.Options{Addr: redistest.Start(t, args...).Addr()})
			client.AddHook(policyHider{})
			if _, err := writequeue.New(f.newCache(), testConfig{Client: client, Prefix: "shop"}); err == nil || !strings.Contains(err.Error(), "field EvictionPolicy") {
				t.Errorf("got %v, want an error that names the setting", err)
			}
			a := f.start(testConfig{Client: client, EvictionPolicy: "volatile-lru", Apply: f.apply})
			f.set(a, "tea", 1)
			f.drain(a)
			f.wantApplied("tea", 1)
		})
	}
}

func TestReportedPolicyOverrulesTheOperator(t *testing.T) {
	t.Parallel()
	f := newFleet(t, "--maxmemory-policy", "allkeys-lru")
	_, err := writequeue.New(f.newCache(), testConfig{EvictionPolicy: "noeviction"})
	f.wantError(err, writequeue.ErrEvictable)
}

// tryAgains counts the commands that a node has refused because a slot's keys are split.
func tryAgains(f *fleet, node *redistest.Server) string {
	return node.Client().InfoMap(f.Context(), "errorstats").Item("Errorstats", "errorstat_TRYAGAIN")
}

func TestCallsWaitOutASlotMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	f := fleetOn(t, "")
	failed := f.leaveOneSetAside(cluster.URL())
	a := f.start(testConfig{URL: cluster.URL(), Timeout: patience})
	stats := func(ctx context.Context) error { _, err := a.Stats(ctx); return err }
	calls := map[string]func(context.Context) error{
		"Set":     func(ctx context.Context) error { return a.Set(ctx, "tea", 1) },
		"Stats":   stats,
		"Discard": func(ctx context.Context) error { return a.Discard(ctx, failed) },
		"SetAside": func(ctx context.Context) error {
			for _, err := range a.SetAside(ctx) {
				return err
			}
			return nil
		},
	}
	migration := cluster.BeginMigration(waitingKey)
	migration.Move(stateKey)

	var calling sync.WaitGroup
	for name, call := range calls {
		calling.Go(func() {
			if err := call(t.Context()); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		})
	}
	brief, cancel := context.WithTimeout(t.Context(), time.Second) // longer than go-redis's own retries
	defer cancel()
	if err := stats(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("past its deadline, Stats returned %v", err)
	}
	f.eventually("a TRYAGAIN", func() bool { return tryAgains(f, migration.From) != "" })
	migration.Finish()
	calling.Wait()
	if left := f.drain(f.start(testConfig{URL: cluster.URL(), Apply: f.apply})); left != (writequeue.Stats{}) {
		t.Errorf("left %+v", left)
	}
	f.wantApplied("tea", 1)
}

// While a slot migrates, a script cannot create a key again that it has emptied.
func TestFirstWriteAfterAnIdleHourIsQueuedOnceDuringAMigration(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	f := fleetOn(t, "")
	f.leaveOneSetAside(cluster.URL())
	master := cluster.MasterOf(producersKey).Client()
	f.must(master.Del(t.Context(), producersKey).Err())
	f.must(master.HSet(t.Context(), producersKey, "long gone", "1 queued 1").Err())
	cluster.BeginMigration(waitingKey)

	a := f.start(testConfig{URL: cluster.URL(), Apply: f.apply})
	f.set(a, "tea", 1)
	f.drain(a)
	f.wantApplied("tea", 1)
	if master.HExists(t.Context(), producersKey, "long gone").Val() {
		t.Error("the idle producer was kept")
	}
}

// oneAddress is a client whose new connections reach whichever server is the master.
type oneAddress struct {
	*redis.Client
	master atomic.Pointer[redistest.Server]
}

func (f *fleet) behindOneAddress(master *redistest.Server) *oneAddress {
	address := new(oneAddress)
	address.master.Store(master)
	address.Client = f.client(redis.Options{Addr: master.Addr(), Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address.master.Load().Addr())
	}})
	return address
}

// failOver leaves the old master its data and its connections: it follows a server that never answers.
func (a *oneAddress) failOver(f *fleet, to *redistest.Server) {
	f.Helper()
	silent := redistest.Start(f.T)
	silent.Freeze()
	host, port, _ := net.SplitHostPort(silent.Addr())
	f.must(a.master.Swap(to).Client().Do(f.Context(), "replicaof", host, port).Err())
}

func TestNothingIsReadFromADemotedMaster(t *testing.T) {
	t.Parallel()
	for name, check := range map[string]func(*fleet, instance){
		"Stats": func(f *fleet, a instance) {
			if stats, err := a.Stats(f.Context()); stats != (writequeue.Stats{}) || err != nil {
				f.Errorf("Stats = %+v, %v", stats, err)
			}
		},
		"SetAside": func(f *fleet, a instance) {
			if failed := f.setAside(a); len(failed) != 0 {
				f.Errorf("listed %+v", failed)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, old := fleetOn(t, ""), redistest.Start(t)
			f.leaveOneSetAside(old.URL())
			address := f.behindOneAddress(old)
			a := f.start(testConfig{Client: address.Client, Lease: time.Hour, Timeout: patience})
			address.failOver(f, redistest.Start(t))
			check(f, a)
		})
	}
}

func TestMasterThatRefusesWritesCanStillBeRead(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.leaveOneSetAside(f.url)
	a := f.start(testConfig{})
	f.must(f.server.Client().ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
	if stats, err := a.Stats(t.Context()); stats.SetAside != 1 || err != nil || len(f.setAside(a)) != 1 {
		t.Errorf("Stats = %+v, %v", stats, err)
	}
}

func TestDemotedMastersPolicyNoLongerCounts(t *testing.T) {
	t.Parallel()
	f, old := fleetOn(t, ""), redistest.Start(t)
	address := f.behindOneAddress(old)
	a := f.start(testConfig{Client: address.Client, Lease: time.Second})
	f.must(old.Client().ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lru").Err())
	f.eventually("writes to be refused", func() bool { return errors.Is(a.Set(t.Context(), "tea", 1), writequeue.ErrEvictable) })
	address.failOver(f, redistest.Start(t))
	f.eventually("writes to be accepted", func() bool { return a.Set(t.Context(), "tea", 2) == nil })
}

func TestEndOfAnIdleConnectionIsNoOutage(t *testing.T) {
	t.Parallel()
	f, server := fleetOn(t, ""), redistest.StartTLS(t)
	client := f.client(redis.Options{Addr: server.Addr(), TLSConfig: server.TLSConfig()})
	endIdleConnections := func() {
		f.must(client.Ping(t.Context()).Err())
		f.must(server.Client().ClientKillByFilter(t.Context(), "type", "normal").Err())
	}
	endIdleConnections()
	if err := client.Ping(t.Context()).Err(); !errors.Is(err, io.EOF) {
		t.Fatalf("the client alone got %v, so this test shows nothing", err)
	}

	endIdleConnections()
	a := f.start(testConfig{Client: client, Lease: time.Hour, Timeout: patience})
	endIdleConnections()
	if err := a.Set(t.Context(), "tea", 1); err != nil {
		t.Errorf("Set: %v", err)
	}
	endIdleConnections()
	if stats, err := a.Stats(t.Context()); stats.Waiting != 1 || err != nil {
		t.Errorf("Stats = %+v, %v", stats, err)
	}
}
