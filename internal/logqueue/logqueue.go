// Package logqueue calls the user's log handler on a goroutine of its own, so that a handler that blocks cannot hold up
// code that logs while it has a lock or a lease, or serves a read.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	maxLines = 1024
	// closeWait is how long Close waits for one line, from a handler that may never return.
	closeWait = time.Second
)

// Queue holds the lines that the handler has yet to get. The zero Queue is ready, and an empty one has no goroutine.
type Queue struct {
	written atomic.Uint64

	mu      sync.Mutex // guards the rest
	lines   []line
	dropped int
	drained chan struct{} // closed when the writing goroutine ends; nil without one
	stuck   bool          // a Flush has waited in vain for that goroutine
}

type line struct {
	handler slog.Handler
	record  slog.Record
}

// Logger returns a logger that writes to another through the queue.
func (q *Queue) Logger(to *slog.Logger) *slog.Logger { return slog.New(handler{q, to.Handler()}) }

// Flush waits for the queue to empty, for at most limit. Once it has timed out, further calls return at once until the
// queue has emptied.
func (q *Queue) Flush(limit time.Duration) {
	q.mu.Lock()
	drained, stuck := q.drained, q.stuck
	q.mu.Unlock()
	if drained == nil || stuck || wait.For(drained, limit) {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stuck = q.drained == drained
}

// Close waits for the queue to empty, and gives up if the handler finishes no line for closeWait.
func (q *Queue) Close() {
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	for drained != nil {
		if before := q.written.Load(); wait.For(drained, closeWait) || q.written.Load() == before {
			return
		}
	}
}

func (q *Queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) >= maxLines {
		q.dropped++
		return
	}
	if q.lines = append(q.lines, l); q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
}

func (q *Queue) drain() {
	for {
		lines, dropped := q.take()
		if len(lines) == 0 {
			return
		}
		for _, l := range lines {
			if l.handler.Enabled(context.Background(), l.record.Level) {
				_ = l.handler.Handle(context.Background(), l.record) // as slog.Logger does, with nowhere to report it
			}
			q.written.Add(1)
		}
		if dropped > 0 {
			slog.New(lines[0].handler).Warn("There are dropped log lines: the logger does not keep up", "lines", dropped)
		}
	}
}

func (q *Queue) take() (lines []line, dropped int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, dropped, q.lines, q.dropped = q.lines, q.dropped, nil, 0
	if len(lines) == 0 {
		close(q.drained)
		q.drained, q.stuck = nil, false
	}
	return lines, dropped
}

type handler struct {
	queue *Queue
	to    slog.Handler
}

// Enabled always reports true. The user's Enabled could block too, so only the writing goroutine calls it.
func (handler) Enabled(context.Context, slog.Level) bool { return true }

func (h handler) Handle(_ context.Context, r slog.Record) error {
	h.queue.add(line{h.to, r.Clone()})
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.queue, h.to.WithAttrs(attrs)}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.queue, h.to.WithGroup(name)} }
