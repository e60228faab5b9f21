package changelog

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	// ReadBatch is how many records one read asks for.
	ReadBatch = 1000
	// heartbeatEvery is also how long a read of the log blocks.
	heartbeatEvery = 250 * time.Millisecond
	// An idle Redis ends a blocking read only at its next tick, by default ten a second.
	serverTick = 100 * time.Millisecond
	pollEvery  = 50 * time.Millisecond
	// maxLag is how far behind an instance may be and still count as following.
	maxLag = time.Second
)

// Following reports whether this instance is hearing of the fleet's writes.
func (l *Log) Following() bool {
	return l.t.Up() && !l.broken.Load() && !l.Recovering.Load() && l.caughtUpAt.Load() != nil && l.lag() < maxLag
}

// lag is the time since the log was last read to its end, less what an idle read takes.
func (l *Log) lag() time.Duration {
	if at := l.caughtUpAt.Load(); at != nil {
		return max(0, time.Since(*at)-2*heartbeatEvery)
	}
	return 0
}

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
func (l *Log) readNext() error {
	from := l.Position()
	if from.ID == (ID{}) {
		return l.Heartbeat()
	}
	records, follows, err := l.readAfter(from)
	if transport.IsRefusal(err) {
		l.broken.Store(true)
		wait.Sleep(l.t.Life, heartbeatEvery)
		return l.Heartbeat()
	} else if err != nil {
		return err
	}
	effects := make([]func(), len(records))
	for i, r := range records {
		effects[i] = l.hooks.Prepare(r)
	}
	return l.Do(func(c *Cursor) error {
		caughtUp, err := c.advance(from, records, effects, follows)
		if caughtUp {
			l.caughtUpAt.Store(new(time.Now()))
			l.broken.Store(false)
		}
		return err
	})
}

// readAfter also reports whether the records are sure to follow on from. XREAD alone does not show that:
// it passes over trimmed entries in silence, and may be answered by a Redis that has lost the entry at from.
func (l *Log) readAfter(from Position) (records []Record, follows bool, err error) {
	ctx, cancel := context.WithTimeout(l.t.Life, l.t.IOTimeout)
	defer cancel()
	read, blocks := l.xread(ctx, from.ID)
	if err := l.t.ReadLog(ctx, read); errors.Is(err, redis.Nil) && !blocks {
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

// xread builds the command by hand, since go-redis's XRead would add ten seconds to the client's
// read timeout. It blocks only if Redis can end the wait well within that timeout.
func (l *Log) xread(ctx context.Context, after ID) (read *redis.XStreamSliceCmd, blocks bool) {
	args := []any{"xread", "count", ReadBatch}
	if blocks = l.t.ReadTimeout() >= 2*serverTick; blocks {
		block := min(heartbeatEvery, (l.t.ReadTimeout()-serverTick)/2)
		if l.broken.Load() || l.caughtUpAt.Load() == nil {
			block = time.Millisecond // to learn at once that there is nothing to catch up on
		}
		args = append(args, "block", block.Milliseconds())
	}
	read = redis.NewXStreamSliceCmd(ctx, append(args, "streams", l.keys[0], after.String())...)
	read.SetFirstKeyPos(int8(len(args) + 1))
	return read, blocks
}
