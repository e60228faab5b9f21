package l2

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/tally"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
)

// A refusal is logged again after this long, since a full Redis refuses many requests.
const refusalLogPeriod = time.Minute

var errNoMaster = errors.New("the Cluster has no master for the log's slot")

// transport carries commands to Redis.
type transport struct {
	// checkShard, if set, must pass before a shard's slots are read, unless the follower brings it into use.
	checkShard func(context.Context, *shard) error

	routes  atomic.Pointer[routes]
	routing sync.Mutex    // held while routes are renewed
	reroute chan struct{} // says that they may have changed
	// unrouted stands for the masters of a Cluster that are not known, and is never in use.
	unrouted *shard
	health   health
	latency  tally.Latency
	sweeps   sweeps
}

func (s *Store) startTransport() {
	s.reroute = make(chan struct{}, 1)
	whole := s.newShard(s.conn.Whole())
	s.routes.Store(&routes{slots: []route{{shard: whole}}, shards: []*shard{whole}})
	s.health.log.Store(whole)
	if s.conn.Clustered() {
		s.unrouted = whole
		s.workers.Go(s.keepRouting)
	}
	whole.start()
	s.workers.Go(s.keepSweeping)
}

// health is what the shards' states add up to.
type health struct {
	log                atomic.Pointer[shard]
	failures, refusals atomic.Uint64
	// contacted is set once the log's shard has been in use. Until then nobody knows which entries are disowned.
	contacted atomic.Bool

	// The follower's last probe, and the version of the routes before it.
	probed        *shard
	probedVersion uint64

	reporting sync.Mutex // guards reported, and orders the listener's news
	reported  *bool

	mu            sync.Mutex // guards the rest
	err           error
	errAt         time.Time
	refusalLogged time.Time
}

// up reports whether the log's shard is in use.
func (h *health) up() bool { return h.log.Load().up() }

func (h *health) note(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err, h.errAt = err, time.Now()
}

func (s *Store) allUp() bool {
	return !slices.ContainsFunc(s.shards(), func(sh *shard) bool { return !sh.up() })
}

func (s *Store) healthStatus() wire.Health {
	h := &s.health
	status := wire.Health{Up: true, Failures: h.failures.Load(), Refusals: h.refusals.Load(), Latency: &s.latency}
	for _, sh := range s.shards() {
		shard := sh.status()
		status.Up, status.Shards = status.Up && shard.Up, append(status.Shards, shard)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		status.LastError, status.LastErrorAt = h.err.Error(), h.errAt
	}
	return status
}

func (s *Store) reportReachable() {
	h := &s.health
	h.reporting.Lock()
	defer h.reporting.Unlock()
	if up := h.up(); s.life.Err() == nil && (h.reported == nil || *h.reported != up) {
		h.reported = &up
		s.listener.Reachable(up)
	}
}

func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// isRefusal reports whether a working Redis turned down one command, as a full
// one or an ACL does. Other commands may succeed, so the shard stays in use.
func isRefusal(err error) bool {
	if !isReply(err) {
		return false
	}
	_, moved := redis.IsMovedError(err)
	unwell := moved || redis.IsLoadingError(err) || redis.IsReadOnlyError(err) || redis.IsClusterDownError(err) ||
		redis.IsMasterDownError(err) || redis.IsMaxClientsError(err) || redis.IsAuthError(err) ||
		redis.HasErrorPrefix(err, "BUSY") || redis.HasErrorPrefix(err, "UNBLOCKED")
	return !unwell
}

func (s *Store) refused(err error) {
	h := &s.health
	h.refusals.Add(1)
	h.mu.Lock()
	h.err, h.errAt = err, time.Now()
	news := h.refusalLogged.IsZero() || time.Since(h.refusalLogged) >= refusalLogPeriod
	if news {
		h.refusalLogged = h.errAt
	}
	h.mu.Unlock()
	if news {
		s.logger.Error("Redis refuses a command", "error", err)
	}
}

// The follower brings the log's shard into use, with the three methods below.

func (s *Store) markDown(err error) {
	sh := s.logShard()
	sh.blame(err)
	sh.markDown(err)
}

func (s *Store) probe() error {
	if s.logShard() == s.unrouted {
		if err := s.refreshRoutes(); err != nil {
			return err
		}
	}
	h := &s.health
	h.probedVersion = s.routes.Load().version
	if h.probed = s.logShard(); h.probed == s.unrouted {
		return errNoMaster
	}
	return h.probed.probe()
}

func (s *Store) markUp() {
	h := &s.health
	if h.probed != s.logShard() {
		return // the log has moved since the probe
	}
	h.probed.checked.Store(h.probedVersion)
	h.probed.markUp()
	if h.contacted.Swap(true) {
		return
	}
	for _, sh := range s.shards() {
		signal(sh.wake)
	}
	// A new group's first reads should find the other shards in use too.
	for start := time.Now(); !s.allUp() && time.Since(start) < startupWait/2 && wait.Sleep(s.life, time.Millisecond); {
	}
}
