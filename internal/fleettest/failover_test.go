package fleettest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/tiered"
)

// sharded is a fleet of two on a Cluster, with keys 0 to 149 in both tiers. victim is a master without the log.
type sharded struct {
	t             *testing.T
	cluster       *redistest.Cluster
	cfg           l2.Config
	a, b          *instance
	victim        *redistest.Server
	there, others []int
}

func newSharded(t *testing.T, cfg l2.Config) *sharded {
	t.Helper()
	s := &sharded{t: t, cluster: startManualCluster(t), cfg: cfg}
	db, keys := newDatabase(), span(0, 150)
	s.cfg.URL = asUser(s.cluster.URL())
	s.a, s.b = join(t, db, s.cfg, versioned), join(t, db, s.cfg, versioned)
	converge(keys, s.a, s.b)
	s.victim = masterWithoutLog(s.cluster)
	s.there = keysOn(s.victim, keys)
	s.others = slices.DeleteFunc(keys, func(key int) bool { return slices.Contains(s.there, key) })
	return s
}

// startManualCluster starts a Cluster that fails over only when told to, and has a user with the manual's ACL.
func startManualCluster(t testing.TB) *redistest.Cluster {
	return redistest.StartCluster(t, append(userArgs(documentedACL(t)),
		"--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes")...)
}

func masterWithoutLog(cluster *redistest.Cluster) *redistest.Server {
	masters := cluster.Masters()
	return masters[slices.IndexFunc(masters, func(m *redistest.Server) bool { return m != cluster.MasterOf(logKey) })]
}

func (s *sharded) checkpointKey(master *redistest.Server) string {
	return strings.Join(master.Client().Keys(ctx, "tiercache:#checkpoint1*").Val(), " ")
}

// awaitCheckpoint waits until the victim's checkpoint is the log's last entry.
func (s *sharded) awaitCheckpoint() {
	s.t.Helper()
	eventually(s.t, func() error {
		tip := s.cluster.MasterOf(logKey).Client().XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].ID
		if stored := s.victim.Client().Get(ctx, s.checkpointKey(s.victim)).Val(); !strings.Contains(stored, ","+tip+",") {
			return fmt.Errorf("the checkpoint is %q, and the log ends at %s", stored, tip)
		}
		return nil
	})
}

// cutReplica leaves the master's replica with what it has now. With a wrong password it cannot connect again.
func cutReplica(t testing.TB, master, replica *redistest.Server) {
	t.Helper()
	master.WaitForReplica()
	must(t, replica.Client().ConfigSet(ctx, "masteruser", "nobody").Err())
	must(t, replica.Client().ConfigSet(ctx, "masterauth", "wrong").Err())
	must(t, master.Client().ClientKillByFilter(ctx, "type", "replica").Err())
}

func (s *sharded) cutReplica() {
	s.awaitCheckpoint()
	cutReplica(s.t, s.victim, s.cluster.ReplicaOf(s.victim))
}

// failOver returns once the instances use the new master.
func (s *sharded) failOver(fleet ...*instance) {
	s.victim.Kill()
	promoted := s.cluster.TakeOver(s.victim)
	for _, in := range fleet {
		in.await("the new master", uses(promoted))
	}
	settle(fleet...)
}

func uses(master *redistest.Server) func(*tiered.RedisStats) bool {
	return func(s *tiered.RedisStats) bool {
		return slices.ContainsFunc(s.Shards, func(shard tiered.ShardStats) bool { return shard.Up && shard.Address == master.Addr() })
	}
}

func (s *sharded) newcomer() *instance { return join(s.t, s.a.db, s.cfg, versioned) }

func TestShardsLostWritesCostOnlyTheirKeys(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	a, b, lost, kept := s.a, s.b, s.there[:10], s.there[10:]
	must(t, a.overwrite(kept...))
	converge(kept, a, b)
	s.cutReplica()
	older := a.db.commit(lost[0], true)
	must(t, a.Set(ctx, lost[0], a.db.commit(lost[0], true)))
	must(t, a.overwrite(lost[1:]...))
	must(t, a.overwrite(s.others[0]))
	converge(s.others[:1], b)
	s.failOver(a, b)

	late := s.newcomer()
	wantError(t, late.Set(ctx, lost[0], older), tiered.ErrOutdated)
	late.wantFrom(tiered.TierSource, lost...)
	late.wantFrom(tiered.TierL2, slices.Concat(kept, s.others)...)
	b.wantCurrent(lost...)
	b.wantFrom(tiered.TierL1, slices.Concat(kept, s.others)...)
	if x, y := a.redis(), b.redis(); x.Replayed+y.Replayed != uint64(len(lost)) || x.Losses+y.Losses != 0 {
		t.Errorf("%d writes were lost: %+v and %+v", len(lost), *x, *y)
	}
}

func TestShardsLostWritesAreReplayedThoughNobodyRemembersThem(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	s.cutReplica()
	must(t, s.a.overwrite(span(1000, 3500)...)) // more than one read of the log returns
	must(t, s.a.overwrite(s.there[0]))
	must(t, s.a.Group().Close())
	must(t, s.b.Group().Close())
	s.failOver()
	late := s.newcomer()
	late.wantFrom(tiered.TierSource, s.there[0])
	late.wantFrom(tiered.TierL2, s.there[1:]...)
}

func TestShardsLossThatCannotBeReplayedMeansANewEpoch(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		cause   string
		evicted bool
		harm    func(s *sharded)
	}{
		"trimmed log":        {"Cluster shard", false, func(s *sharded) { must(s.t, s.a.overwrite(span(1000, 1030)...)) }},
		"evicted checkpoint": {"Cluster shard", true, func(s *sharded) { must(s.t, s.a.overwrite(span(1000, 1030)...)) }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSharded(t, l2.Config{LogLength: 20})
			if s.awaitCheckpoint(); c.evicted {
				must(t, s.victim.Client().ACLSetUser(ctx, "cache", "-set").Err()) // or it would be made again
				must(t, s.victim.Client().Del(ctx, s.checkpointKey(s.victim)).Err())
			}
			cutReplica(t, s.victim, s.cluster.ReplicaOf(s.victim))
			must(t, s.a.overwrite(s.there[0]))
			c.harm(s)
			s.failOver(s.a, s.b)
			wantNewEpoch(c.cause, s.a, s.b)
			s.b.wantCurrent(s.there[0])
			s.newcomer().wantCurrent(s.there[0])
		})
	}
}

func TestShardThatRestartsCostsNoOtherShardsEntries(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"backup", "empty"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newSharded(t, l2.Config{LogLength: 20})
			must(t, s.a.overwrite(span(1000, 1030)...)) // the log no longer has the epoch's start
			must(t, s.a.overwrite(1000))
			s.awaitCheckpoint()
			var rdb []byte
			if kind == "backup" {
				rdb = s.victim.Backup()
			}
			must(t, s.a.overwrite(s.there[0]))
			s.victim.Restore(rdb)
			s.b.wantLogged("in use again")
			s.b.wantCurrent(s.there[0])
			late := s.newcomer()
			late.wantCurrent(s.there[0])
			late.wantFrom(tiered.TierL2, s.others...)
		})
	}
}

// The old master goes on confirming writes until it hears of the new one. Here only the log's shard has heard.
func TestWriteToADeposedShardMasterIsNotConfirmed(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	id := s.victim.Client().InfoMap(ctx, "replication").Item("Replication", "master_replid")
	state := s.cluster.MasterOf(logKey).Client()
	closing := s.newcomer()
	s.cutReplica()
	must(t, state.HSet(ctx, stateKey, "deposed1", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli(), " ", id)).Err())
	wantError(t, s.a.overwrite(s.there[0]), tiered.ErrPending)
	must(t, s.a.overwrite(s.others[0]))
	wantError(t, closing.overwrite(s.there[1]), tiered.ErrPending)
	if err := closing.Group().Close(); err == nil {
		t.Error("Close took the replaced master's word for its last write")
	}

	must(t, state.HSet(ctx, stateKey, "deposed1", "").Err())
	s.failOver(s.a, s.b)
	s.newcomer().wantCurrent(s.there[0])
	if got := state.HGet(ctx, stateKey, "deposed1").Val(); !strings.HasSuffix(got, " "+id) {
		t.Errorf("after the failover, the replaced masters are %q, want %s", got, id)
	}
}

func TestDeposedShardMasterThatStillAnswersIsLeft(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	s.cutReplica()
	promoted := s.cluster.TakeOver(s.victim)
	var writer *instance
	eventually(t, func() error { // the old master may be the one that tells a newcomer the slots
		if writer = s.newcomer(); !uses(promoted)(writer.redis()) {
			return errors.Join(errors.New("no newcomer uses the new master"), writer.Group().Close())
		}
		return nil
	})
	heard := s.b.redis().Received + uint64(len(s.there))
	must(t, writer.overwrite(s.there...))
	s.b.await("the writes", func(now *tiered.RedisStats) bool { return now.Received >= heard })
	s.b.LookupMany(ctx, s.there) // from the old master, unless a heartbeat has come first
	converge(s.there, s.a, s.b)
	s.b.await("the new master", uses(promoted))
	s.b.wantFrom(tiered.TierL1, s.others...)
}

func (in *instance) invalidateRowTags(keys []int) error {
	tags := make([]string, len(keys))
	for i, key := range keys {
		tags[i] = rowTag(key)
	}
	return in.Group().Invalidate(ctx, tags...)
}

func TestShardFailoverRepeatsNoTag(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	s.cutReplica()
	must(t, s.a.invalidateRowTags(span(0, 30)))
	must(t, s.a.overwrite(s.there[0]))
	s.failOver(s.a, s.b)
	if replayed := s.a.redis().Replayed + s.b.redis().Replayed; replayed != 1 {
		t.Errorf("the shard lost one write, and %d were replayed", replayed)
	}
}

func TestDeletesGoOnWhileAShardIsAway(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{})
	a, b := s.a, s.b
	s.victim.Freeze()
	defer s.victim.Kill()
	wantError(t, a.overwrite(span(1000, 7000)...), tiered.ErrPending)
	waiting := a.redis().Outbox
	if waiting > 2500 {
		t.Errorf("%d of 6,000 keys wait for one shard of three", waiting)
	}
	wantError(t, a.overwrite(s.there...), tiered.ErrPending)
	converge(s.there, b)

	// Writes to the other shards that had to wait do not queue behind those.
	log := s.cluster.MasterOf(logKey)
	log.Freeze()
	wantError(t, a.overwrite(s.others...), tiered.ErrPending)
	wantError(t, a.invalidateRowTags(span(0, 30)), tiered.ErrPending)
	log.Thaw()
	a.await("the other shards' writes", func(now *tiered.RedisStats) bool { return now.Outbox == waiting+len(s.there) })
	converge(s.others, b)
}

func TestReshardingIsNoFailover(t *testing.T) {
	t.Parallel()
	s := newSharded(t, l2.Config{LogLength: 20})
	must(t, s.a.overwrite(span(1000, 1030)...))
	must(t, s.a.overwrite(1000))
	s.awaitCheckpoint()
	key := s.checkpointKey(s.victim)
	migration := s.cluster.BeginMigration(key)
	migration.Move(key)
	migration.Finish()
	late := s.newcomer()
	late.wantFrom(tiered.TierL2, s.there...)
	must(t, s.a.overwrite(s.there...))
	converge(s.there, s.b, late)
	s.awaitCheckpoint()
	for _, in := range []*instance{s.a, s.b, late} {
		if in.noticed() != 0 || strings.Contains(in.log.String(), "unavailable") {
			t.Errorf("nothing was lost, yet:\n%s", in.log)
		}
	}
}
