// Package l2 is the Redis tier of package tiered: entries, leases, locks and
// the invalidation log, behind a time budget and a breaker.
//
// Programs need only [Config]. The rest is how package tiered drives the tier.
package l2

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/batch"
	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/tally"
	"github.com/tiercache/tiercache/internal/wire"
)

// startupWait is how long Open waits for a Redis that neither answers nor refuses.
const startupWait = 500 * time.Millisecond

var (
	errDown     = errors.New("redis is unavailable")
	errTimeout  = errors.New("redis did not answer in time")
	errBypassed = errors.New("redis is bypassed")
	errUnsent   = errors.New("redis has yet to get a write of this key")
)

// Store is one group's connection to Redis.
type Store struct {
	cfg      Config
	conn     *redisconn.Conn
	logger   *slog.Logger
	listener wire.Listener
	instance string
	// ioTimeout bounds work in the background, which has connections to set up.
	ioTimeout time.Duration
	// controlKeys are the log, the shared state and the members, in one Cluster slot.
	controlKeys []string

	calls   *batch.Queue[*call]
	appends *batch.Queue[*appendRequest]
	timers  sync.Pool // of stopped *time.Timer

	health   health
	history  history
	follower follower
	outbox   outbox
	board    *wire.Board
	latency  tally.Latency

	life    context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup
}

// Open connects in the background, and waits briefly for the first contact.
// An unreachable Redis is no error.
func Open(cfg Config, logger *slog.Logger, listener wire.Listener, board *wire.Board) (*Store, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	ioTimeout := max(time.Second, 2*cfg.Timeout)
	conn, err := redisconn.Open(cfg.URL, cfg.Client, ioTimeout)
	if err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	control := cfg.Prefix + ":#{" + cfg.Prefix + "}:"
	s := &Store{
		cfg:         cfg,
		conn:        conn,
		logger:      logger,
		listener:    listener,
		board:       board,
		instance:    rand.Text()[:12],
		ioTimeout:   ioTimeout,
		controlKeys: []string{control + "log", control + "state", control + "members"},
		calls:       batch.NewQueue[*call](queueLength),
		appends:     batch.NewQueue[*appendRequest](queueLength),
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.health.init()
	s.history.spaces = map[string]*Space{}
	s.outbox.wake = make(chan struct{}, 1)

	for range pipelines {
		s.workers.Go(func() { s.calls.Serve(s.life, pipelineLength, (*call).size, s.runCalls) })
	}
	s.workers.Go(func() { s.appends.Serve(s.life, pipelineLength, (*appendRequest).size, s.runAppends) })
	s.workers.Go(s.keepFlushing)
	contact := make(chan struct{})
	s.workers.Go(func() { s.follow(sync.OnceFunc(func() { close(contact) })) })
	select {
	case <-contact:
	case <-time.After(max(startupWait, cfg.Timeout)):
	}
	return s, nil
}

// Config returns the settings in force, with the client in place of the URL.
func (s *Store) Config() Config {
	cfg := s.cfg
	cfg.URL, cfg.Client = "", s.conn.UniversalClient
	return cfg
}

// Status returns the tier's state and counters.
func (s *Store) Status() wire.Status {
	status := wire.Status{
		Up:       s.health.up(),
		Failures: s.health.failures.Load(),
		Refusals: s.health.refusals.Load(),
		Outbox:   int(s.outbox.size.Load()),
		Gaps:     s.follower.gaps.Load(),
		Losses:   s.history.losses.Load(),
		Sent:     s.history.sent.Load(),
		Received: s.follower.received.Load(),
		Latency:  &s.latency,
	}
	status.Following, status.Lag = s.Following(), s.follower.lag()
	status.LastError, status.LastErrorAt = s.health.lastError()
	return status
}

// Close tries once more to flush the outbox, stops all work, and returns how
// many writes Redis never got.
func (s *Store) Close() (unsent int) {
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	s.flush(ctx)
	s.follower.leaving.Store(true)
	_ = s.do(ctx, new(wire.Budget), plain("zrem", s.controlKeys[2], s.instance))
	s.stop()
	_ = s.conn.Close()
	s.workers.Wait()
	return int(s.outbox.size.Load())
}

// pause reports false if the store was closed first.
func (s *Store) pause(d time.Duration) bool {
	select {
	case <-s.life.Done():
		return false
	case <-time.After(d):
		return true
	}
}
