// Package batch hands queued work to a few workers, as much at a time as has piled up.
package batch

import (
	"context"
	"runtime"
	"sync/atomic"
)

// enough items make a batch that is worth its system calls.
const enough = 16

// Queue holds items until a worker takes them. Send on In, then call Ring.
type Queue[T any] struct {
	In      chan T
	bell    chan struct{}
	rung    atomic.Bool // a worker is on its way, and has yet to look at In
	crowded atomic.Bool // the last batch had several items, or overlapped another
	running atomic.Int32
}

// NewQueue returns a queue with room for length items.
func NewQueue[T any](length int) *Queue[T] {
	return &Queue[T]{In: make(chan T, length), bell: make(chan struct{}, 1)}
}

// Ring calls a worker, unless one is on its way and there is not enough for a second.
func (q *Queue[T]) Ring() {
	if !q.rung.Swap(true) || len(q.In) >= enough {
		select {
		case q.bell <- struct{}{}:
		default:
		}
	}
}

// Serve passes what arrives to run, until ctx ends. It never waits for a batch
// to fill, and a batch stops growing once its weight has reached limit.
func (q *Queue[T]) Serve(ctx context.Context, limit int, weight func(T) int, run func([]T)) {
	var items []T
	for {
		select {
		case <-ctx.Done():
			return
		case <-q.bell:
		}
		// A worker runs right after the caller that woke it, ahead of others who are about to send.
		if len(q.In) < enough && q.crowded.Load() {
			runtime.Gosched()
		}
		q.rung.Store(false)
		if items = q.take(items, limit, weight); len(items) == 0 {
			continue
		}
		q.crowded.Store(q.running.Add(1) > 1 || len(items) > 1)
		run(items)
		q.running.Add(-1)
		clear(items)
		items = items[:0]
	}
}

func (q *Queue[T]) take(items []T, limit int, weight func(T) int) []T {
	for total := 0; total < limit; {
		select {
		case item := <-q.In:
			items = append(items, item)
			total += weight(item)
		default:
			return items
		}
	}
	q.Ring() // for what is left
	return items
}
