// Package l2 is the Redis tier of package tiered: entries, leases, locks and
// the invalidation log, behind a time budget and a breaker.
//
// Programs need only [Config]. The rest is how package tiered drives the tier.
package l2

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/batch"
	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// startupWait is how long Open waits for a Redis that neither answers nor refuses.
	startupWait = 500 * time.Millisecond
	nameLength  = 12 // of an instance
)

// Store is one group's connection to Redis.
type Store struct {
	cfg      Config
	conn     *redisconn.Conn
	logger   *slog.Logger
	warnings *throttledLog
	listener wire.Listener
	instance string
	issuer   string // stands for the instance in tokens, which users see
	// ioTimeout bounds work in the background, which has connections to set up.
	ioTimeout time.Duration
	// controlKeys are the log, the shared state, the members, the roster and the invalidated tags, in one Cluster slot.
	controlKeys []string
	catalogKey  string // in that slot too
	// oneServer is set if a script can reach the entries as well as the log.
	oneServer atomic.Bool

	transport
	appends   *batch.Queue[*appendRequest]
	history   history
	follower  follower
	recovery  recovery
	masters   masters
	outbox    outbox
	catalog   catalog
	respeller respeller
	board     *wire.Board
	heardTags heardTags

	life    context.Context
	stop    context.CancelFunc
	aborted sync.Once
	workers sync.WaitGroup
}

// OpenAs connects in the background, and waits briefly for the first contact. An unreachable
// Redis is no error. The instance's name must be unique and free of spaces, ":" and "=".
func OpenAs(instance string, cfg Config, logger *slog.Logger, listener wire.Listener, board *wire.Board) (*Store, error) {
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
		warnings:    newThrottledLog(logger),
		board:       board,
		instance:    instance,
		issuer:      rand.Text()[:nameLength],
		ioTimeout:   ioTimeout,
		controlKeys: []string{control + "log", control + "state", control + "members", control + "roster1", control + "tags1"},
		catalogKey:  control + catalogKey,
		appends:     batch.NewQueue[*appendRequest](queueLength),
	}
	s.listener = gapListener{listener, &s.heardTags}
	s.respeller = respeller{listener: s.listener, warnings: s.warnings}
	s.life, s.stop = context.WithCancel(context.Background())
	_, oneServer := conn.UniversalClient.(*redis.Client)
	s.oneServer.Store(oneServer)
	s.history.spaces = map[string]*Space{}
	s.history.secret.Store(new(rand.Text()))
	s.follower.progress.Store(new(make(chan struct{})))
	s.follower.fleet.Store(new(fleetView))
	s.outbox.wake = make(chan struct{}, 1)

	if conn.Clustered() {
		s.masters.known, s.checkShard = map[*shard]*master{}, s.vetShard
	}
	s.startTransport()
	if s.clustered() {
		s.workers.Go(s.keepCheckpointing)
	}
	s.workers.Go(func() { s.appends.Serve(s.life, pipelineLength, (*appendRequest).size, s.runAppends) })
	s.workers.Go(s.keepFlushing)
	contact := make(chan struct{})
	s.workers.Go(func() { s.follow(sync.OnceFunc(func() { close(contact) })) })
	select {
	case <-contact:
	case <-time.After(max(startupWait, cfg.Timeout)):
	}
	s.follower.serving.Store(true)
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
	return wire.Status{
		Health:      s.healthStatus(),
		Following:   s.Following(),
		Lag:         s.follower.lag(),
		Outbox:      int(s.outbox.size.Load()),
		OutboxBytes: s.outbox.bytes.Load(),
		Replays:     s.recovery.replays.Load(),
		Replayed:    s.recovery.replayed.Load(),
		Gaps:        s.follower.gaps.Load(),
		Losses:      s.history.losses.Load(),
		Sent:        s.history.sent.Load(),
		Received:    s.follower.received.Load(),
	}
}

// Close tries once more to flush the outbox, stops all work, and returns how
// many writes Redis never got.
func (s *Store) Close() (unsent int) {
	s.flush(true)
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	s.leave(ctx)
	s.Abort()
	s.workers.Wait()
	return int(s.outbox.size.Load())
}

// Abort ends all calls to Redis, so that a Close under way returns without waiting for them.
func (s *Store) Abort() {
	s.aborted.Do(func() {
		s.stop()
		_ = s.conn.Close()
	})
}
