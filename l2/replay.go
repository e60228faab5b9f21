package l2

import (
	"context"
	"maps"
	"slices"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// forget drops the keys that log entries name from L1.
func (s *Store) forget(entries []logEntry) {
	for _, entry := range entries {
		if kind, _, _ := entry.parts(); kind == "k" {
			s.listener.Invalidated(entry.written())
		}
	}
}

// replayOwed does this instance's part of a recovery, and reports whether none is left.
func (s *Store) replayOwed(ctx context.Context) bool {
	owed := s.recovery.owed.Load()
	if owed == nil {
		return true
	}
	if s.replay(ctx, *owed) != nil {
		return false
	}
	s.recovery.owed.CompareAndSwap(owed, nil)
	_ = s.submitPatiently(ctx, heartbeatRequest()) // the follower's next one says so too
	return true
}

// replay repeats logged writes as deletes, each key once and with its newest version.
func (s *Store) replay(ctx context.Context, entries []logEntry) error {
	written, cleared := map[*Space]map[string]record.Mark{}, map[*Space]bool{}
	for _, entry := range entries {
		switch kind, _, rest := entry.parts(); kind {
		case "c":
			sp := s.spaceNamed(rest)
			cleared[sp] = true
			delete(written, sp) // a Clear also forgets versions
		case "k":
			cache, key := entry.written()
			sp := s.spaceNamed(cache)
			version, tombstoneMillis := decodeVersion(entry.version)
			sp.TombstoneMillis.CompareAndSwap(0, tombstoneMillis) // for a cache that this instance does not have
			if written[sp] == nil {
				written[sp] = map[string]record.Mark{}
			}
			written[sp][key] = written[sp][key].Max(version)
		}
	}
	for sp := range cleared {
		if err := s.submitPatiently(ctx, sp.clearRequest()); err != nil {
			return err
		}
		s.recovery.replayed.Add(1)
	}
	for sp, versions := range written {
		for keys := range slices.Chunk(slices.Collect(maps.Keys(versions)), transport.PipelineLength) {
			writes := make([]write, len(keys))
			for i, key := range keys {
				writes[i] = sp.newWrite(key, versions[key], true)
			}
			if _, err := sp.resend(ctx, writes); err != nil {
				return err
			}
			for _, key := range keys {
				s.listener.Invalidated(sp.Name, key) // we do not hear our own writes
			}
			s.recovery.replayed.Add(uint64(len(keys)))
		}
	}
	return nil
}
