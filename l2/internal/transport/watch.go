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
	watchKey = "watch"
	// watchFor is how long one read of a watch blocks, and how often it tests that the server is still a master.
	watchFor = 250 * time.Millisecond
)

// watch is a connection that is always waiting on a shard: for the log, or for a key that
// nobody writes. While it holds, the master is still the process that was checked, so any other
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
