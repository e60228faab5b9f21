package l2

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
	// watchFor is how long one read of a watch blocks, and how often a watch is guarded.
	watchFor = 250 * time.Millisecond
	// A shard that keeps failing is probed after pauses that grow between these.
	minShardPause, maxShardPause = 100 * time.Millisecond, 800 * time.Millisecond
)

// watch is a connection that is always waiting on a shard: for the log, or for a key that
// nobody writes. While it holds, the master is the process that was checked, so the end of
// any other connection means nothing. When it breaks, the shard goes out of use.
type watch struct {
	mu        sync.Mutex  // guards the rest, and is held during a read
	conn      *redis.Conn // nil if the client cannot spare one, and any of its pool serves
	guardedAt time.Time
}

func (w *watch) replace(conn *redis.Conn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn != nil {
		_ = w.conn.Close()
	}
	w.conn, w.guardedAt = conn, time.Time{}
}

// endWatch gives the connection back, unless its pool is closing: go-redis would print a complaint.
func (sh *shard) endWatch() {
	if s := sh.store; s.life.Err() == nil || !s.conn.Owned() {
		sh.watch.replace(nil)
	}
}

// readBlocking sends a read of the log that may block, and returns its error.
func (s *Store) readBlocking(ctx context.Context, read redis.Cmder) error {
	err := s.logShard().readOnWatch(ctx, read)
	if s.mayFollow(err) {
		read.SetErr(nil)
		return s.conn.Process(ctx, read)
	}
	return err
}

func (sh *shard) readOnWatch(ctx context.Context, read redis.Cmder) error {
	w := &sh.watch
	w.mu.Lock()
	defer w.mu.Unlock()
	var client redisconn.Sender = w.conn
	if w.conn == nil {
		client = sh.client
	}
	// A demotion ends a read that is blocked. The guard is for one that falls between two reads.
	if sh.master.Redirects || w.conn != nil && time.Since(w.guardedAt) < watchFor {
		return client.Process(ctx, read)
	}
	w.guardedAt = time.Now()
	guard, pipe := sh.guard(), client.Pipeline()
	_ = pipe.Process(ctx, guard)
	_ = pipe.Process(ctx, read)
	if _, err := pipe.Exec(ctx); err != nil && !isRefusal(err) {
		return err
	}
	return read.Err()
}

// probe opens a new watch, and requires the master to answer within Timeout once connected.
func (sh *shard) probe() error {
	s := sh.store
	ctx, cancel := context.WithTimeout(sh.life, s.ioTimeout)
	defer cancel()
	defer sh.watchdog.attend()()
	err := sh.master.Persist(func() error {
		sh.watch.replace(sh.master.Reserve(s.ioTimeout))
		// Unlike PING, a read of a key fails while the Cluster is down.
		if err := sh.readOnWatch(ctx, redis.NewCmd(ctx, "type", sh.keyOn("watch"))); !isRefusal(err) {
			return err
		}
		return nil
	})
	if sh.life.Err() != nil {
		sh.endWatch()
	}
	if err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(sh.life, s.ioTimeout)
	defer cancel()
	ping := func() error { return sh.client.Process(ctx, redis.NewStatusCmd(ctx, "ping")) }
	if err := sh.master.Persist(ping); err != nil {
		return err
	}
	began, start := sh.watchdog.now(), sh.age()
	if err := ping(); err != nil {
		return err
	}
	if !sh.watchdog.answered(began) {
		return errTimeout
	}
	sh.measure(sh.age()-start, true)
	return nil
}

// tend watches the shard and brings it back into use, unless it has the log: then the follower does.
func (sh *shard) tend() {
	s := sh.store
	var pause time.Duration
	var upAt time.Time
	for sh.life.Err() == nil {
		var err error
		switch {
		case sh == s.logShard() || sh == s.unrouted || !s.health.contacted.Load():
			select {
			case <-sh.wake:
			case <-sh.life.Done():
			}
		case sh.up():
			err = sh.keepWatch()
		default:
			if time.Since(upAt) < 2*maxShardPause {
				pause = min(max(2*pause, minShardPause), maxShardPause)
				wait.Sleep(sh.life, pause)
			} else {
				pause = 0
			}
			if err = sh.probe(); err != nil {
				upAt = time.Time{}
			} else if err, upAt = sh.check(), time.Now(); err == nil {
				sh.markUp()
			}
		}
		if err != nil && sh.life.Err() == nil {
			wasUp := sh.up()
			sh.recheck(err)
			if !wasUp && upAt.IsZero() {
				wait.Sleep(sh.life, minShardPause)
			}
		}
	}
}

func (sh *shard) keepWatch() error {
	ctx, cancel := context.WithTimeout(sh.life, sh.store.ioTimeout)
	defer cancel()
	err := sh.readOnWatch(ctx, redis.NewCmd(ctx, "xread", "block", watchFor.Milliseconds(), "streams", sh.keyOn("watch"), "$"))
	if _, moved := redis.IsMovedError(err); moved {
		signal(sh.store.reroute)
	} else if err != nil && !isRefusal(err) {
		return err
	}
	if !errors.Is(err, redis.Nil) { // Redis did not wait
		wait.Sleep(sh.life, minShardPause)
	}
	return nil
}

// check clears the shard's present slots for reads.
func (sh *shard) check() error {
	sh.checking.Lock()
	defer sh.checking.Unlock()
	return sh.checkLocked()
}

func (sh *shard) checkLocked() error {
	s := sh.store
	version := s.routes.Load().version
	if s.checkShard != nil {
		if err := s.checkShard(sh.life, sh); err != nil {
			return err
		}
	}
	sh.checked.Store(version)
	return nil
}

// checkGainedSlots lets the shard go on serving its other slots meanwhile.
func (sh *shard) checkGainedSlots() {
	sh.checking.Lock()
	defer sh.checking.Unlock()
	if !sh.up() || sh.checked.Load() >= sh.gained.Load() {
		return
	}
	if err := sh.checkLocked(); err != nil && sh.life.Err() == nil {
		sh.recheck(err)
	}
}
