package transport

import (
	"runtime"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const outageTick = 50 * time.Millisecond

// FailingFor returns for how long this process has been trying in vain to bring the log's shard back into use. It is zero while
// the shard is in use. Time in which the process got no core does not count, since that is no evidence against Redis.
func (t *Transport) FailingFor() time.Duration { return time.Duration(t.health.failingFor.Load()) }

// timeOutages counts in ticks for FailingFor. However late a tick ends, it adds the length of two at most.
func (t *Transport) timeOutages() {
	h := &t.health
	for t.Await(t.Life, func() bool { return h.tried.Load() && !t.Up() }) && t.Life.Err() == nil {
		for last := time.Now(); wait.Sleep(t.Life, outageTick) && !t.Up(); {
			runtime.Gosched()
			now := time.Now()
			h.failingFor.Add(int64(min(now.Sub(last), 2*outageTick)))
			last = now
		}
		h.failingFor.Store(0)
	}
}

// ShardAway reports whether a Cluster shard without the log has failed, and is not in use again yet.
func (t *Transport) ShardAway() bool {
	return slices.ContainsFunc(t.Shards(), func(sh *Shard) bool { return !sh.HasLog() && !sh.Up() && sh.failures.Load() > 0 })
}
