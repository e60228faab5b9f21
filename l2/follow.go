package l2

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// heartbeatEvery is also how long a read of the log blocks.
	heartbeatEvery = 250 * time.Millisecond
	// An idle Redis ends a blocking read only at its next tick, by default ten a second.
	serverTick = 100 * time.Millisecond
	pollEvery  = 50 * time.Millisecond
	readBatch  = 1000
	// maxLag is how far behind an instance may be and still count as following.
	maxLag = time.Second
)

// follower is this instance's place in the log, and what it knows of the fleet from there.
type follower struct {
	caughtUpAt     atomic.Pointer[time.Time]
	broken         atomic.Bool
	gaps, received atomic.Uint64
	leaving        atomic.Bool                // a further heartbeat would count this instance in again
	cursor         atomic.Pointer[checkpoint] // the journal's last entry; nil before the first contact
	fleet          atomic.Pointer[fleetView]
	serving        atomic.Bool                   // Open has returned, so L1 may have entries
	unsure         atomic.Bool                   // the log has told of a recovery, and no heartbeat has looked at it yet
	progress       atomic.Pointer[chan struct{}] // closed and replaced when the cursor or these have changed

	// mu guards the rest and the recovery. It is held across calls to Redis, so no read may need it.
	mu           sync.Mutex
	journal      journal
	trimmed      bool      // the last heartbeat found the cursor trimmed
	heartbeatAt  time.Time // zero when one is due at once
	heartbeatTip string    // the log's last entry at that time
	// verifiedAt is the last time that Redis had all that we knew of, and verifiedMillis is that time by its clock.
	verifiedAt     time.Time
	verifiedMillis uint64
	gapLoggedAt    time.Time
	census         census
	roster         roster
	identity       transport.Identity
}

func (f *follower) position() checkpoint {
	if cursor := f.cursor.Load(); cursor != nil {
		return *cursor
	}
	return checkpoint{}
}

// moved publishes the journal's last entry as the cursor. It needs follower.mu.
func (s *Store) moved(server string) {
	cursor := s.follower.journal.last().checkpoint(s.history.epoch.Load(), server)
	s.follower.cursor.Store(&cursor)
	s.follower.wakeWaiters()
}

// Following reports whether this instance is hearing of the fleet's writes.
func (s *Store) Following() bool {
	f := &s.follower
	return s.t.Up() && !f.broken.Load() && !s.recovering() && f.caughtUpAt.Load() != nil && f.lag() < maxLag
}

// lag is the time since the log was last read to its end, less what an idle read takes.
func (f *follower) lag() time.Duration {
	at := f.caughtUpAt.Load()
	if at == nil {
		return 0
	}
	return max(0, time.Since(*at)-2*heartbeatEvery)
}

// follow tails the log while its shard is in use.
func (s *Store) follow() {
	f := &s.follower
	for {
		err := transport.ErrDown
		sh := s.t.LogShard()
		wasUp := sh.Up()
		if wasUp {
			err = s.readLog()
		}
		if s.t.Life.Err() != nil || f.leaving.Load() {
			return
		}
		if err == nil {
			continue
		}
		if wasUp {
			sh.Fail(err)
		}
		f.broken.Store(true)
		f.wakeWaiters()
		f.mu.Lock()
		f.census.interrupt()
		s.listener.Counted(0)
		f.mu.Unlock()
		s.t.Await(s.t.Life, s.t.Up)
	}
}

// readLog waits for the next entries and applies them.
func (s *Store) readLog() error {
	f := &s.follower
	ctx, cancel := context.WithTimeout(s.t.Life, s.t.IOTimeout)
	defer cancel()
	from := f.position()
	if from.id == "" {
		return s.heartbeat()
	}
	read, blocks := s.nextRead(ctx, from.id)
	err := s.t.ReadLog(ctx, read)
	if transport.IsRefusal(err) && !errors.Is(err, redis.Nil) {
		f.broken.Store(true)
		wait.Sleep(s.t.Life, heartbeatEvery)
		return s.heartbeat()
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}

	var entries []logEntry
	for _, stream := range read.Val() {
		entries = make([]logEntry, len(stream.Messages))
		for i, message := range stream.Messages {
			entries[i].id = message.ID
			for field, value := range message.Values {
				entries[i].set(field, value)
			}
		}
	}
	caughtUp, err := s.advance(from, entries)
	if caughtUp {
		now := time.Now()
		f.caughtUpAt.Store(&now)
		f.broken.Store(false)
	}
	if !blocks && len(entries) == 0 {
		wait.Sleep(s.t.Life, pollEvery)
	}
	return err
}

// nextRead is built by hand, since XRead would add ten seconds to the client's
// read timeout. It waits for entries only if Redis can end the wait well within that timeout.
func (s *Store) nextRead(ctx context.Context, after string) (read *redis.XStreamSliceCmd, blocks bool) {
	f := &s.follower
	args := []any{"xread", "count", readBatch}
	if blocks = s.t.ReadTimeout() >= 2*serverTick; blocks {
		block := min(heartbeatEvery, (s.t.ReadTimeout()-serverTick)/2)
		if f.broken.Load() || f.caughtUpAt.Load() == nil {
			block = time.Millisecond // to learn at once that there is nothing to catch up on
		}
		args = append(args, "block", block.Milliseconds())
	}
	read = redis.NewXStreamSliceCmd(ctx, append(args, "streams", s.controlKeys[0], after)...)
	read.SetFirstKeyPos(int8(len(args) + 1))
	return read, blocks
}

// advance applies the entries that were read after from, once it is known whether they follow on it:
// XREAD passes over trimmed entries in silence, and may have been answered from another history.
func (s *Store) advance(from checkpoint, entries []logEntry) (caughtUp bool, err error) {
	f := &s.follower
	f.mu.Lock()
	defer f.mu.Unlock()
	stayed := func() bool { return f.position().digest == from.digest }
	if !stayed() {
		return false, nil
	}
	follows := len(entries) > 0 && entries[0].link == from.digest
	if len(entries) > 0 && !follows {
		again, err := s.readRange("xrange", from.id, "+", 1+readBatch)
		if err != nil {
			return false, err
		}
		if follows = len(again) > 0 && again[0].digest() == from.digest; follows {
			entries = again[1:]
		}
	}
	if !follows {
		if err := s.heartbeatLocked(); err != nil || !stayed() {
			return false, err
		}
		if len(entries) == 0 || !f.trimmed {
			return len(entries) == 0 && !f.trimmed, nil
		}
		s.missed(entries[0].id)
		f.journal.restart(false)
	}

	for _, entry := range entries {
		s.apply(entry)
		f.journal.add(entry)
	}
	s.readTags(entries, len(entries) < readBatch)
	s.moved(f.position().server)
	if f.roster.outdated || time.Since(f.heartbeatAt) >= heartbeatEvery {
		err = s.heartbeatLocked()
	}
	return err == nil && len(entries) < readBatch, err
}

func (s *Store) apply(entry logEntry) {
	f := &s.follower
	switch kind, first, rest := entry.parts(); kind {
	case "k":
		if cache, key, _ := strings.Cut(rest, " "); cache == wire.TagSpace {
			s.hearTag(entry)
		} else if first != s.instance {
			s.listener.Invalidated(cache, key)
			if !entry.respelt() { // or two instances with different spellings would answer each other for ever
				s.respeller.respell(cache, key)
			}
		}
		if first != s.instance {
			f.received.Add(1)
		}
	case "c":
		s.adoptClear(rest, transport.Number(first))
		if entry.cause == disputedShape {
			s.warnings.warn("Instances disagree on the shape of a cache's keys, so each write clears it until they agree; "+
				"unless a deploy is changing the key type or adding Normalize, give the caches different names", rest)
		}
	case "e":
		s.adoptEpoch(transport.Number(first), transport.Number(rest), cause(entry.cause))
	case "w":
		f.heartbeatAt = time.Time{}
		if entry.message == recoveryMessage {
			f.unsure.Store(true)
		} else if entry.cause != onlySwitches {
			f.roster.changedAt(entry.id)
		}
	default:
		s.missed(entry.id) // it may be a write in a format that this release does not know
	}
}

// missed takes note of a gap that ends at an entry. It needs follower.mu.
func (s *Store) missed(upTo string) {
	f := &s.follower
	s.listener.Missed()
	f.journal.miss(upTo)
	f.roster.outdated = true
	f.gaps.Add(1)
	if time.Since(f.gapLoggedAt) > time.Second {
		s.logger.Warn("The invalidation log has a gap; L1 entries will be checked again before use")
	}
	f.gapLoggedAt = time.Now()
}
