package fleettest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// keysOn returns those of the keys that a master holds.
func keysOn(master *redistest.Server, keys []int) []int {
	held := master.Client().Keys(ctx, "tiercache:@rows:*").Val()
	return slices.DeleteFunc(slices.Clone(keys), func(key int) bool { return !slices.Contains(held, entryKey(key)) })
}

func TestOtherShardsServeWhileOneIsAway(t *testing.T) {
	t.Parallel()
	for death, die := range deaths {
		for _, hasLog := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/log=%t", death, hasLog), func(t *testing.T) {
				t.Parallel()
				cluster := redistest.StartCluster(t, "--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes")
				db, keys, cfg := newDatabase(), span(0, 300), l2.Config{URL: cluster.URL()}
				a := join(t, db, cfg)
				if hasLog {
					client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
					defer client.Close()
					cfg = l2.Config{Client: client}
				}
				b := join(t, db, cfg)
				defer b.Group().Close()
				a.wantFrom(tiered.TierSource, keys...)
				masters, logMaster := cluster.Masters(), cluster.MasterOf(logKey)
				victim := masters[slices.IndexFunc(masters, func(m *redistest.Server) bool { return (m == logMaster) == hasLog })]
				lost := keysOn(victim, keys)
				kept := slices.DeleteFunc(slices.Clone(keys), func(key int) bool { return slices.Contains(lost, key) })

				die(victim)
				defer victim.Kill()
				for i, got := range b.LookupMany(ctx, keys[:150]) {
					if want := map[bool]tiered.Tier{true: tiered.TierSource, false: tiered.TierL2}[slices.Contains(lost, i)]; got.Err != nil || got.Tier != want {
						t.Fatalf("key %d: got %+v, want it from %v\n%s", i, got, want, b.log)
					}
				}
				a.awaitDown()
				b.awaitDown()
				b.wantFrom(tiered.TierL2, kept[len(kept)-50:]...)
				b.wantLogged(victim.Addr())
				b.await("that shard alone to be down", func(s *tiered.RedisStats) bool {
					return len(s.Shards) == 3 && !slices.ContainsFunc(s.Shards, func(shard tiered.ShardStats) bool {
						return shard.Up == (shard.Address == victim.Addr()) || !shard.Up && shard.Failures == 0
					})
				})

				if err := a.overwrite(kept...); hasLog != errors.Is(err, tiered.ErrPending) {
					t.Fatalf("deleting keys of the other shards: %v", err)
				}
				for _, master := range masters {
					if master != victim && len(keysOn(master, kept)) > 0 {
						t.Errorf("%s still has deleted keys", master.Addr())
					}
				}
				if !hasLog {
					converge(kept, b)
					join := start(t, db, cfg)
					join.await("the log", func(s *tiered.RedisStats) bool { return s.Following })
					eventually(t, func() error {
						if got := join.LookupMany(ctx, kept[:1])[0]; got.Tier != tiered.TierL2 {
							kept = append(kept[1:], kept[0])
							return fmt.Errorf("an instance that starts now got %+v", got)
						}
						return nil
					})
				}
			})
		}
	}
}

func TestVersionsHoldWhileASlotMigrates(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t), newDatabase()
	a := join(t, db, l2.Config{URL: cluster.URL()}, versioned)
	for key, write := range []func(r row) error{
		func(r row) error { return a.Set(ctx, r.Key, r) },
		func(r row) error { return a.DeleteVersion(ctx, r.Key, r.Version) },
		func(r row) error { return errors.Join(a.Set(ctx, r.Key, r), a.Delete(ctx, r.Key)) },
	} {
		must(t, a.Set(ctx, key, db.commit(key, true)))
		older, newer := db.commit(key, true), db.commit(key, true)
		migration := cluster.BeginMigration(entryKey(key))
		must(t, write(newer))
		late := join(t, db, l2.Config{URL: cluster.URL()}, versioned)
		wantError(t, late.Set(ctx, key, older), tiered.ErrOutdated)
		migration.Move(entryKey(key))
		wantError(t, late.Set(ctx, key, older), tiered.ErrOutdated)
		migration.Finish()
		wantError(t, late.Set(ctx, key, older), tiered.ErrOutdated)
	}
}

func TestVersionOutlastsAFillThatAFullRedisRefusesWhileItsSlotMigrates(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t), newDatabase()
	a, b := join(t, db, l2.Config{URL: cluster.URL()}, versioned), join(t, db, l2.Config{URL: cluster.URL()}, versioned)
	older := db.commit(1, true)
	must(t, a.DeleteVersion(ctx, 1, db.commit(1, false).Version))
	db.commit(1, true)
	master := cluster.BeginMigration(entryKey(1)).From.Client()
	db.afterRead = func() error { return master.ConfigSet(ctx, "maxmemory", "1").Err() }
	a.wantFrom(tiered.TierSource, 1)
	a.await("the refusal", func(s *tiered.RedisStats) bool { return s.Refusals > 0 })
	a.wantLogged("warning=redis-full")
	must(t, master.ConfigSet(ctx, "maxmemory", "0").Err())
	wantError(t, b.Set(ctx, 1, older), tiered.ErrOutdated)
}

func TestSlotThatMovesIsServedThroughout(t *testing.T) {
	t.Parallel()
	cluster, db := redistest.StartCluster(t), newDatabase()
	cfg := l2.Config{URL: cluster.URL()}
	writer, during, after := join(t, db, cfg), join(t, db, cfg), join(t, db, cfg)
	writer.wantFrom(tiered.TierSource, 1)
	migration := cluster.BeginMigration(entryKey(1))
	migration.Move(entryKey(1))
	during.wantFrom(tiered.TierL2, 1)
	migration.Finish()
	after.wantFrom(tiered.TierL2, 1)

	cluster.BeginMigration(logKey).Finish()
	eventually(t, func() error { return writer.overwrite(1) })
	converge([]int{1}, during, after)
	settle(writer, during, after)
}
