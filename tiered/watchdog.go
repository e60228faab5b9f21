package tiered

import (
	"context"
	"sync"
	"time"
)

// watchdog gives up on loads that outlast their deadlines or the group. With it
// a load needs neither a timer of its own, nor a second goroutine that waits for it.
type watchdog[K comparable, V any] struct {
	giveUp func(q *query[K, V], cause error)

	mu      sync.Mutex // guards the rest
	running map[*query[K, V]]struct{}
	timer   *time.Timer
	armed   bool
	closed  bool
}

func newWatchdog[K comparable, V any](life *lifetime, giveUp func(*query[K, V], error)) *watchdog[K, V] {
	w := &watchdog[K, V]{giveUp: giveUp, running: map[*query[K, V]]struct{}{}}
	context.AfterFunc(life, w.close)
	return w
}

// watch has giveUp called at the load's deadline, unless forget comes first. It reports false if the group has
// closed. It does not move a running timer forward, since a cache's loads all have the same timeout.
func (w *watchdog[K, V]) watch(q *query[K, V]) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	if w.running[q] = struct{}{}; !w.armed {
		w.armLocked(q.load.deadline)
	}
	return true
}

// forget reports false if the load has been given up.
func (w *watchdog[K, V]) forget(q *query[K, V]) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := len(w.running)
	delete(w.running, q)
	return len(w.running) < before
}

func (w *watchdog[K, V]) armLocked(at time.Time) {
	if w.armed = true; w.timer == nil {
		w.timer = time.AfterFunc(time.Until(at), w.expire)
	} else {
		w.timer.Reset(time.Until(at))
	}
}

func (w *watchdog[K, V]) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	var next time.Time
	now := time.Now()
	for q := range w.running {
		if !now.Before(q.load.deadline) {
			delete(w.running, q)
			go w.giveUp(q, context.DeadlineExceeded)
		} else if next.IsZero() || q.load.deadline.Before(next) {
			next = q.load.deadline
		}
	}
	if w.armed = false; !next.IsZero() {
		w.armLocked(next)
	}
}

func (w *watchdog[K, V]) close() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed = true; w.timer != nil {
		w.timer.Stop()
	}
	for q := range w.running {
		go func() {
			q.load.cancel()
			w.giveUp(q, ErrClosed)
		}()
	}
	clear(w.running)
}
