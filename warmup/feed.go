package warmup

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/crash"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/wait"
)

// feed reads a source on a goroutine of its own, a chunk ahead of the run. Nobody
// waits for that goroutine, so a source that hangs cannot hold up Cancel or Close.
type feed struct {
	keys    chan key
	total   atomic.Int64
	counted wait.Bell // signals a new total
	err     error     // set before keys is closed
}

func (r *Runner) startFeed(ctx context.Context, source Source) *feed {
	f := &feed{keys: make(chan key, chunkKeys), counted: wait.NewBell()}
	begun := false
	to := sink{total: f.setTotal, key: func(k key) bool {
		if begun = true; k.err == nil {
			k.text, k.err = plumbing.CacheOf(r.cache).NormalKey(k.text)
		}
		if len(f.keys) < cap(f.keys) { // nobody else sends, and a select costs more
			f.keys <- k
			return ctx.Err() == nil
		}
		select {
		case f.keys <- k:
			return ctx.Err() == nil
		case <-ctx.Done():
			return false
		}
	}}
	go func() {
		defer close(f.keys)
		for attempt := 0; ; attempt++ {
			err := crash.Contain(func() error { return source.read(ctx, r.cache, to) })
			if err == nil {
				f.err = ctx.Err()
				return
			}
			// A second reading may come in another order, so one that has begun cannot be resumed.
			if begun || !source.remote || errors.Is(err, crash.Err) || !r.backOff(ctx, attempt) {
				f.err = fmt.Errorf("warmup: reading the keys: %w", err)
				return
			}
		}
	}()
	return f
}

func (f *feed) setTotal(n int) {
	f.total.Store(int64(n))
	f.counted.Ring()
}
