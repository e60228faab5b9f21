package tiered

import (
	"context"
	"fmt"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
)

// Builds that nobody asked for are this far apart, and further after each failure.
const minBuildPause, maxBuildPause = time.Second, time.Minute

// buildRequest is shared by all who ask for a rebuild before it begins.
type buildRequest struct {
	done chan struct{}
	err  error
}

// RebuildFilter reads the filter's keys again on this instance, and waits for
// that to end. The old filter answers meanwhile. If ctx ends first, the rebuild goes on.
func (c *Cache[K, V]) RebuildFilter(ctx context.Context) error {
	f := c.filter
	if f == nil {
		return fmt.Errorf("tiered: cache %s has no Filter", c.cfg.Name)
	}
	f.mu.Lock()
	if f.requested == nil {
		f.requested = &buildRequest{done: make(chan struct{})}
	}
	request := f.requested
	f.mu.Unlock()
	f.signal()
	select {
	case <-request.done:
		return request.err
	case <-ctx.Done():
		return ctx.Err()
	case <-c.group.life.Done():
		return ErrClosed
	}
}

func (f *filter) keepBuilt() {
	var notBefore time.Time
	for pause := minBuildPause; ; {
		f.mu.Lock()
		request := f.requested
		f.requested = nil
		f.mu.Unlock()

		wait := max(f.untilDue(), time.Until(notBefore))
		if request != nil || wait <= 0 {
			err := f.build()
			if request != nil {
				request.err = err
				close(request.done)
			}
			if pause = min(2*pause, maxBuildPause); err == nil {
				pause = min(minBuildPause, f.rebuildEvery)
			}
			notBefore, wait = time.Now().Add(pause), pause
		}
		select {
		case <-f.group.life.Done():
			return
		case <-f.wake:
		case <-time.After(wait):
		}
	}
}

// untilDue holds a routine rebuild back from the warning level on. A filter
// that protects nothing is worth a scan until the database itself is in trouble.
func (f *filter) untilDue() time.Duration {
	s, level := f.current.Load(), f.group.Level()
	var wait time.Duration
	tolerated := degrade.Warning
	if s != nil && s.doubts == f.doubts.Load() {
		tolerated = degrade.Normal
		if s.size() <= s.capacity {
			wait = f.rebuildEvery - time.Since(s.began)
		}
	}
	if level > tolerated {
		return max(wait, minBuildPause)
	}
	return wait
}

// build makes a new filter, and a larger one if the keys overfill that.
func (f *filter) build() error {
	defer f.next.Store(nil)
	for {
		f.mu.Lock()
		capacity := f.capacity
		f.mu.Unlock()
		s := &sieve{capacity: capacity, began: time.Now(), doubts: f.doubts.Load(), bloom: bloom.NewWithEstimates(uint(capacity), f.rate)}
		f.next.Store(s)
		rows, err := f.scan(s)
		if f.noteBuild(rows, err); err != nil {
			return fmt.Errorf("tiered: listing the filter's keys: %w", err)
		}
		f.current.Store(s)
		if rows <= capacity || capacity == maxFilterCapacity {
			f.builds.Add(1)
			f.logger.Info("The Bloom filter is built", "keys", rows, "capacity", capacity)
			return nil
		}
	}
}

// scan runs the user's iterator on a goroutine of its own, in case it calls Goexit.
func (f *filter) scan(s *sieve) (rows int, err error) {
	done := make(chan struct{})
	err = crash.ErrExited
	go func() {
		defer close(done)
		err = f.list(f.group.life, func(text string) {
			s.add(text)
			rows++
		})
	}()
	<-done
	return rows, err
}

func (f *filter) noteBuild(rows int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && f.lastError == nil && !f.group.isClosed() {
		f.logger.Error("The Bloom filter cannot be built", "error", err)
	}
	f.lastError = err
	// Growing before it is full leaves room for writes, so that they do not force one rebuild after another.
	if err == nil && (rows > f.capacity || f.overfull()) {
		f.capacity = max(f.capacity, min(rows, maxFilterCapacity/2)*2)
	}
}

func (f *filter) overfull() bool {
	s := f.current.Load()
	return s != nil && s.size() > s.capacity
}
