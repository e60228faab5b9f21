package l2

import (
	"context"
	"errors"
	"slices"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/wire"
)

// Set stores a value and tells the fleet. It returns wire.ErrOutdated if Redis
// has a newer version, and wire.ErrVoided if the key was invalidated but another
// write overtook the value. After any other error the key is in the outbox.
func (sp *Space) Set(ctx context.Context, key string, value *wire.Value) error {
	if sp.outranked(key, value.Mark) {
		return wire.ErrOutdated
	}
	s := sp.store
	server, generation := s.history.currentServer(), sp.generation()
	// A write that times out can still land later, so the value goes in only under a lease.
	claim := sp.invalidateCommand(key, value.Mark, false, newNonce())
	if err := s.do(ctx, new(wire.Budget), claim); err != nil {
		return sp.postpone(err, value.Mark, key)
	}
	verdict, token, err := claim.verdict()
	if err != nil {
		return sp.postpone(err, value.Mark, key)
	}
	if verdict == replyOutdated {
		return wire.ErrOutdated
	}
	var stored error
	if verdict == replyLease {
		fill := sp.fillCommand(key, token, generation, value)
		if err := s.do(ctx, new(wire.Budget), fill); err != nil {
			return sp.postpone(err, value.Mark, key)
		}
		stored = fillOutcome(fill)
	}
	if err := sp.announce(ctx, server, key); err != nil {
		return sp.postpone(err, value.Mark, key)
	}
	if errors.Is(stored, wire.ErrVoided) || errors.Is(stored, wire.ErrOutdated) {
		return wire.ErrVoided
	}
	return nil // a full Redis may have refused the value, but the old one is gone
}

// Delete invalidates keys and tells the fleet. A mark goes with a single key,
// and gives wire.ErrOutdated if Redis has a newer version. After any other error
// the keys are in the outbox.
func (sp *Space) Delete(ctx context.Context, mark record.Mark, keys ...string) error {
	if len(keys) == 1 && sp.outranked(keys[0], mark) {
		return wire.ErrOutdated
	}
	for done := 0; done < len(keys); done += pipelineLength {
		err := sp.deleteChunk(ctx, mark, keys[done:min(done+pipelineLength, len(keys))])
		if errors.Is(err, wire.ErrOutdated) {
			return err
		}
		if err != nil {
			return sp.postpone(err, mark, keys[done:]...)
		}
	}
	return nil
}

func (sp *Space) deleteChunk(ctx context.Context, mark record.Mark, keys []string) error {
	server := sp.store.history.currentServer()
	commands := make([]command, len(keys))
	for i, key := range keys {
		commands[i] = sp.invalidateCommand(key, mark, false, "")
	}
	if err := sp.store.do(ctx, new(wire.Budget), commands...); err != nil {
		return err
	}
	if i := slices.IndexFunc(commands, func(c command) bool { return c.Err() != nil }); i >= 0 {
		return commands[i].Err()
	}
	if commands[0].Val() == string(replyOutdated) {
		return wire.ErrOutdated
	}
	return sp.announce(ctx, server, keys...)
}

// Clear disowns all of the cache's entries and tells the fleet. After an error
// it is in the outbox, and reads pass Redis by until it has been sent.
func (sp *Space) Clear(ctx context.Context) error {
	request := sp.clearRequest()
	err := sp.store.submit(ctx, request)
	if err != nil {
		sp.postponeClear()
	}
	return err
}

func (sp *Space) invalidateCommand(key string, mark record.Mark, forced bool, nonce string) command {
	keep := sp.keepMarks.Load()
	if keep == 0 && nonce == "" {
		return plain("del", sp.keyPrefix+key)
	}
	// The lease need only last until the reply has come and the fill has arrived.
	life := millis(2 * sp.store.cfg.Timeout)
	return invalidateScript.on(sp.keys(key), sp.generation(), mark.String(), forced, keep, nonce, life)
}

// announce logs keys whose change Redis has confirmed, on the given server.
func (sp *Space) announce(ctx context.Context, server string, keys ...string) error {
	return sp.store.submit(ctx, sp.keysRequest(server, keys))
}
