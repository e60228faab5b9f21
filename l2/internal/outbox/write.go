package outbox

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Set stores a value and tells the fleet. It returns wire.ErrOutdated if Redis
// has a newer version, and wire.ErrVoided if the key was invalidated but another
// write overtook the value. After any other error the key is in the outbox.
func (w *Writer) Set(ctx context.Context, key string, value *wire.Value) error {
	if w.outranked(key, value.Version) {
		return wire.ErrOutdated
	}
	// The fleet can be told before the value is stored: whoever asks meanwhile waits for the lease.
	generation, deletion := cmp.Or(value.Generation, w.cache.Floor()), w.cache.DeletionWithLease(key, value.Version)
	_, err := w.send(ctx, []write{{key: key, version: value.Version, deletion: deletion}}, false)
	if err == nil {
		if entries.Outdated(deletion) {
			return wire.ErrOutdated
		}
		var overtaken bool
		if overtaken, err = w.cache.Replace(ctx, deletion, key, generation, value); overtaken {
			return wire.ErrVoided
		}
	}
	if err != nil {
		w.postpone(unsentKey{version: value.Version}, key)
	}
	return err
}

// Delete invalidates keys and tells the fleet. A version goes with a single key, and gives wire.ErrOutdated
// if Redis has a newer one. After any other error the keys that Redis has not confirmed are in the outbox.
func (w *Writer) Delete(ctx context.Context, version entryformat.Version, keys ...string) (first error) {
	if len(keys) == 1 && w.outranked(keys[0], version) {
		return wire.ErrOutdated
	}
	for done := 0; done < len(keys); done += transport.PipelineLength {
		writes := make([]write, min(transport.PipelineLength, len(keys)-done))
		for i := range writes {
			writes[i] = write{key: keys[done+i], version: version, deletion: w.cache.Deletion(keys[done+i], version, false)}
		}
		switch failed, err := w.send(ctx, writes, false); {
		case len(failed) == len(writes) && (ctx.Err() != nil || !w.o.t.Up() || !w.o.t.Clustered()): // the rest would fail too
			w.postpone(unsentKey{version: version}, keys[done:]...)
			return err
		case err != nil:
			w.postpone(unsentKey{version: version}, failed...)
			first = cmp.Or(first, err)
		case entries.Outdated(writes[0].deletion):
			return wire.ErrOutdated
		}
	}
	return first
}

// Clear makes misses of all the cache's entries and tells the fleet. After an error
// it is in the outbox, and reads pass Redis by until it has been sent.
func (w *Writer) Clear(ctx context.Context) error {
	err := w.o.log.Append(ctx, &changelog.Append{Clear: w.cache.Name})
	if err != nil {
		w.o.mu.Lock()
		defer w.o.mu.Unlock()
		w.replaceWithClearLocked()
		w.o.Wake.Ring()
	}
	return err
}

// InvalidateTags is Delete for tags. The listener hears of them from the tag index if Redis confirms them, and otherwise from here.
func (o *Outbox) InvalidateTags(ctx context.Context, hashes []tags.Hash) error {
	keys := make([]string, len(hashes))
	for i, tag := range hashes {
		keys[i] = wire.TagKey(tag)
	}
	err := o.Writer(wire.TagSpace).Delete(ctx, entryformat.Version{}, keys...)
	for i := 0; err != nil && i < len(keys); i++ {
		o.listener.Invalidation(wire.TagSpace, keys[i])()
	}
	return err
}

// write is a key's invalidation, and the command that carries it out.
type write struct {
	key      string
	version  entryformat.Version
	respelt  bool // it only repeats another instance's write, under our spelling of the key
	deletion transport.Command
	writer   string // the name in the log, if that is not this instance's
}

// send changes the entries and then logs their keys, and returns the keys that are not confirmed. With one
// server, one script does both. Work in the background is sent even to a shard that is out of use.
func (w *Writer) send(ctx context.Context, writes []write, background bool) (failed []string, err error) {
	if w.cache.Name == wire.TagSpace { // tags have no entries to change
		return w.logWrites(ctx, &changelog.Append{Background: background}, writes, writes)
	}
	deletions := make([]transport.Command, len(writes))
	for i, write := range writes {
		deletions[i] = write.deletion
	}
	if w.o.t.OneServer() {
		failed, err := w.logWrites(ctx, &changelog.Append{Background: background, Deletions: deletions}, writes, writes)
		if err == nil || !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return failed, err
		}
	}

	a := &changelog.Append{Background: background, Server: w.o.log.Server(), Masters: map[string]*transport.Shard{}}
	for _, write := range writes {
		sh := w.cache.ShardOf(write.key)
		if id := sh.ServerID.Load(); id != nil && !sh.HasLog() {
			a.Masters[*id] = sh
		}
	}
	var errs transport.Errors
	if background {
		_ = w.o.t.Run(deletions...)
	} else {
		errs = w.o.t.Do(ctx, deletions...)
	}
	var changed []write
	for i, write := range writes {
		switch {
		case errs.At(i) != nil:
			failed, err = append(failed, write.key), cmp.Or(err, errs[i])
			if !w.cache.ShardOf(write.key).HasLog() {
				changed = append(changed, write) // the other instances need not keep the old value for as long as the shard is away
			}
		case write.deletion.Err() != nil:
			failed, err = append(failed, write.key), cmp.Or(err, write.deletion.Err())
		case !entries.Outdated(write.deletion):
			changed = append(changed, write)
		}
	}
	if len(changed) > 0 {
		if all, err := w.logWrites(ctx, a, changed, writes); err != nil {
			return all, err
		}
	}
	return failed, err
}

// logWrites appends the records of changed by means of a. If that fails, it returns the keys of all.
func (w *Writer) logWrites(ctx context.Context, a *changelog.Append, changed, all []write) (failed []string, err error) {
	a.Writes = make([]changelog.Record, len(changed))
	for i, write := range changed {
		a.Writes[i] = w.o.log.NewWrite(w.cache.Name, write.key, write.version, w.cache.TombstoneMillis.Load(), write.respelt)
		if write.writer != "" {
			a.Writes[i] = a.Writes[i].By(write.writer)
		}
	}
	if err = w.o.log.Append(ctx, a); err != nil {
		for _, write := range all {
			failed = append(failed, write.key)
		}
	}
	return failed, err
}
