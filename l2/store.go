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

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	nameLength = 12 // of an instance
)

// Store is one group's connection to Redis.
type Store struct {
	cfg      Config
	t        *transport.Transport
	logger   *slog.Logger
	warnings *throttledLog
	listener wire.Listener
	instance string
	issuer   string // stands for the instance in tokens, which users see
	// controlKeys are the log, the shared state, the members, the roster and the invalidated tags, in one Cluster slot.
	controlKeys []string
	catalogKey  string // in that slot too

	caches    *entries.Caches
	appends   chan *appendRequest
	history   history
	follower  follower
	recovery  recovery
	masters   masters
	outbox    outbox
	catalog   catalog
	respeller respeller
	board     *wire.Board
	heardTags heardTags
}

// OpenAs connects in the background, and waits briefly for the first contact. An unreachable
// Redis is no error. The instance's name must be unique and free of spaces, ":" and "=".
func OpenAs(instance string, cfg Config, logger *slog.Logger, listener wire.Listener, board *wire.Board) (*Store, error) {
	cfg = cfg.withDefaults()
	if err := cfg.validate(); err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	t, err := transport.New(wire.Config(cfg), logger)
	if err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	control := cfg.Prefix + ":#{" + cfg.Prefix + "}:"
	s := &Store{
		cfg:         cfg,
		t:           t,
		logger:      logger,
		warnings:    newThrottledLog(logger),
		board:       board,
		instance:    instance,
		issuer:      rand.Text()[:nameLength],
		controlKeys: []string{control + "log", control + "state", control + "members", control + "roster1", control + "tags1"},
		catalogKey:  control + catalogKey,
		appends:     make(chan *appendRequest, 4096),
	}
	s.listener = gapListener{listener, &s.heardTags}
	s.respeller = respeller{listener: s.listener, warnings: s.warnings}
	s.history.spaces = map[string]*Space{}
	s.history.secret.Store(new(rand.Text()))
	s.follower.progress.Store(new(make(chan struct{})))
	s.follower.fleet.Store(new(fleetView))
	s.outbox.wake = make(chan struct{}, 1)

	s.caches = entries.New(t, entries.Rules{Floor: s.floor, Unsent: s.unsent, Bypass: &board.Bypass})
	s.masters.known = map[*transport.Shard]*master{}
	if t.Clustered() {
		t.Go(s.keepCheckpointing)
	}
	t.Go(s.keepAppending)
	t.Go(s.keepFlushing)
	t.Start(s.vetShard, listener.Reachable)
	t.Go(s.follow)
	s.follower.serving.Store(true)
	return s, nil
}

// Config returns the settings in force, with the client in place of the URL.
func (s *Store) Config() Config { return Config(s.t.Config) }

// Status returns the tier's state and counters.
func (s *Store) Status() wire.Status {
	return wire.Status{
		Health:      s.t.Health(),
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
	ctx, cancel := context.WithTimeout(s.t.Life, s.t.IOTimeout)
	defer cancel()
	s.leave(ctx)
	s.t.Close()
	return int(s.outbox.size.Load())
}

// Abort ends all calls to Redis, so that a Close under way returns without waiting for them.
func (s *Store) Abort() { s.t.Abort() }
