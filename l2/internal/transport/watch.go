package transport

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// A shard that is out of use again within relapseWithin of a probe waits longer for each next one, between these bounds.
	minProbePause, maxProbePause = 100 * time.Millisecond, 800 * time.Millisecond
	relapseWithin                = 2 * time.Second
	// watchFor is how long one read of a watch blocks, and how often it tests that the server is still a master.
	watchFor, watchKey = 250 * time.Millisecond, "watch"
)

// keepInUse watches the shard while it is in use, and probes and checks it while it is not.
func (sh *Shard) keepInUse() {
	t := sh.t
	var pause time.Duration
	var passedAt time.Time // of the last probe; zero if it failed
	for sh.Life.Err() == nil {
		changed, up, hasLog := t.Changed(), sh.Up(), sh.HasLog()
		var err error
		switch {
		// The reads of the log are its shard's watch. The other shards wait for that one, which tells which entries are valid.
		case hasLog && up, !hasLog && !t.health.contacted.Load():
			wait.Until(sh.Life, changed)
		case up:
			err = sh.keepWatch()
		default:
			if pause = min(max(2*pause, minProbePause), maxProbePause); time.Since(passedAt) < relapseWithin {
				wait.Sleep(sh.Life, pause)
			} else {
				pause = 0
			}
			if err, passedAt = sh.probe(), (time.Time{}); err == nil {
				err, passedAt = sh.checkAndUse(), time.Now()
			}
		}
		if err != nil && sh.Life.Err() == nil {
			if sh.Fail(err); !up && passedAt.IsZero() {
				wait.Sleep(sh.Life, minProbePause)
			}
		}
	}
}

// probe opens a new watch, and requires the master to answer within Timeout once connected.
func (sh *Shard) probe() error {
	ctx, cancel := context.WithTimeout(sh.Life, sh.t.IOTimeout)
	defer cancel()
	defer sh.watchdog.attend()()
	err := sh.master.Persist(func() error {
		sh.watch.replace(sh.master.Reserve(sh.t.IOTimeout))
		// Unlike PING, a read of a key fails while the Cluster is down.
		if err := sh.readOnWatch(ctx, redis.NewCmd(ctx, "type", sh.Key(watchKey))); !IsRefusal(err) {
			return err
		}
		return nil
	})
	if sh.Life.Err() != nil {
		sh.endWatch()
	}
	if err != nil {
		return err
	}
	if err := sh.ping(); err != nil { // this one may have to connect, so only the next is timed
		return err
	}
	began, start := sh.watchdog.now(), sh.age()
	if err := sh.ping(); err != nil {
		return err
	}
	if !sh.watchdog.answered(began) {
		return ErrTimeout
	}
	sh.measure(sh.age()-start, true)
	return nil
}

func (sh *Shard) ping() error {
	ctx, cancel := context.WithTimeout(sh.Life, sh.t.IOTimeout)
	defer cancel()
	return sh.master.Persist(func() error { return sh.client.Process(ctx, redis.NewStatusCmd(ctx, "ping")) })
}

func (sh *Shard) checkAndUse() error {
	sh.checking.Lock()
	hadLog, err := sh.HasLog(), sh.checkLocked()
	sh.checking.Unlock()
	if err == nil && hadLog == sh.HasLog() { // the log's shard gets another check than the rest
		sh.markUp()
	}
	return err
}

// checkLocked lets the slots that the shard has now be read, if it passes the check.
func (sh *Shard) checkLocked() error {
	revision := sh.t.RoutesRevision()
	err := sh.t.check(sh)
	if err == nil {
		sh.checked.Store(revision)
	}
	return err
}

// checkGainedSlots checks a shard that has been given slots while in use. Its other slots are read meanwhile.
func (sh *Shard) checkGainedSlots() {
	sh.checking.Lock()
	defer sh.checking.Unlock()
	if !sh.Up() || sh.checked.Load() >= sh.gained.Load() {
		return
	}
	if err := sh.checkLocked(); err != nil && sh.Life.Err() == nil {
		sh.Fail(err)
	}
}

// GoBetweenChecks runs work in the background, and no check of the shard until it is done.
// It does nothing if a check, or earlier work, is under way.
func (sh *Shard) GoBetweenChecks(work func()) {
	if sh.checking.TryLock() {
		sh.t.Go(func() {
			defer sh.checking.Unlock()
			work()
		})
	}
}

// watch is a connection that is waiting on a shard, but for the short pauses of the log's reader: for the log,
// or for a key that nobody writes. While it holds, the master is still the process that was checked, so any other
// connection may simply be opened again. When it breaks, the shard goes out of use.
type watch struct {
	mu       sync.Mutex  // guards the rest, and is held during a read
	conn     *redis.Conn // nil if the client cannot spare one, and any of its pool serves
	testedAt time.Time
}

func (w *watch) replace(conn *redis.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn != nil {
		_ = w.conn.Close()
	}
	w.conn, w.testedAt = conn, time.Time{}
}

// endWatch gives the connection back, unless its pool is closing: go-redis would print a complaint.
func (sh *Shard) endWatch() {
	if t := sh.t; t.Life.Err() == nil || !t.conn.Owned() {
		sh.watch.replace(nil)
	}
}

// ReadLog sends a read that may block to the log's shard, on its watch, and returns the read's error.
// After an error that is no refusal, the caller must call [Shard.Fail].
func (t *Transport) ReadLog(ctx context.Context, read redis.Cmder) error {
	err := t.LogShard().readOnWatch(ctx, read)
	if t.mayFollow(err) {
		read.SetErr(nil)
		err = t.conn.Process(ctx, read)
	}
	if IsRefusal(err) && !errors.Is(err, redis.Nil) {
		t.noteRefusal(err)
	}
	return err
}

// WriteOnWatch runs a script on the watch of the log's shard, and so on the server that was checked. The script must write unless
// it replies with nil or an error, since any other reply also shows that the server is still a master. The command gets ErrDown if the shard is
// out of use or has no connection for its watch. The result is the connection's error, after which the caller must call [Shard.Fail].
func (t *Transport) WriteOnWatch(c Command) error {
	sh := t.LogShard()
	w := &sh.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn == nil || !sh.Up() {
		c.SetErr(ErrDown)
		return nil
	}
	ctx, cancel := context.WithTimeout(sh.Life, t.IOTimeout)
	defer cancel()
	began, onWatch := time.Now(), func(commands []Command) { _ = w.conn.Process(ctx, commands[0].Cmd) }
	onWatch([]Command{c})
	if resend([]Command{c}, inFullIfUnknown, onWatch); c.Err() == nil {
		w.testedAt = began
	} else if !IsReply(c.Err()) {
		return c.Err()
	}
	return nil
}

// ReadTimeout is how long the client waits for a reply. A read that blocks must end sooner.
func (t *Transport) ReadTimeout() time.Duration { return t.conn.ReadTimeout() }

func (sh *Shard) readOnWatch(ctx context.Context, read redis.Cmder) error {
	w := &sh.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	var client redisconn.Sender = w.conn
	if w.conn == nil {
		client = sh.client
	}
	// A demotion ends a read that is blocked. The test is for one that falls between two reads.
	if sh.master.Redirects || w.conn != nil && time.Since(w.testedAt) < watchFor {
		return client.Process(ctx, read)
	}
	w.testedAt = time.Now()
	test, pipe := sh.masterTest(), client.Pipeline()
	_ = pipe.Process(ctx, test)
	_ = pipe.Process(ctx, read)
	if _, err := pipe.Exec(ctx); err != nil && !IsRefusal(err) {
		return err
	}
	return read.Err()
}

// keepWatch blocks for a while on a stream that does not exist, and returns an error if the connection breaks.
func (sh *Shard) keepWatch() error {
	ctx, cancel := context.WithTimeout(sh.Life, sh.t.IOTimeout)
	defer cancel()
	err := sh.readOnWatch(ctx, redis.NewCmd(ctx, "xread", "block", watchFor.Milliseconds(), "streams", sh.Key(watchKey), "$"))
	if _, moved := redis.IsMovedError(err); moved {
		sh.t.routing.stale.Ring()
	} else if err != nil && !IsRefusal(err) {
		return err
	}
	if !errors.Is(err, redis.Nil) { // Redis did not wait
		wait.Sleep(sh.Life, minProbePause)
	}
	return nil
}
