package changelog

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// ReadBatch is how many records one read asks for.
	ReadBatch = 1000
	// A read of the log blocks until the next heartbeat is due. The writes that Redis may lose are the recent ones,
	// so heartbeats are further apart once there has been none for idleAfter.
	heartbeatEvery, idleHeartbeatEvery = 250 * time.Millisecond, 450 * time.Millisecond
	idleAfter                          = 2 * time.Second
	minBlock                           = 10 * time.Millisecond
	// An idle Redis ends a blocking read only at its next tick, by default ten a second.
	serverTick = 100 * time.Millisecond
	pollEvery  = 50 * time.Millisecond
	// maxDelay is how far behind an instance may be, beyond what an idle read takes, and still count as following.
	maxDelay = time.Second
)

// Following reports whether this instance is hearing of the fleet's writes.
func (l *Log) Following() bool {
	at := l.caughtUpAt.Load()
	return !l.faulty() && at != nil && time.Since(*at) < maxDelay+idleHeartbeatEvery
}

// Lag is for how long writes may have gone unheard, or 0 while all is well. It reads
// the clock, and so needs no goroutine to notice a frozen link or a paused process.
func (l *Log) Lag() time.Duration {
	// The fault is read first. The reader clears it only after it has moved heardUpTo.
	faulty := l.faulty()
	unheard := time.Since(l.began) - time.Duration(l.heardUpTo.Load())
	if !faulty && unheard < wire.LagThreshold {
		return 0
	}
	return max(unheard, 1)
}

func (l *Log) faulty() bool { return !l.t.Up() || l.broken.Load() || l.Recovering.Load() }

// settled reports whether the log has all the writes that Redis has confirmed, as far as this instance knows.
func (l *Log) settled() bool { return !l.Recovering.Load() && !l.unchecked.Load() }

// Follow starts the reader, which sits out each outage until the transport has the shard in use again. Call it once the transport has started.
func (l *Log) Follow() {
	l.serving.Store(true)
	l.t.Go(func() {
		for {
			up, err := l.t.Up(), transport.ErrDown
			if up {
				err = l.readNext()
			}
			if l.t.Life.Err() != nil || l.stopped.Load() {
				return
			}
			if err == nil {
				continue
			}
			if up {
				l.t.LogShard().Fail(err)
			}
			l.broken.Store(true)
			l.progress.Notify()
			_ = l.Do(func(*Cursor) error { l.hooks.Interrupted(); return nil })
			l.t.Await(l.t.Life, l.t.Up)
		}
	})
}

// readNext waits for the records after the cursor, prepares their effects, and then applies them in one step.
// It then pauses, if the pacer says so.
func (l *Log) readNext() error {
	from := l.Position()
	if from.ID == (ID{}) {
		return l.Heartbeat()
	}
	// The read vouches for the time at which it was sent. Its reply may be held up, or the process paused, for any time.
	asked, settled, block := time.Since(l.began), l.settled(), l.blockFor()
	records, follows, err := l.readAfter(from, block)
	if transport.IsRefusal(err) {
		l.broken.Store(true)
		wait.Sleep(l.t.Life, heartbeatEvery)
		return l.Heartbeat()
	} else if err != nil {
		return err
	}
	answeredAt, effects := time.Now(), make([]func(), len(records))
	for i, r := range records {
		effects[i] = l.hooks.Prepare(r)
	}
	err = l.Do(func(c *Cursor) error {
		caughtUp, err := c.advance(from, records, effects, follows)
		if caughtUp && settled && l.settled() {
			if len(records) == 0 {
				asked += block // Redis has waited that long for a record
			}
			l.heardUpTo.Store(int64(max(asked, c.foundAtEnd.Sub(l.began))))
		}
		if caughtUp {
			l.caughtUpAt.Store(new(time.Now()))
			l.broken.Store(false)
		}
		l.heartbeatDue = c.heartbeatDue()
		return err
	})
	if err == nil && follows && l.settled() {
		l.pacer.pause(l.t.Life, l.pacer.pauseAfter(len(records), l.t.Config.LogLength)-time.Since(answeredAt))
	}
	return err
}

// readAfter also reports whether the records are sure to follow on from. XREAD alone does not show that:
// it passes over trimmed entries in silence, and may be answered by a Redis that has lost the entry at from.
func (l *Log) readAfter(from Position, block time.Duration) (records []Record, follows bool, err error) {
	ctx, cancel := context.WithTimeout(l.t.Life, l.t.IOTimeout)
	defer cancel()
	read := l.xread(ctx, from.ID, block)
	if err := l.t.ReadLog(ctx, read); errors.Is(err, redis.Nil) && block == 0 {
		wait.Sleep(l.t.Life, pollEvery)
	} else if err != nil && !errors.Is(err, redis.Nil) {
		return nil, false, err
	}
	for _, stream := range read.Val() {
		records = make([]Record, len(stream.Messages))
		for i, entry := range stream.Messages {
			// The first record that a script adds has the digest of the one before it.
			records[i], follows = recordOf(entry), follows || i == 0 && entry.Values["p"] == from.Digest
		}
	}
	if len(records) == 0 || follows {
		return records, follows, nil
	}
	again, err := l.Range("xrange", from.ID.String(), "+", 1+ReadBatch)
	if len(again) > 0 && again[0].Digest() == from.Digest {
		return again[1:], true, nil
	}
	return records, false, err
}

// blockFor returns for how long a read is to wait for a record. It is 0 unless Redis can end the wait well within the client's read timeout.
func (l *Log) blockFor() time.Duration {
	switch {
	case l.t.ReadTimeout() < 2*serverTick:
		return 0
	case l.broken.Load() || l.caughtUpAt.Load() == nil:
		return time.Millisecond // to learn at once that there is nothing to catch up on
	}
	return min(max(time.Until(l.heartbeatDue), minBlock), (l.t.ReadTimeout()-serverTick)/2)
}

// xread builds the command by hand, since go-redis's XRead would add ten seconds to the client's read timeout.
func (l *Log) xread(ctx context.Context, after ID, block time.Duration) *redis.XStreamSliceCmd {
	args := []any{"xread", "count", ReadBatch}
	if block > 0 {
		args = append(args, "block", block.Milliseconds())
	}
	read := redis.NewXStreamSliceCmd(ctx, append(args, "streams", l.keys[0], after.String())...)
	read.SetFirstKeyPos(int8(len(args) + 1))
	return read
}
