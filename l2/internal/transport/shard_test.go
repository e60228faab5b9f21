package transport

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/wire"
)

var (
	ctx       = context.Background()
	errNotYet = errors.New("not yet")
)

const logKey = "shop:#{shop}:log"

// rig is a transport whose check a test can replace.
type rig struct {
	*Transport
	checkWith atomic.Pointer[func(*Shard) error]
	ups       atomic.Int32 // how often the log's shard has come into use
}

// connect returns once every shard is in use.
func connect(t *testing.T, url string) *rig {
	t.Helper()
	return connectWith(t, wire.Config{URL: url, Timeout: 2 * time.Second})
}

func connectWith(t *testing.T, cfg wire.Config) *rig {
	t.Helper()
	cfg.Prefix = "shop"
	transport, err := New(cfg, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(transport.Close)
	r := &rig{Transport: transport}
	r.replaceCheck(func(*Shard) error { return nil })
	r.Start(func(sh *Shard) error { return (*r.checkWith.Load())(sh) }, func(up bool) {
		if up {
			r.ups.Add(1)
		}
	})
	redistest.Eventually(t, "every shard is in use", r.AllUp)
	return r
}

func (r *rig) replaceCheck(check func(*Shard) error) { r.checkWith.Store(&check) }

func (r *rig) read(key string) error {
	return r.Send(ctx, new(wire.Attempt), Request{Commands: []Command{Plain("getrange", key, 0, 1)}, Reads: true}).First()
}

func (r *rig) keyAt(sh *Shard) string {
	for i := 0; ; i++ {
		if key := "shop:" + strconv.Itoa(i); r.ShardOf(key) == sh {
			return key
		}
	}
}

func (r *rig) shardAt(server *redistest.Server) *Shard {
	for _, sh := range r.Shards() {
		if sh.Addr == server.Addr() {
			return sh
		}
	}
	return nil
}

func masterWithoutLog(cluster *redistest.Cluster) *redistest.Server {
	masters := cluster.Masters()
	if masters[0] == cluster.MasterOf(logKey) {
		return masters[1]
	}
	return masters[0]
}

func TestShardIsCheckedBeforeItIsReadAgain(t *testing.T) {
	t.Parallel()
	for name, disturb := range map[string]func(*redistest.Cluster, *redistest.Server) *redistest.Server{
		"its connections were cut": func(_ *redistest.Cluster, master *redistest.Server) *redistest.Server {
			master.Client().ClientKillByFilter(ctx, "type", "normal")
			return master
		},
		"it crashed": func(cluster *redistest.Cluster, master *redistest.Server) *redistest.Server {
			master.Kill()
			return cluster.WaitForPromotion(master)
		},
		"it was replaced as planned": func(cluster *redistest.Cluster, master *redistest.Server) *redistest.Server {
			cluster.ReplicaOf(master).Client().ClusterFailover(ctx)
			return cluster.WaitForPromotion(master)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no")
			r, old := connect(t, cluster.URL()), masterWithoutLog(cluster)
			key, other := r.keyAt(r.shardAt(old)), r.keyAt(r.LogShard())
			var passes atomic.Bool
			var asked atomic.Pointer[string]
			r.replaceCheck(func(sh *Shard) error {
				if r.ShardOf(key) != sh {
					return nil
				}
				if err := sh.Run(Plain("get", key)); err != nil || passes.Load() {
					return err
				}
				asked.Store(&sh.Addr)
				return errNotYet
			})

			master := disturb(cluster, old)
			redistest.Eventually(t, "the master is checked, without any read", func() bool {
				if asked.Load() == nil || *asked.Load() != master.Addr() {
					return false
				}
				last := r.shardAt(master).lastError.Load()
				return last != nil && errors.Is(last.err, errNotYet)
			})
			if err := r.read(key); !errors.Is(err, ErrDown) {
				t.Errorf("before the check has passed, a read got %v", err)
			}
			redistest.Eventually(t, "another shard is read", func() bool { return r.read(other) == nil })
			health := r.Health()
			if health.Up || len(health.Shards) != 3 {
				t.Errorf("got %+v", health)
			}
			for _, shard := range health.Shards {
				if shard.Address == master.Addr() && (shard.Up || shard.Failures == 0) {
					t.Errorf("got %+v", shard)
				}
			}

			passes.Store(true)
			redistest.Eventually(t, "the key is read", func() bool { return r.read(key) == nil && r.Health().Up })
		})
	}
}

func TestOnlyGainedSlotsWaitForTheCheck(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	r := connect(t, cluster.URL())
	moved := r.keyAt(r.shardAt(masterWithoutLog(cluster)))
	migration := cluster.BeginMigration(moved)
	stayed := r.keyAt(r.shardAt(migration.To))
	var checking, passes atomic.Bool
	defer passes.Store(true)
	r.replaceCheck(func(sh *Shard) error {
		for sh.Addr == migration.To.Addr() && !passes.Load() {
			checking.Store(true)
			time.Sleep(time.Millisecond)
		}
		return nil
	})

	migration.Finish()
	redistest.Eventually(t, "the new master is checked", func() bool { _ = r.read(moved); return checking.Load() })
	if gained, kept := r.read(moved), r.read(stayed); !errors.Is(gained, ErrDown) || kept != nil {
		t.Errorf("during the check, the gained slot gives %v and another %v", gained, kept)
	}
	if r.Span(moved) != nil || r.Span(stayed) == nil {
		t.Error("during the check, only the other slots' keys may share a script")
	}
	passes.Store(true)
	redistest.Eventually(t, "the slot is read", func() bool { return r.read(moved) == nil })
}

func TestLogsShardIsCheckedBeforeItIsReadAgain(t *testing.T) {
	t.Parallel()
	r := connect(t, redistest.Start(t).URL())
	var checks atomic.Int32
	r.replaceCheck(func(*Shard) error {
		if err := r.read("shop:1"); !errors.Is(err, ErrDown) {
			t.Errorf("during a check, a read got %v", err)
		}
		if checks.Add(1) == 1 {
			return errNotYet
		}
		return nil
	})
	r.LogShard().Fail(errors.New("the log's read has failed"))
	redistest.Eventually(t, "a key is read", func() bool { return r.read("shop:1") == nil })
	redistest.Eventually(t, "that is reported", func() bool { return r.ups.Load() >= 2 })
	if checks, ups := checks.Load(), r.ups.Load()-1; checks != 2 || ups != 1 {
		t.Errorf("it came into use %d times after %d checks, of which only the second passes", ups, checks)
	}
}

func TestBlockingReadFailsOnAMasterDemotedSinceTheLastOne(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	r := connect(t, server.URL())
	read := func() error { return r.ReadLog(ctx, redis.NewCmd(ctx, "xread", "streams", logKey, "0")) }
	if err := read(); !errors.Is(err, redis.Nil) {
		t.Fatal(err)
	}
	host, port, _ := strings.Cut(server.Addr(), ":")
	if err := server.Client().ReplicaOf(ctx, host, port).Err(); err != nil {
		t.Fatal(err)
	}
	redistest.Eventually(t, "the read is refused", func() bool { return redis.IsReadOnlyError(read()) })
}
