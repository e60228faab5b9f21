package l2

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/fleet"
	"github.com/tiercache/tiercache/l2/internal/outbox"
	"github.com/tiercache/tiercache/l2/internal/recovery"
	"github.com/tiercache/tiercache/l2/internal/tagindex"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Store passes each call to the part whose job it is.
type Store struct {
	recovery.Parts
	recovery *recovery.Recovery
}

// OpenInvalidator is [OpenAs] for a program that only writes.
func OpenInvalidator(cfg Config, logger *slog.Logger) (*Store, error) {
	return OpenAs(fleet.InvalidatorPrefix+rand.Text()[:11], cfg, logger, wire.NoListener{}, wire.NewBoard())
}

// OpenAs connects in the background, and waits briefly for the first contact. An unreachable Redis is no error.
func OpenAs(instance string, cfg Config, logger *slog.Logger, listener wire.Listener, board *wire.Board) (_ *Store, err error) {
	cfg = cfg.withDefaults()
	t := &Store{Parts: recovery.Parts{Listener: listener}}
	if err = cfg.validate(); err == nil {
		t.Transport, err = transport.New(wire.Config(cfg), logger)
	}
	if err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	t.Log = changelog.New(t.Transport, instance, entries.InvalidateLua+tagindex.AppendLua+fleet.AppendLua)
	t.Caches = entries.New(t.Transport, entries.Rules{
		Floor: t.Log.Floor, Bypass: &board.Bypass, Unsent: func(cache, key string) bool { return t.Outbox.Unsent(cache, key) },
	})
	t.Fleet = fleet.New(t.Transport, t.Log, listener, board)
	t.Tags = tagindex.New(t.Transport, t.Log, listener)
	t.Outbox = outbox.New(t.Transport, t.Log, t.Caches, listener)
	t.recovery = recovery.New(t.Parts)

	t.Log.Start(changelog.Hooks{
		Written: t.written, AppendedTags: t.Tags.Appended, Cleared: listener.Cleared,
		Applied: t.applied, Missed: t.missed, Interrupted: t.Fleet.Interrupted, Heartbeat: t.heartbeat,
	})
	t.Transport.Start(t.checkShard, listener.Reachable)
	t.Log.Follow()
	return t, nil
}

// Close tries once more to send what Redis is owed, leaves the fleet, and stops all work.
func (t *Store) Close() (unsent int) {
	// The heartbeat may find a loss that only this instance knows of, which takes a second round to make good.
	for round := 0; round == 0 || round == 1 && t.Log.Recovering.Load(); round++ {
		if t.recovery.ReplayOwed() {
			t.Outbox.FlushAtClose()
		}
		t.briefly(func(ctx context.Context) { _ = t.Log.Sync(ctx) })
	}
	t.Log.Stop()
	t.briefly(t.Fleet.Leave)
	t.Transport.Close()
	return int(t.Outbox.Size.Load())
}

func (t *Store) briefly(call func(context.Context)) {
	ctx, cancel := context.WithTimeout(t.Transport.Life, t.Transport.IOTimeout)
	defer cancel()
	call(ctx)
}

func (t *Store) Status() wire.Status {
	s := t.Log.Status()
	s.Health, s.Outbox, s.OutboxBytes = t.Transport.Health(), int(t.Outbox.Size.Load()), t.Outbox.Bytes.Load()
	s.Losses, s.Replays, s.Replayed = t.recovery.Losses.Load(), t.recovery.Replays.Load(), t.recovery.Replayed.Load()
	return s
}

// Space is one cache's part of the tier.
type Space struct {
	*entries.Cache
	*outbox.Writer
}

func (s *Space) SweepDisowned() { s.SweepCleared() }

func (t *Store) Space(name string, tombstoneTTL time.Duration) *Space {
	t.Caches.Named(name).TombstoneMillis.Store(transport.Millis(tombstoneTTL))
	return &Space{t.Caches.Named(name), t.Outbox.Writer(name)}
}

// Declare waits for a heartbeat: if the fleet has spelt the keys another way, the cache must be cleared before it is read.
func (t *Store) Declare(cache string, keys wire.KeyShape) {
	if keys.Canonical != nil {
		t.Outbox.UseSpeller(cache, keys.Canonical)
	}
	t.Fleet.Declare(cache, keys.Text, t.Caches.Named(cache).TombstoneMillis.Load())
	_ = t.Log.Sync(t.Transport.Life) // after an error, a later heartbeat will do
}

func (t *Store) Declared(ctx context.Context, cache string) (_ *Space, keyShape string, err error) {
	keyShape, tombstoneMillis, err := t.Fleet.Declared(ctx, cache)
	if err != nil {
		return nil, "", err
	}
	return t.Space(cache, time.Duration(tombstoneMillis)*time.Millisecond), keyShape, nil
}

func (t *Store) CheckTags(ctx context.Context, attempt *wire.Budget, entries []wire.Tagged) ([]bool, error) {
	return t.Tags.Check(ctx, attempt, entries, t.Outbox.UnsentTag)
}

func (t *Store) InvalidateTags(ctx context.Context, hashes []tags.Hash) error {
	return t.Outbox.InvalidateTags(ctx, hashes)
}

func (t *Store) ExchangeShare(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	return t.Fleet.ExchangeShare(ctx, report)
}

func (t *Store) Roll(ctx context.Context) (wire.Roll, error) {
	members, err := t.Fleet.Members(ctx)
	return wire.Roll{Members: members}, err
}
func (t *Store) Abort()                                          { t.Transport.Abort() }
func (t *Store) Config() Config                                  { return Config(t.Transport.Config) }
func (t *Store) Following() bool                                 { return t.Log.Following() }
func (t *Store) Token() string                                   { return t.Log.Token() }
func (t *Store) WaitFor(ctx context.Context, token string) error { return t.Log.WaitFor(ctx, token) }
func (t *Store) ShareSwitches(ctx context.Context) error         { return t.Log.Sync(ctx) }
func (t *Store) Generation(cache string) uint64                  { return t.Tags.Generation(cache) }
func (t *Store) TagsHeard() uint64                               { return t.Tags.Heard() }
func (t *Store) AwaitWitness(ctx context.Context) error          { return t.Fleet.AwaitHeard(ctx) }
func (t *Store) Report(ctx context.Context, report string) error { return t.Fleet.Report(ctx, report) }
