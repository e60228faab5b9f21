package tiered

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/backoff"
	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/internal/keyfilter"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/wire"
)

var noVersion entry.Version

// writer runs this instance's writes, and applies those that it hears of. It changes
// Redis before L1: once L1 is empty, readers go there.
type writer[K comparable, V any] struct {
	name     string
	keys     entry.Keys[K]
	validKey func(K) bool
	maker    *entry.Maker[K, V]
	filter   *keyfilter.Filter // nil without one
	redis    wire.Tier
	remote   wire.Remote
	marks    *keyMarks
	sources  *sources
	local    *localCache[K, V]
	failing  *backoff.Table[string]
	life     *lifetime
	counters *counters
	warnings *warnings
	journal  *journal.Journal

	passThrough *atomic.Bool // the reader's
}

// keyOf gives a key its text. For a lossy key, which is never stored, it returns the one
// that its text leads to: writes invalidate that, in case both are the same row.
func (w *writer[K, V]) keyOf(given K) (key entry.Key[K], lossy bool, err error) {
	if given, err = w.keys.Normal(given); err != nil {
		return key, false, err
	}
	key, hasText, err := w.keys.Of(given)
	if hasText && err != nil {
		w.warnings.add(warnLossyKey, key.Text, nil)
		return key, true, nil
	}
	return key, false, err
}

// store stores a value, or only invalidates the key if that is lossy.
func (w *writer[K, V]) store(ctx context.Context, key entry.Key[K], lossy bool, value V, from *entry.Origin) error {
	if lossy {
		return w.invalidate(ctx, noVersion, key)
	}
	return w.set(ctx, key, value, from)
}

// set stores a value in Redis and then in L1. The tags' clock in from is from before the value
// was read from the database: a tag that was invalidated since then invalidates it too. set fills in the times.
func (w *writer[K, V]) set(ctx context.Context, key entry.Key[K], value V, from *entry.Origin) (err error) {
	resets, now := w.local.Resets(), w.local.Moment()
	from.Local, from.Wall = now.Local, now.Wall
	e := new(entry.Draft[V])
	shared, err := w.maker.Found(e, key, value, from)
	w.warnings.checkValue(key.Text, e.Size, err)
	version, altered := e.Value.Version(), errors.Is(err, entry.ErrAltered)
	noStore, badKey := isNoStore(ctx), w.checkKey(key, false)
	if noStore { // the value may be uncommitted, and its version would then keep the real row out
		version = noVersion
	}
	switch {
	case err != nil && !altered:
		_ = w.invalidate(ctx, noVersion, key)
		return fmt.Errorf("%w: %w", ErrInvalidValue, err)
	case badKey != nil:
		_ = w.invalidate(ctx, noVersion, key)
		return badKey
	case now.Local >= e.StaleUntil || w.maker.Shared && shared == nil && !altered:
		return w.invalidate(ctx, version, key) // past its own Expiry already
	case noStore || scopeOf(ctx).notes.standInCause() != nil:
		return w.invalidate(ctx, version, key) // it may be uncommitted, or built on a stand-in
	case w.passThrough.Load():
		return w.invalidate(ctx, version, key)
	case from.Derived() && !w.local.Holds(&e.Entry):
		return w.invalidate(ctx, version, key) // what it was built from has been written meanwhile
	}
	defer func() { w.counters.countWrite(&w.counters.sets, err) }()
	e.Resets = resets
	w.foresee(key, now.Wall)
	defer w.redis.EndWrite(w.redis.BeginWrite())
	defer w.sources.writtenBy(loaderNotes(ctx), w.name, key.Text)

	if !w.maker.Shared { // with nothing to send, it is over at once and overlaps no other write
		if !w.local.Put(key, e, local.Write{}) {
			return ErrOutdated
		}
		return nil
	}
	if !w.life.enter() {
		return ErrClosed
	}
	defer w.life.leave()
	if version.Below(w.local.NewestVersion(key.Key)) {
		return ErrOutdated
	}
	write := w.local.BeginWrite(key.Key)
	defer w.local.EndWrite(key.Key)
	if altered { // the codec would change the value, so only this L1 keeps it
		err = w.remote.Delete(writeContext(ctx), version, key.Text)
	} else {
		err = w.remote.Set(writeContext(ctx), key.Text, shared)
	}
	switch {
	case errors.Is(err, ErrOutdated):
		w.local.Drop(key, version) // what L1 has is older still
		return err
	case errors.Is(err, wire.ErrVoided):
		w.local.Drop(key, version)
		return nil
	default:
		w.local.Put(key, e, write) // if a newer version has come since Redis took this one, that is no error
		return pending(err)
	}
}

func (w *writer[K, V]) invalidate(ctx context.Context, version entry.Version, keys ...entry.Key[K]) (err error) {
	if !w.life.enter() {
		return ErrClosed
	}
	defer w.life.leave()
	defer func() { w.counters.countWrite(&w.counters.deletes, err) }()
	texts, now := make([]string, len(keys)), time.Now()
	for i, key := range keys {
		if version.Below(w.local.NewestVersion(key.Key)) {
			return ErrOutdated
		}
		texts[i] = key.Text
		w.foresee(key, now)
	}
	defer w.redis.EndWrite(w.redis.BeginWrite())
	err = w.remote.Delete(writeContext(ctx), version, texts...)
	by := loaderNotes(ctx)
	for _, key := range keys {
		w.drop(key, version, by)
	}
	if errors.Is(err, ErrOutdated) {
		return err
	}
	return pending(err)
}

// delete invalidates keys, or announces them if tx is not nil. A transaction may roll back, so its version is never kept.
func (w *writer[K, V]) delete(ctx context.Context, tx *transaction, version entry.Version, keys ...entry.Key[K]) error {
	if tx != nil {
		return w.target().announce(ctx, tx, false, keys...)
	}
	return w.invalidate(ctx, version, keys...)
}

func (w *writer[K, V]) target() target[entry.Key[K]] {
	return target[entry.Key[K]]{
		space: space{w.life, w.name}, redis: w.redis, clear: w.clear,
		text:       func(key entry.Key[K]) string { return key.Text },
		invalidate: func(ctx context.Context, keys []entry.Key[K]) error { return w.invalidate(ctx, noVersion, keys...) },
	}
}

// checkKey returns the error that storing a value under the key would give.
func (w *writer[K, V]) checkKey(key entry.Key[K], lossy bool) error {
	if !lossy && w.validKey != nil && !w.validKey(key.Key) {
		return fmt.Errorf("%w: ValidKey turns down %.100q", ErrInvalidKey, key.Text)
	}
	return nil
}

// foresee prepares for the load that will follow a write. It comes before the tiers change.
func (w *writer[K, V]) foresee(key entry.Key[K], at time.Time) {
	w.filter.Add(key.Text)
	w.failing.Written(key.Text)
	w.marks.mark(key.Text, at)
}

// drop takes a key out of L1, and then what was built from it. by has the notes of the loader that makes the write, if one does.
func (w *writer[K, V]) drop(key entry.Key[K], version entry.Version, by *notes) {
	w.local.Drop(key, version)
	w.sources.writtenBy(by, w.name, key.Text)
}

func (w *writer[K, V]) clear(ctx context.Context) error {
	if !w.life.enter() {
		return ErrClosed
	}
	defer w.life.leave()
	err := pending(w.remote.Clear(writeContext(ctx))) // if it succeeds, cleared has been called
	if err != nil {
		w.cleared()
	}
	w.counters.countWrite(&w.counters.clears, err)
	noteWrite(ctx, w.journal, w.redis, clearEntry(w.name), err)
	return err
}

// writeContext lets a write reach Redis even if its context ended while the
// database was committing. Redis's Timeout still bounds it.
func writeContext(ctx context.Context) context.Context {
	if ctx.Err() != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

// invalidation parses the key of a write that was heard, and returns the function that drops it.
func (w *writer[K, V]) invalidation(text string) func() {
	key, err := w.keys.OfText(text)
	if err != nil {
		return func() {}
	}
	return func() {
		w.foresee(key, time.Now())
		w.drop(key, noVersion, nil)
	}
}

func (w *writer[K, V]) cleared() {
	w.filter.Distrust()
	w.failing.Clear()
	w.marks.markAll(time.Now())
	w.local.Clear()
	w.sources.cleared(w.name)
}

func (w *writer[K, V]) suspect(since time.Time) {
	w.filter.Distrust()
	w.marks.markAll(time.Now())
	w.local.Suspect(since)
}
