package keyfilter

import (
	"context"
	"fmt"
	"time"

	"github.com/bits-and-blooms/bloom/v3"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/internal/crash"
)

// Automatic builds are at least minBuildPause apart. The pause doubles, up to maxBuildPause, while they fail or keep
// falling due at once.
const minBuildPause, maxBuildPause = time.Second, time.Minute

// Rebuild asks for a build, whose error arrives on the channel.
func (f *Filter) Rebuild() <-chan error {
	request := make(chan error, 1)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.requests = append(f.requests, request)
	f.wake.Ring()
	return request
}

// KeepBuilt builds the filter whenever that is due, until ctx ends.
func (f *Filter) KeepBuilt(ctx context.Context) {
	var notBefore time.Time
	for pause := minBuildPause; ; {
		f.mu.Lock()
		requests := f.requests
		f.requests = nil
		f.mu.Unlock()

		wait := max(f.untilDue(), time.Until(notBefore))
		if len(requests) > 0 || wait <= 0 {
			// A build that falls due soon after the last one lengthens the pause, as a failure does. Each Clear makes a
			// build due, so a cache that is cleared all the time would otherwise scan its keys without end.
			dueAtOnce := len(requests) == 0 && time.Since(notBefore) < pause
			err := f.build(ctx)
			for _, request := range requests {
				request <- err
			}
			if pause = min(2*pause, maxBuildPause); err == nil && dueAtOnce {
				pause = min(pause, f.cfg.RebuildEvery)
			} else if err == nil {
				pause = min(minBuildPause, f.cfg.RebuildEvery)
			}
			notBefore, wait = time.Now().Add(pause), pause
		}
		select {
		case <-ctx.Done():
			return
		case <-f.wake:
		case <-time.After(wait):
		}
	}
}

// untilDue returns how long to wait for the next build. A build scans the database, so a routine one waits while the
// level is above Normal. If the filter is unbuilt or may have missed a write, it rejects nothing, and its build waits
// only while the level is above Warning.
func (f *Filter) untilDue() time.Duration {
	s, level := f.current.Load(), f.cfg.Level()
	var wait time.Duration
	tolerated := degrade.Warning
	if s != nil && s.doubts == f.doubts.Load() {
		tolerated = degrade.Normal
		if s.size() <= s.capacity {
			wait = f.cfg.RebuildEvery - time.Since(s.began)
		}
	}
	if level > tolerated {
		return max(wait, minBuildPause)
	}
	return wait
}

// build makes a new filter, and a larger one if the keys overfill that.
func (f *Filter) build(ctx context.Context) error {
	defer f.next.Store(nil)
	for {
		f.mu.Lock()
		capacity := f.capacity
		f.mu.Unlock()
		s := &snapshot{capacity: capacity, began: time.Now(), doubts: f.doubts.Load(), bloom: bloom.NewWithEstimates(uint(capacity), f.cfg.FalsePositiveRate)}
		f.next.Store(s)
		rows := 0
		err := crash.Contain(func() error {
			return f.cfg.List(ctx, func(text string) {
				s.add(text)
				rows++
			})
		})
		if f.noteBuild(ctx, rows, err); err != nil {
			return fmt.Errorf("tiered: listing the filter's keys: %w", err)
		}
		f.current.Store(s)
		if rows <= capacity || capacity == MaxCapacity {
			f.builds.Add(1)
			f.cfg.Logger.Info("The Bloom filter is built", "keys", rows, "capacity", capacity)
			return nil
		}
	}
}

func (f *Filter) noteBuild(ctx context.Context, rows int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil && f.lastError == nil && ctx.Err() == nil {
		f.cfg.Logger.Error("The Bloom filter cannot be built", "error", err)
	}
	f.lastError = err
	// Growing before it is full leaves room for writes, so that they do not force one rebuild after another.
	if err == nil && (rows > f.capacity || f.overfull()) {
		f.capacity = max(f.capacity, min(rows, MaxCapacity/2)*2)
	}
}

func (f *Filter) overfull() bool {
	s := f.current.Load()
	return s != nil && s.size() > s.capacity
}
