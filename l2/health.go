package l2

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/redis/go-redis/v9"
)

const (
	// The breaker opens when tripFailures of the last tripSample calls failed.
	tripFailures, tripSample = 3, 10
	// A refusal is logged again after this long, since a full Redis refuses many requests.
	refusalLogPeriod = time.Minute
)

// health is Redis's breaker. Requests open it; only the follower's probes close it.
type health struct {
	breaker            circuitbreaker.CircuitBreaker[struct{}]
	down               atomic.Pointer[chan struct{}] // closed while Redis is not in use
	failures, refusals atomic.Uint64
	born               time.Time
	repliedAt          atomic.Int64 // since born

	mu            sync.Mutex // guards the rest, and orders the changes of down
	announced     bool       // the present state has been logged
	err           error
	errAt         time.Time
	refusalLogged time.Time
}

func (h *health) init() {
	h.breaker = circuitbreaker.NewBuilder[struct{}]().WithFailureThresholdRatio(tripFailures, tripSample).Build()
	h.born = time.Now()
	down := make(chan struct{})
	close(down)
	h.down.Store(&down)
}

func (h *health) downSignal() chan struct{} { return *h.down.Load() }

func (h *health) up() bool { return !closed(h.downSignal()) }

func (h *health) silence() time.Duration {
	return time.Since(h.born) - time.Duration(h.repliedAt.Load())
}

func (h *health) lastError() (string, time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil {
		return "", time.Time{}
	}
	return h.err.Error(), h.errAt
}

// isRefusal reports whether a working Redis turned down one command, as a full
// one or an ACL does. Other commands may succeed, so it is no reason to open the breaker.
func isRefusal(err error) bool {
	if reply := redis.Error(nil); !errors.As(err, &reply) {
		return false
	}
	_, moved := redis.IsMovedError(err)
	unwell := moved || redis.IsLoadingError(err) || redis.IsReadOnlyError(err) || redis.IsClusterDownError(err) ||
		redis.IsMasterDownError(err) || redis.IsMaxClientsError(err) || redis.IsAuthError(err) ||
		redis.HasErrorPrefix(err, "BUSY") || redis.HasErrorPrefix(err, "UNBLOCKED")
	return !unwell
}

// observe records the outcome of a round trip.
func (s *Store) observe(err error, took time.Duration) {
	s.latency.Observe(took)
	switch {
	case s.life.Err() != nil:
	case err == nil:
		s.health.repliedAt.Store(int64(time.Since(s.health.born)))
		if took <= s.cfg.Timeout {
			s.health.breaker.RecordSuccess()
		}
	case isRefusal(err):
		s.refused(err)
	default:
		s.failed(err)
	}
}

func (s *Store) refused(err error) {
	h := &s.health
	h.refusals.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err, h.errAt = err, time.Now()
	if h.refusalLogged.IsZero() || time.Since(h.refusalLogged) >= refusalLogPeriod {
		h.refusalLogged = h.errAt
		s.logger.Error("Redis refuses a command", "error", err)
	}
}

func (s *Store) failed(err error) {
	s.health.failures.Add(1)
	s.health.mu.Lock()
	s.health.err, s.health.errAt = err, time.Now()
	s.health.mu.Unlock()
	// One silent shard among several may never open the breaker, and its successor must be found all the same.
	s.conn.Refresh(s.life)
	s.health.breaker.RecordFailure()
	if s.health.breaker.IsOpen() && s.health.up() {
		s.markDown(err)
	}
}

func (s *Store) markDown(err error) {
	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err, h.errAt = err, time.Now()
	if h.up() {
		close(h.downSignal())
	} else if h.announced {
		return
	}
	h.announced = true
	s.logger.Warn("Redis is unavailable; serving from L1 and the database", "error", err)
	s.listener.Reachable(false)
}

func (s *Store) markUp() {
	h := &s.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.breaker.Open() // closing forgets old failures only from the open state
	h.breaker.Close()
	down := make(chan struct{})
	h.down.Store(&down)
	s.logger.Info("Redis is in use")
	s.listener.Reachable(true)
	s.outbox.signal()
}

// probe requires every master to answer within the time budget, once connected.
func (s *Store) probe() error {
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	return s.conn.EachMaster(ctx, func(ctx context.Context, master redis.Cmdable) error {
		if err := master.Ping(ctx).Err(); err != nil {
			return err
		}
		start := time.Now()
		if err := master.Ping(ctx).Err(); err != nil || time.Since(start) <= s.cfg.Timeout {
			return err
		}
		return errTimeout
	})
}
