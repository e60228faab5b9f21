package l2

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

// connect returns a cache's space once every shard is in use.
func connect(t *testing.T, cfg Config) *Space {
	t.Helper()
	return connectLogged(t, cfg, slog.New(slog.DiscardHandler))
}

func connectLogged(t *testing.T, cfg Config, logger *slog.Logger) *Space {
	t.Helper()
	if cfg.Prefix == "" {
		cfg.Prefix = "shop"
	}
	if cfg.Timeout == 0 {
		cfg.Timeout = 2 * time.Second
	}
	store, err := OpenAs("THISINSTANCE", cfg, logger, deaf{}, wire.NewBoard())
	succeed(t, err)
	t.Cleanup(func() { store.Close() })
	space := store.Space("users", 0)
	soon(t, "every shard is in use", func() bool { return store.allUp() && store.Following() && space.Readable() })
	return space
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func soon(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never happened that %s", what)
		}
	}
}

func (sp *Space) lookUp(key string) wire.Reply {
	return sp.Lookup(ctx, new(wire.Budget), []string{key})[0]
}

func (sp *Space) claim(key string) wire.Reply {
	return sp.Claim(ctx, new(wire.Budget), []wire.Claim{{Key: key}}, time.Minute)[0]
}

// keyAt returns the cache's nth key on a shard.
func (sp *Space) keyAt(sh *shard, n int) string {
	for i := 0; ; i++ {
		if key := strconv.Itoa(i); sp.store.shardOf(sp.keyPrefix+key) == sh {
			if n--; n < 0 {
				return key
			}
		}
	}
}

func (s *Store) shardAt(server *redistest.Server) *shard {
	for _, sh := range s.shards() {
		if sh.addr == server.Addr() {
			return sh
		}
	}
	return nil
}

func (s *Store) replaceCheck(check func(context.Context, *shard) error) {
	s.routing.Lock()
	defer s.routing.Unlock()
	for _, sh := range s.shards() {
		sh.checking.Lock()
		defer sh.checking.Unlock()
	}
	s.checkShard = check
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
			sp, old := connect(t, Config{URL: cluster.URL()}), masterWithoutLog(cluster)
			s := sp.store
			key, other := sp.keyAt(s.shardAt(old), 0), sp.keyAt(s.logShard(), 0)
			var passes atomic.Bool
			var asked atomic.Pointer[string]
			s.replaceCheck(func(_ context.Context, sh *shard) error {
				if s.shardOf(sp.keyPrefix+key) != sh {
					return nil
				}
				if err := s.runOn(sh, plain("get", sp.keyPrefix+key)); err != nil || passes.Load() {
					return err
				}
				asked.Store(&sh.addr)
				return errors.New("not yet")
			})

			master := disturb(cluster, old)
			soon(t, "the master is checked, without any read", func() bool {
				return asked.Load() != nil && *asked.Load() == master.Addr() && s.shardAt(master).status().LastError == "not yet"
			})
			if read, claim := sp.lookUp(key), sp.claim(key); read.Outcome != wire.Unavailable || claim.Outcome != wire.Unavailable {
				t.Errorf("before the check has passed: %+v and %+v", read, claim)
			}
			soon(t, "another shard grants a lease", func() bool { return sp.claim(other).Outcome != wire.Unavailable })
			health := s.Status().Health
			if health.Up || len(health.Shards) != 3 {
				t.Errorf("got %+v", health)
			}
			for _, shard := range health.Shards {
				if shard.Address == master.Addr() && (shard.Up || shard.Failures == 0) {
					t.Errorf("got %+v", shard)
				}
			}

			passes.Store(true)
			soon(t, "the key is read", func() bool { return sp.lookUp(key).Outcome == wire.Miss && s.Status().Up })
		})
	}
}

func TestOnlyGainedSlotsWaitForTheCheck(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	sp := connect(t, Config{URL: cluster.URL()})
	s := sp.store
	moved := sp.keyAt(s.shardAt(masterWithoutLog(cluster)), 0)
	migration := cluster.BeginMigration(sp.keyPrefix + moved)
	stayed := sp.keyAt(s.shardAt(migration.To), 0)
	var checking, passes atomic.Bool
	defer passes.Store(true)
	s.replaceCheck(func(_ context.Context, sh *shard) error {
		for sh.addr == migration.To.Addr() && !passes.Load() {
			checking.Store(true)
			time.Sleep(time.Millisecond)
		}
		return nil
	})

	migration.Finish()
	soon(t, "the new master is checked", func() bool { sp.lookUp(moved); return checking.Load() })
	if gained, kept := sp.lookUp(moved), sp.lookUp(stayed); gained.Outcome != wire.Unavailable || kept.Outcome != wire.Miss {
		t.Errorf("during the check, the gained slot gives %+v and another %+v", gained, kept)
	}
	passes.Store(true)
	soon(t, "the slot is read", func() bool { return sp.lookUp(moved).Outcome == wire.Miss })
}

func TestBlockingReadFailsOnAMasterDemotedSinceTheLastOne(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := connect(t, Config{URL: server.URL()}).store
	read := func() error {
		return s.readBlocking(ctx, redis.NewCmd(ctx, "xread", "streams", logKey, "0"))
	}
	succeed(t, read())
	host, port, _ := strings.Cut(server.Addr(), ":")
	succeed(t, server.Client().ReplicaOf(ctx, host, port).Err())
	soon(t, "the read is refused", func() bool { return redis.IsReadOnlyError(read()) })
}
