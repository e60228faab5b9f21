package wait

import (
	"context"
	"sync/atomic"
)

// Until waits for ch to deliver or close, and reports false if ctx ended first.
func Until(ctx context.Context, ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	case <-ctx.Done():
		return false
	}
}

// Bell wakes one goroutine. Rings that it has not yet heard count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Broadcast wakes all who wait for a change. To miss none, call Next before you look at what may change.
type Broadcast struct{ next atomic.Pointer[chan struct{}] }

// Next returns a channel that the next Notify closes.
func (b *Broadcast) Next() <-chan struct{} {
	for {
		if next := b.next.Load(); next != nil {
			return *next
		}
		b.next.CompareAndSwap(nil, new(make(chan struct{})))
	}
}

// Notify costs almost nothing while nobody waits.
func (b *Broadcast) Notify() {
	if next := b.next.Swap(nil); next != nil {
		close(*next)
	}
}
