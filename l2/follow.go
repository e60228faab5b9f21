package l2

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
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
	// Probes pause for longer when Redis keeps failing soon after passing one.
	minProbePause, maxProbePause = 100 * time.Millisecond, 800 * time.Millisecond
	relapseWithin                = 2 * time.Second
)

// follower is the state of the goroutine that tails the log.
type follower struct {
	caughtUpAt     atomic.Pointer[time.Time]
	broken         atomic.Bool
	gaps, received atomic.Uint64
	leaving        atomic.Bool // a further heartbeat would count this instance in again

	// The rest belongs to that goroutine.
	cursor string // the log has been applied up to here
	// start must still be there for what was read after it to have no gap.
	// last is the newest entry read.
	start, last anchor
	heartbeatAt time.Time // zero when one is due at once
	gapLoggedAt time.Time
	census      census
}

// Following reports whether this instance is hearing of the fleet's writes.
func (s *Store) Following() bool {
	f := &s.follower
	return s.health.up() && !f.broken.Load() && f.caughtUpAt.Load() != nil && f.lag() < maxLag
}

// lag is the time since the log was last read to its end, less what an idle read takes.
func (f *follower) lag() time.Duration {
	at := f.caughtUpAt.Load()
	if at == nil {
		return 0
	}
	return max(0, time.Since(*at)-2*heartbeatEvery)
}

// follow tails the log, and probes Redis while it is down. It calls contacted after the first attempt.
func (s *Store) follow(contacted func()) {
	var upAt time.Time
	var probePause time.Duration
	for s.life.Err() == nil {
		var err error
		if s.health.up() {
			err = s.readLog()
		} else {
			if time.Since(upAt) < relapseWithin {
				probePause = min(max(2*probePause, minProbePause), maxProbePause)
				s.pause(probePause)
			} else {
				probePause = 0
			}
			if upAt, err = (time.Time{}), s.reconnect(); err == nil {
				upAt = time.Now()
			}
		}
		if err == nil || s.life.Err() != nil {
			contacted()
			continue
		}
		wasUp := s.health.up()
		s.follower.broken.Store(true)
		s.follower.census.interrupt()
		s.listener.Counted(0)
		s.markDown(err)
		contacted()
		s.conn.Refresh(s.life)
		if !wasUp {
			s.pause(minProbePause)
		}
	}
}

// reconnect puts Redis back in use only after checking that it has lost nothing.
func (s *Store) reconnect() error {
	if err := s.probe(); err != nil {
		s.health.failures.Add(1)
		return err
	}
	if err := s.heartbeat(); err != nil {
		return err
	}
	s.markUp()
	return nil
}

// readLog applies the next entries, and then makes sure that none were skipped.
func (s *Store) readLog() error {
	f := &s.follower
	ctx, cancel := context.WithTimeout(s.life, s.ioTimeout)
	defer cancel()
	read, blocks := s.nextRead(ctx)
	err := s.conn.Process(ctx, read)
	if isRefusal(err) && !errors.Is(err, redis.Nil) {
		f.broken.Store(true)
		s.refused(err)
		s.pause(heartbeatEvery)
		return s.heartbeat()
	}
	if err != nil && !errors.Is(err, redis.Nil) {
		s.health.failures.Add(1)
		return err
	}

	var entries []redis.XMessage
	if streams := read.Val(); len(streams) > 0 {
		entries = streams[0].Messages
	}
	for _, entry := range entries {
		f.cursor, f.last.id = entry.ID, entry.ID
		s.apply(entry)
	}
	if err := s.verify(len(entries) > 0); err != nil {
		return err
	}
	if len(entries) < readBatch {
		now := time.Now()
		f.caughtUpAt.Store(&now)
		f.broken.Store(false)
	}
	if !blocks && len(entries) == 0 {
		s.pause(pollEvery)
	}
	return nil
}

// nextRead is built by hand, since XRead would add ten seconds to the client's
// read timeout. It waits for entries only if Redis can end the wait well within that timeout.
func (s *Store) nextRead(ctx context.Context) (read *redis.XStreamSliceCmd, blocks bool) {
	f := &s.follower
	args := []any{"xread", "count", readBatch}
	if blocks = s.conn.ReadTimeout() >= 2*serverTick; blocks {
		block := min(heartbeatEvery, (s.conn.ReadTimeout()-serverTick)/2)
		if f.broken.Load() || f.caughtUpAt.Load() == nil {
			block = time.Millisecond // to learn at once that there is nothing to catch up on
		}
		args = append(args, "block", block.Milliseconds())
	}
	read = redis.NewXStreamSliceCmd(ctx, append(args, "streams", s.controlKeys[0], f.cursor)...)
	read.SetFirstKeyPos(int8(len(args) + 1))
	return read, blocks
}

// verify checks for a gap, cheaply if it can. XREAD skips trimmed entries in silence.
func (s *Store) verify(busy bool) error {
	f := &s.follower
	if busy && time.Since(f.heartbeatAt) < heartbeatEvery {
		check := plain("xrange", s.controlKeys[0], f.start.id, f.start.id)
		if err := s.run(check); err != nil {
			return err
		}
		if found, _ := check.Slice(); len(found) > 0 {
			f.start = f.last
			return nil
		}
	}
	return s.heartbeat()
}

func (s *Store) apply(entry redis.XMessage) {
	f := &s.follower
	message, _ := entry.Values[logField].(string)
	kind, rest, _ := strings.Cut(message, " ")
	first, rest, _ := strings.Cut(rest, " ")
	switch kind {
	case "k":
		if cache, key, _ := strings.Cut(rest, " "); first != s.instance {
			s.listener.Invalidated(cache, key)
			f.received.Add(1)
		}
	case "c":
		s.adoptClear(rest, number(first))
	case "e":
		f.last.epoch = max(f.last.epoch, number(first))
		s.adoptEpoch(number(first), number(rest))
	case "w":
		f.heartbeatAt = time.Time{}
	default:
		s.missed() // it may be a write in a format that this release does not know
	}
}

func (s *Store) missed() {
	f := &s.follower
	s.listener.Missed()
	f.gaps.Add(1)
	if time.Since(f.gapLoggedAt) > time.Second {
		s.logger.Warn("The invalidation log has a gap; L1 entries will be checked again before use")
	}
	f.gapLoggedAt = time.Now()
}
