package drill

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiercache/tiercache/degrade"
)

// These scenarios check that a small fault costs the database little.

const (
	// badRow is the row that is read most.
	badRow = 0
	// mostBadCalls is how often an instance may ask for the bad row in a second.
	mostBadCalls = 10
	burstReads   = 20_000
	// lostRow is the hottest of the rows that may be written.
	lostRow = writtenEvery - 1
	// shardRows is how many rows are read while a shard is away. A tenth of them are written.
	shardRows = 1500
	// propagationTime is how long the fleet gets to notice a fault or to hear of a write.
	propagationTime = time.Second
)

// withoutStaleValues makes a refused load show as a failed read.
func withoutStaleValues(s *Settings) { s.StaleFor, s.Revalidate = 0, false }

// withoutOtherLoads leaves the fault as the only reason to load a row.
func withoutOtherLoads(s *Settings) { s.TTL, s.Writes, s.Revalidate = 24*time.Hour, 0, false }

func withRoomForBurst(s *Settings) {
	withoutOtherLoads(s)
	s.Keys, s.Deadline = max(s.Keys, burstReads), max(s.Deadline, 10*time.Second)
}

func (r *run) checkf(ok bool, format string, args ...any) {
	r.checks = append(r.checks, findingf(ok, format, args...))
}

func (r *run) checkFewLoads(loads int64, reads int, what string) {
	r.checkf(100*loads < int64(reads), "%d loads for %d %s, where the limit is under 1%%", loads, reads, what)
}

func (r *run) driveBadRow(ctx context.Context) {
	r.driveFaults(ctx)
	r.mu.Lock()
	during := r.inFault
	r.mu.Unlock()
	calls, most := r.db.badCalls.Load(), int64(mostBadCalls*r.plan.timeInFault().Seconds())*int64(r.Fleet)
	r.checkf(during.answered == during.reads, "%d of %d reads of good rows refused", during.reads-during.answered, during.reads)
	r.checkf(calls <= most, "%d calls for the bad row, where the limit is %d", calls, most)
	if r.fleet[0].Level != nil {
		r.checkf(during.level == degrade.Normal, "highest level with one bad row: %v", during.level)
	}
}

func burstPlan(s Settings) plan {
	s.Lead, s.Fault, s.Recovery = propagationTime, time.Second, time.Second
	return once(fault{}, s.Fault)(s)
}

func (r *run) driveBurst(ctx context.Context) {
	var callers sync.WaitGroup
	gate, due := make(chan struct{}), r.plan.episodes[0].from
	for id := range int64(burstReads) {
		callers.Go(func() {
			<-gate
			r.read(ctx, r.spare, id, due)
		})
	}
	r.sleepUntil(ctx, due)
	close(gate)
	callers.Wait()
	r.checkFewLoads(r.spare.loaded.Load(), burstReads, "reads at once")
	r.checkf(r.verdicts[failed] == 0, "%d errors in the burst", r.verdicts[failed])
}

func (r *run) driveLostWrite(ctx context.Context) {
	before := r.loaded()
	r.underLoad(ctx, func() {
		if r.sleepUntil(ctx, r.plan.episodes[0].from) {
			r.redis.Save()
			r.fleet[0].write(ctx, lostRow)
			r.redis.Restart()
		}
	})
	// The spare has nothing in L1, so it shows what Redis holds.
	undone := 0
	for _, m := range r.instances() {
		undone += m.countOutdated(ctx, []int64{lostRow})
	}
	r.checkf(undone == 0, "%d instances answer with the row as it was before the lost write", undone)
	for _, m := range r.fleet {
		r.readAll(ctx, m, firstIDs(r.Keys))
	}
	r.checkFewLoads(r.loaded()-before, r.Keys, "rows after a restart")
}

// driveShardAway kills a shard's replica too, so that nothing takes over.
func (r *run) driveShardAway(ctx context.Context) {
	keys := r.contender.Cluster
	masters, logMaster := r.cluster.Masters(), r.cluster.MasterOf(keys.Log)
	away := masters[(slices.Index(masters, logMaster)+1)%len(masters)]
	var lost, served, written []int64
	for _, id := range firstIDs(min(r.Keys, shardRows)) {
		switch {
		case away.Client().Exists(ctx, keys.Row(id)).Err() == nil: // another shard's key is redirected
			lost = append(lost, id)
		case writable(id):
			written = append(written, id)
		default:
			served = append(served, id)
		}
	}
	writer, reader, outage := r.fleet[0], r.fleet[len(r.fleet)-1], r.plan.episodes[0]
	r.underLoad(ctx, func() {
		if !r.sleepUntil(ctx, outage.from) {
			return
		}
		replica := r.cluster.ReplicaOf(away)
		replica.Kill()
		away.Kill()
		r.readAll(ctx, r.spare, lost)
		sleep(ctx, propagationTime)

		before := r.spare.loaded.Load()
		r.readAll(ctx, r.spare, served)
		r.checkFewLoads(r.spare.loaded.Load()-before, len(served), "rows in the other shards")

		for _, id := range lost {
			if writable(id) { // these writes must not hold up the others
				writer.write(ctx, id)
			}
		}
		for _, id := range written {
			writer.write(ctx, id)
		}
		sleep(ctx, propagationTime)
		old := reader.countOutdated(ctx, written)
		r.checkf(old == 0, "%d of %d writes to the other shards unheard after %v", old, len(written), propagationTime)

		r.sleepUntil(ctx, outage.to)
		away.Restart()
		replica.Restart()
	})
}

// readAll reads rows through one instance, a few at a time.
func (r *run) readAll(ctx context.Context, m *member, ids []int64) {
	var readers errgroup.Group
	readers.SetLimit(warmReaders)
	for _, id := range ids {
		readers.Go(func() error { r.read(ctx, m, id, r.now()); return nil })
	}
	_ = readers.Wait() // reads return no error
}

// loaded is how many rows all instances have asked of the database.
func (r *run) loaded() (rows int64) {
	for _, m := range r.instances() {
		rows += m.loaded.Load()
	}
	return rows
}
