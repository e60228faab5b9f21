package tiered

import (
	"context"
	"slices"
	"sync"
	"time"
)

// watchdog gives up on loads that outlast their deadlines or the group. With it
// a load needs neither a timer of its own, nor a second goroutine that waits for it.
type watchdog[K comparable, V any] struct {
	giveUp func(q *query[K, V], cause error)

	mu      sync.Mutex // guards the rest
	running []*query[K, V]
	timer   *time.Timer
	armed   bool
	due     time.Time
	closed  bool
}

func newWatchdog[K comparable, V any](life *lifetime, giveUp func(*query[K, V], error)) *watchdog[K, V] {
	w := &watchdog[K, V]{giveUp: giveUp}
	context.AfterFunc(life, w.close)
	return w
}

// watch has giveUp called at the load's deadline, unless forget comes first. It reports false if the group has
// closed. A cache's loads all have the same timeout, so it seldom has to move a running timer.
func (w *watchdog[K, V]) watch(q *query[K, V]) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return false
	}
	w.running = append(w.running, q)
	if q.place = len(w.running); !w.armed || q.load.deadline.Before(w.due) {
		w.armLocked(q.load.deadline)
	}
	return true
}

// forget reports false if the load has been given up.
func (w *watchdog[K, V]) forget(q *query[K, V]) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.forgetLocked(q)
}

func (w *watchdog[K, V]) forgetLocked(q *query[K, V]) bool {
	if q.place == 0 {
		return false
	}
	last := len(w.running) - 1
	moved := w.running[last]
	w.running[q.place-1], moved.place = moved, q.place
	w.running[last], w.running, q.place = nil, w.running[:last], 0
	return true
}

func (w *watchdog[K, V]) armLocked(at time.Time) {
	if w.armed, w.due = true, at; w.timer == nil {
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
	for _, q := range slices.Backward(w.running) {
		if !now.Before(q.load.deadline) {
			w.forgetLocked(q)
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
	for _, q := range slices.Backward(w.running) {
		w.forgetLocked(q)
		go func() {
			q.load.cancel()
			w.giveUp(q, ErrClosed)
		}()
	}
}
