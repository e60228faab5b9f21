package l2

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A Cluster shard without the log can lose writes that the log still has. So each shard holds a checkpoint,
// which is replicated with its entries: a place in the log up to which it has all writes. Before a new master
// is read, one instance replays the log from there.

const replayPoll = 20 * time.Millisecond

var errNewMaster = errors.New("the shard has restarted or failed over")

// vetShard returns nil once the shard's master has all the writes that the log names.
func (s *Store) vetShard(sh *transport.Shard) error {
	ctx := sh.Life
	if sh == s.t.LogShard() {
		return s.heartbeat() // it loses writes only with their entries in the log
	}
	var waitingFor string
	var waitingSince time.Time
	for ctx.Err() == nil {
		found, err := s.readCheckpoint(sh)
		if err != nil {
			return err
		}
		known, changed := s.masters.compare(sh, found.server)
		if changed && waitingFor == "" { // to hear which of the two masters is the deposed one
			if err := s.submitPatiently(ctx, heartbeatRequest()); err != nil {
				return err
			}
		}
		cp, done := found.checkpoint, false
		switch {
		case s.masters.isDeposed(found.server):
			return errDeposed
		case cp.replayer != "" && cp.replayer != s.instance && (waitingFor != found.text || time.Since(waitingSince) < recoveryPatience):
			if waitingFor != found.text {
				waitingFor, waitingSince = found.text, time.Now()
			}
			wait.Sleep(ctx, replayPoll)
		case cp.replayer != "":
			done, err = s.replayShard(ctx, sh, found, known)
		case cp.server == found.server && (!changed || cp.replayed && found.server != unknownServer):
			done = true
		case found.empty, !changed && (cp.server == "" || known == found.server):
			done, err = s.writeCheckpoint(sh, found, shardCheckpoint{place: s.follower.position(), replayed: found.empty})
		default:
			done, err = s.replayShard(ctx, sh, found, known)
		}
		if done {
			s.masters.remember(sh, found.server)
		}
		if done || err != nil {
			return err
		}
	}
	return ctx.Err()
}

// replayShard reports false if another instance came first.
func (s *Store) replayShard(ctx context.Context, sh *transport.Shard, found shardState, known string) (done bool, err error) {
	from := found.checkpoint
	if from.server == "" || from.server == found.server && found.server != unknownServer && from.replayer == "" {
		// It is gone, or was made anew by an instance that did not know of the former master.
		from = shardCheckpoint{server: cmp.Or(known, unknownServer), addr: sh.Addr}
	}
	from.replayer = s.instance
	if claimed, err := s.swapCheckpoint(sh, found, from); !claimed {
		return false, err
	}
	found.text = from.String()

	former := from.server
	if former == found.server {
		former = unknownServer
	}
	fields, err := s.runOnLog(deposeScript, append(s.auditArgs(""), former, transport.Millis(deposedFor))...)
	if err == nil {
		err = s.submitPatiently(ctx, heartbeatRequest()) // for the epoch as of then
	}
	if err != nil || len(fields) < 2 {
		return false, err
	}
	tip, epoch := logEntry{id: fields[0], message: fields[1]}, s.history.epoch.Load()
	lost, complete, err := s.writesSince(sh, from.place, tip.id, epoch)
	switch {
	case err != nil:
	case !complete:
		err = s.disownShard(epoch, causeShard)
	case len(lost) == 0:
	default:
		if err = s.replay(ctx, lost); err == nil {
			s.logger.Warn("A Redis shard has a new master; the writes that it may lack were replayed", "address", sh.Addr, "writes", len(lost))
			s.recovery.replays.Add(1)
		}
	}
	if err != nil {
		return false, err
	}
	return s.writeCheckpoint(sh, found, shardCheckpoint{place: tip.checkpoint(epoch, ""), replayed: true})
}

func (s *Store) disownShard(epoch uint64, why cause) error {
	s.follower.mu.Lock()
	defer s.follower.mu.Unlock()
	begun, err := s.beginEpoch(epoch, why, true)
	if err == nil && !begun {
		return errUnsettled
	}
	return err
}

// writesSince returns the log's writes to a shard after from, and whether those are all that still matter.
// They are if the log has from, or the start of the epoch.
func (s *Store) writesSince(sh *transport.Shard, from checkpoint, tip string, epoch uint64) (writes []logEntry, complete bool, err error) {
	for last := from; ; {
		page, err := s.readRange("xrange", cmp.Or(last.id, "-"), tip, readBatch)
		if err != nil {
			return nil, false, err
		}
		full := len(page) == readBatch
		switch {
		case len(page) > 0 && page[0].digest() == last.digest:
			page, complete = page[1:], complete || last == from
		case last == from && last.id != "":
			last = checkpoint{} // start again, from the log's first entry
			continue
		default:
			complete = false // this is the log's first entry, or it was trimmed meanwhile
		}
		for _, entry := range page {
			switch kind, first, rest := entry.parts(); {
			case kind == "e" && first == strconv.FormatUint(epoch, 10):
				writes, complete = nil, true
			case kind == "c":
				writes = slices.DeleteFunc(writes, func(w logEntry) bool { cache, _ := w.written(); return cache == rest })
			case kind == "k":
				if cache, key := entry.written(); s.spaceNamed(cache).ShardOf(key) == sh {
					writes = append(writes, entry)
				}
			case entry.unknown():
				complete = false
			}
		}
		if !full {
			return writes, complete, nil
		}
		last = page[len(page)-1].checkpoint(0, "")
	}
}
