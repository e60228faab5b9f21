package outbox

import (
	"maps"
	"slices"

	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Replay sends the writes and Clears among records again, each key once and with its newest version, and counts what got through.
// This instance does not hear its own writes, so the caller must drop the keys from L1 afterwards.
func (o *Outbox) Replay(records []changelog.Record) (sent int, err error) {
	written, cleared := map[string]map[string]unsentKey{}, map[string]bool{}
	for _, r := range records {
		switch r.Kind {
		case changelog.Clear:
			cleared[r.Cache()] = true
			delete(written, r.Cache()) // a Clear also forgets versions
		case changelog.Write:
			version, tombstoneMillis := r.Version()
			o.caches.Named(r.Cache()).TombstoneMillis.CompareAndSwap(0, tombstoneMillis) // for a cache that this instance does not have
			if written[r.Cache()] == nil {
				written[r.Cache()] = map[string]unsentKey{}
			}
			keys := written[r.Cache()]
			keys[r.Key()] = unsentKey{version: keys[r.Key()].version.Max(version)}
		}
	}
	for cache := range cleared {
		if err := o.log.Append(o.t.Life, &changelog.Append{Clear: cache, Background: true}); err != nil {
			return sent, err
		}
		sent++
	}
	for cache, keys := range written {
		for chunk := range slices.Chunk(slices.Collect(maps.Keys(keys)), transport.PipelineLength) {
			some := map[string]unsentKey{}
			for _, key := range chunk {
				some[key] = keys[key]
			}
			if _, _, err := o.Writer(cache).sendAgain(some, true); err != nil {
				return sent, err
			}
			sent += len(some)
		}
	}
	return sent, nil
}

// speller returns the text under which this instance stores the key that a text stands for.
type speller = func(text string) (string, error)

// UseSpeller is for a cache in which one key can have several texts.
func (o *Outbox) UseSpeller(cache string, spell speller) { o.spellers.Store(cache, spell) }

// Respelling returns the function that repeats another instance's write under our spelling of its key, under which
// Redis has our entry. It is nil if we spell the key alike. Respelling may run a user's code, and the function runs none.
func (o *Outbox) Respelling(r changelog.Record) (repeat func()) {
	spell, ok := o.spellers.Load(r.Cache())
	if !ok || r.Respelt() { // or two instances with different spellings would answer each other for ever
		return nil
	}
	ours, err := spell.(speller)(r.Key())
	if err != nil {
		o.warnings.Warn(o.t.Logger, "A writer sent a text that is no key here, and so invalidated nothing", r.Cache(), "error", err)
	}
	if err != nil || ours == r.Key() {
		return nil
	}
	o.warnings.Warn(o.t.Logger, "A writer spells keys another way, so each instance repeats its writes; spell them as FormatKey does",
		r.Cache(), "sent", r.Key()[:min(len(r.Key()), 100)], "key", ours[:min(len(ours), 100)])
	w, drop := o.Writer(r.Cache()), o.listener.Invalidation(r.Cache(), ours)
	return func() { w.postpone(unsentKey{respelt: true}, ours); drop() }
}
