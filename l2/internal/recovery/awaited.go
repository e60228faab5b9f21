package recovery

import (
	"slices"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/fleet"
)

// checkAwaited acts on the instances that may have writes which Redis lacks. It is for a state that shows no loss of what we know.
func (r *Recovery) checkAwaited(c *changelog.Cursor, s *changelog.State) (lost bool, err error) {
	awaited := fleet.AwaitedIn(s)
	if slices.ContainsFunc(awaited, func(a fleet.Awaited) bool { return a.Name == r.Log.Instance && a.Reason != fleet.Unsent }) {
		c.HeartbeatSoon() // which takes us off the list
	}
	next, why := decideAwaited(awaitedFacts{
		awaited: awaited, instance: r.Log.Instance, newcomer: r.verified.AskedAt.IsZero(), recoveryOpen: r.openIn(s).id != "",
	})
	if next == newEpoch {
		_, err = r.beginEpoch(s.Epoch, why, why == causeRestarted)
		return true, err
	}
	r.doubting = next == awaitReturn
	r.publish()
	return false, nil
}

// keepReportingShards makes a heartbeat as soon as a Cluster shard goes away or comes back. Writes
// to that shard wait in the outbox, and the fleet must know of that before this instance can be killed.
func (r *Recovery) keepReportingShards() {
	for t, reported := r.Transport, false; ; {
		changed := t.Changed()
		if away := t.ShardAway(); away != reported && t.Up() {
			reported = away
			_ = r.Log.Heartbeat() // if it fails, the next one reports
		}
		if !wait.Until(t.Life, changed) {
			return
		}
	}
}
