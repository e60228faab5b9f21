package tiered

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lifetime is a group's time from NewGroup to Close, and the work that Close waits for.
type lifetime struct {
	context.Context // ends when the group begins to close
	stop            context.CancelFunc
	began           time.Time
	draining        atomic.Bool  // Shutdown has begun, so only a load under way may start another
	updates         atomic.Int64 // calls of Update under way, which Shutdown waits for
	writes          atomic.Int64 // likewise, not zero while a call of Write is under way that is this group's or has announced in it

	_    [64]byte     // each load writes to the rest, and only reads what is above
	mu   sync.RWMutex // orders work's Add before its Wait
	work sync.WaitGroup
}

func newLifetime() *lifetime {
	l := &lifetime{began: time.Now()}
	l.Context, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *lifetime) ended() bool { return l.Err() != nil }

func (l *lifetime) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stop()
}

// enter makes Close wait for leave, unless it is too late.
func (l *lifetime) enter() bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	if l.ended() {
		return false
	}
	l.work.Add(1)
	return true
}

func (l *lifetime) leave() { l.work.Done() }

// spawn runs fn in a goroutine that Close waits for, unless it is too late.
func (l *lifetime) spawn(fn func()) bool {
	if !l.enter() {
		return false
	}
	go func() {
		defer l.leave()
		fn()
	}()
	return true
}
