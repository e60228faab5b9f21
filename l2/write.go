package l2

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/entries"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Set stores a value and tells the fleet. It returns wire.ErrOutdated if Redis
// has a newer version, and wire.ErrVoided if the key was invalidated but another
// write overtook the value. After any other error the key is in the outbox.
func (sp *Space) Set(ctx context.Context, key string, value *wire.Value) error {
	if sp.outranked(key, value.Mark) {
		return wire.ErrOutdated
	}
	// A write that times out can still land later, so the value goes in only under a lease.
	// The fleet can be told before it does: whoever asks meanwhile waits for that lease.
	generation := cmp.Or(value.Generation, sp.Floor())
	claim := write{key: key, version: value.Mark, Command: sp.DeletionWithLease(key, value.Mark)}
	if _, err := sp.send(ctx, []write{claim}); err != nil {
		return sp.postpone(err, value.Mark, key)
	} else if claim.outdated() {
		return wire.ErrOutdated
	}
	if overtaken, err := sp.Replace(ctx, claim.Command, key, generation, value); err != nil {
		return sp.postpone(err, value.Mark, key)
	} else if overtaken {
		return wire.ErrVoided
	}
	return nil
}

// Delete invalidates keys and tells the fleet. A mark goes with a single key,
// and gives wire.ErrOutdated if Redis has a newer version. After any other error
// the keys that Redis has not confirmed are in the outbox.
func (sp *Space) Delete(ctx context.Context, mark record.Mark, keys ...string) error {
	if len(keys) == 1 && sp.outranked(keys[0], mark) {
		return wire.ErrOutdated
	}
	var first error
	for done := 0; done < len(keys); done += transport.PipelineLength {
		writes := make([]write, min(transport.PipelineLength, len(keys)-done))
		for i := range writes {
			writes[i] = sp.newWrite(keys[done+i], mark, false)
		}
		failed, err := sp.send(ctx, writes)
		switch {
		case len(failed) == len(writes) && (ctx.Err() != nil || !sp.store.t.Up() || !sp.store.t.Clustered()):
			return sp.postpone(err, mark, keys[done:]...)
		case err != nil:
			first = cmp.Or(first, sp.postpone(err, mark, failed...))
		case writes[0].outdated():
			return wire.ErrOutdated
		}
	}
	return first
}

// Clear disowns all of the cache's entries and tells the fleet. After an error
// it is in the outbox, and reads pass Redis by until it has been sent.
func (sp *Space) Clear(ctx context.Context) error {
	err := sp.store.submit(ctx, sp.clearRequest())
	if err != nil {
		sp.postponeClear()
	}
	return err
}

// write is a key's invalidation, and the command that carries it out.
type write struct {
	key     string
	version record.Mark
	respelt bool // it only repeats another instance's write, under our spelling of the key
	transport.Command
}

func (sp *Space) newWrite(key string, version record.Mark, forced bool) write {
	return write{key: key, version: version, Command: sp.Deletion(key, version, forced)}
}

// outdated may be asked only of a write that has not failed.
func (w write) outdated() bool { return entries.Outdated(w.Command) }

// send carries out writes for a caller who is waiting, and returns the keys of those that are not confirmed.
func (sp *Space) send(ctx context.Context, writes []write) (failed []string, err error) {
	s := sp.store
	return sp.publish(ctx, writes, s.submit, func(commands []transport.Command) []error { return s.t.Do(ctx, commands...) })
}

// resend is send for work in the background, whatever the breaker says.
func (sp *Space) resend(ctx context.Context, writes []write) (failed []string, err error) {
	s := sp.store
	return sp.publish(ctx, writes, s.submitPatiently, func(commands []transport.Command) []error {
		_ = s.t.Run(commands...)
		return nil
	})
}

// publish changes the entries and then logs their keys: in one script where they are on the log's server.
// run returns nil, or for each command why its result may not be read.
func (sp *Space) publish(ctx context.Context, writes []write, submit func(context.Context, *appendRequest) error,
	run func([]transport.Command) []error) (failed []string, err error) {
	s := sp.store
	if sp.Name == wire.TagSpace { // tags have no entries to change
		if err := submit(ctx, sp.keysRequest(writes)); err != nil {
			return keysOf(writes), err
		}
		return nil, nil
	}
	commands := make([]transport.Command, len(writes))
	for i, w := range writes {
		commands[i] = w.Command
	}
	if s.t.OneServer() {
		request := sp.keysRequest(writes)
		request.commands = commands
		if err := submit(ctx, request); err == nil {
			return nil, nil
		} else if !redis.HasErrorPrefix(err, "CROSSSLOT") {
			return keysOf(writes), err
		}
	}

	server, confirmers := s.history.currentServer(), sp.confirmers(writes)
	errs := run(commands)
	var changed []write
	for i, w := range writes {
		switch {
		case errs != nil && errs[i] != nil:
			failed, err = append(failed, w.key), cmp.Or(err, errs[i])
			if sp.ShardOf(w.key) != s.t.LogShard() {
				changed = append(changed, w) // the other instances need not keep the old value for as long as the shard is away
			}
		case w.Err() != nil:
			failed, err = append(failed, w.key), cmp.Or(err, w.Err())
		case !w.outdated():
			changed = append(changed, w)
		}
	}
	if len(changed) > 0 {
		request := sp.keysRequest(changed)
		request.server, request.confirmers = server, confirmers
		if err := submit(ctx, request); err != nil {
			return keysOf(writes), err
		}
	}
	return failed, err
}

func keysOf(writes []write) []string {
	keys := make([]string, len(writes))
	for i, w := range writes {
		keys[i] = w.key
	}
	return keys
}
