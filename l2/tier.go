package l2

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/announce"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/fleet"
	"github.com/tiercache/tiercache/l2/internal/journal"
	"github.com/tiercache/tiercache/l2/internal/outbox"
	"github.com/tiercache/tiercache/l2/internal/recovery"
	"github.com/tiercache/tiercache/l2/internal/tagindex"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

func init() { wire.OpenRedis = open }

// tier passes each call to the part whose job it is. [wire.Redis] documents its methods.
type tier struct {
	recovery.Parts
	journal.Store
	recovery  *recovery.Recovery
	announcer *announce.Announcer
	cfg       Config // as it was given, with the defaults
}

func open(settings wire.Config, in wire.Instance) (_ wire.Redis, err error) {
	cfg, t := Config(settings).withDefaults(), &tier{Parts: recovery.Parts{Listener: in.Listener}}
	if err = cfg.validate(); err == nil {
		t.Transport, err = transport.New(wire.Config(cfg), in.Logger)
	}
	if err != nil {
		return nil, fmt.Errorf("l2.Config: %w", err)
	}
	instance := cmp.Or(in.Name, fleet.InvalidatorPrefix+rand.Text()[:11])
	t.Log = changelog.New(t.Transport, instance, entries.InvalidateLua+tagindex.AppendLua+fleet.AppendLua)
	t.Caches = entries.New(t.Transport, entries.Rules{
		Floor: t.Log.Floor, Bypass: &in.Board.Bypass, Unsent: func(cache, key string) bool { return t.Outbox.Unsent(cache, key) },
	})
	t.Fleet = fleet.New(t.Transport, t.Log, in.Listener, in.Board)
	t.Tags = tagindex.New(t.Transport, t.Log, in.Listener)
	t.Outbox = outbox.New(t.Transport, t.Log, t.Caches, in.Listener)
	t.recovery, t.Store = recovery.New(t.Parts), journal.New(t.Transport)
	t.announcer, t.cfg = announce.New(t.Transport, carryingOutbox{t.Outbox, t}, instance), cfg

	t.Log.Start(changelog.Hooks{
		Prepare: t.prepare, AppendedTags: t.Tags.Appended, Cleared: in.Listener.Cleared,
		Applied: t.applied, Missed: t.missed, Interrupted: t.Fleet.Interrupted, Heartbeat: t.heartbeat,
	})
	t.Transport.Start(t.checkShard, in.Listener.Reachable)
	t.Log.Follow()
	t.announcer.Start()
	t.briefly(t.announcer.AwaitCarried) // if the last instance died during a Write, Redis still has the old values
	return t, nil
}

func (t *tier) Close() (unsent int) {
	hadUnsent := t.Outbox.Size.Load() > 0
	// The heartbeat may find a loss that only this instance knows of, which takes a second round to make good.
	for round := 0; round == 0 || round == 1 && t.Log.Recovering.Load(); round++ {
		if t.recovery.ReplayOwed() {
			t.Outbox.FlushAtClose()
		}
		t.briefly(func(ctx context.Context) { _ = t.Log.Sync(ctx) })
	}
	unsent = t.announcer.Close(func() (*transport.Transport, error) { return reconnect(t.cfg) })
	t.Log.Stop()
	// If the outbox has just got through, Redis answers, though it may be too slow to be in use.
	t.briefly(func(ctx context.Context) { t.Fleet.Leave(ctx, hadUnsent && t.Outbox.Size.Load() == 0) })
	t.Transport.Close()
	return unsent + int(t.Outbox.Size.Load())
}

func (t *tier) briefly(call func(context.Context)) {
	ctx, cancel := context.WithTimeout(t.Transport.Life, t.Transport.IOTimeout)
	defer cancel()
	call(ctx)
}

func (t *tier) Status() wire.Status {
	s := t.Log.Status()
	s.Health, s.Outbox, s.OutboxBytes = t.Transport.Health(), int(t.Outbox.Size.Load()), t.Outbox.Bytes.Load()
	s.Losses, s.Replays, s.Replayed = t.recovery.Losses.Load(), t.recovery.Replays.Load(), t.recovery.Replayed.Load()
	return s
}

// remote is one cache's part of the tier.
type remote struct {
	*entries.Cache
	*outbox.Writer
}

func (t *tier) Cache(name string, tombstoneTTL, settle time.Duration) wire.Remote {
	t.Caches.Named(name).SetSettle(settle)
	return t.remote(name, transport.Millis(tombstoneTTL))
}

func (t *tier) remote(name string, tombstoneMillis int64) remote {
	t.Caches.Named(name).TombstoneMillis.Store(tombstoneMillis)
	return remote{t.Caches.Named(name), t.Outbox.Writer(name)}
}

func (t *tier) Declare(cache string, keys wire.KeyShape) {
	if keys.Canonical != nil {
		t.Outbox.UseSpeller(cache, keys.Canonical)
	}
	t.Fleet.Declare(cache, keys.Text, t.Caches.Named(cache).TombstoneMillis.Load())
	_ = t.Log.Sync(t.Transport.Life) // after an error, a later heartbeat will do
}

func (t *tier) Declared(ctx context.Context, cache string) (_ wire.DeclaredCache, keyShape string, err error) {
	keyShape, tombstoneMillis, err := t.Fleet.Declared(ctx, cache)
	if err != nil {
		return nil, "", err
	}
	return t.remote(cache, tombstoneMillis), keyShape, nil
}

func (t *tier) CheckTags(ctx context.Context, attempt *wire.Attempt, entries []wire.Tagged) ([]bool, error) {
	return t.Tags.Check(ctx, attempt, entries, t.Outbox.UnsentTag)
}

func (t *tier) InvalidateTags(ctx context.Context, hashes []tags.Hash) error {
	return t.Outbox.InvalidateTags(ctx, hashes)
}

func (t *tier) ExchangeShare(ctx context.Context, report wire.ShareReport) (wire.ShareGrant, error) {
	return t.Fleet.ExchangeShare(ctx, report)
}

func (t *tier) ShareFeed(ctx context.Context, slot string, report feedlag.Report, spare time.Duration) error {
	return t.Fleet.ShareFeed(ctx, slot, report, spare)
}

func (t *tier) Applied(attempt *wire.Attempt, sources []string, limit uint64) uint64 {
	return t.Tags.AppliedFor(attempt, sources, limit)
}

func (t *tier) Known() uint64 {
	if t.Outbox.Size.Load() > 0 || !t.Log.Following() {
		return wire.NoGeneration
	}
	return t.Log.Top()
}

func (t *tier) LastInvalidation(cache string, tagged bool) time.Time {
	return t.Tags.LastInvalidation(cache, tagged)
}

func (t *tier) SearchLog(ctx context.Context, limit int, wanted func(wire.Logged) bool) ([]wire.Logged, time.Time, error) {
	return t.Log.Search(ctx, limit, wanted)
}

func (t *tier) BeginWrite() uint64                              { return t.Tags.BeginWrite() }
func (t *tier) EndWrite(began uint64)                           { t.Tags.EndWrite(began) }
func (t *tier) Lag() time.Duration                              { return t.Log.Lag() }
func (t *tier) Abort()                                          { t.Transport.Abort() }
func (t *tier) Config() wire.Config                             { return t.Transport.Config }
func (t *tier) Following() bool                                 { return t.Log.Following() }
func (t *tier) Token() string                                   { return t.Log.Token() }
func (t *tier) WaitFor(ctx context.Context, token string) error { return t.Log.WaitFor(ctx, token) }
func (t *tier) ShareSwitches(ctx context.Context) error         { return t.Log.Sync(ctx) }
func (t *tier) Generation(cache string) uint64                  { return t.Tags.Generation(cache) }
func (t *tier) TagsHeard() uint64                               { return t.Tags.Heard() }
func (t *tier) AwaitHeard(ctx context.Context) error            { return t.Fleet.AwaitHeard(ctx) }
