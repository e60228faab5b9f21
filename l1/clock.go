package l1

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A reading of the clock serves for readingLife, and only for deadlines at least clockMargin later.
	readingLife = 100 * time.Millisecond
	clockMargin = time.Second

	noReading     = math.MaxInt64
	takingReading = noReading - 1
)

// clock spares most hits a reading of the real clock, which costs more than the
// rest of the hit. Hits refresh it, so an idle cache has no timer running.
type clock struct {
	horizon atomic.Int64 // the saved reading plus clockMargin; deadlines after this have not passed
	start   time.Time

	refreshing sync.Mutex
	expiry     *time.Timer // ends the reading; nil until the first
	onReading  func()
}

func (c *clock) init(onReading func()) {
	c.start, c.onReading = time.Now(), onReading
	c.horizon.Store(noReading)
}

func (c *clock) now() time.Duration { return time.Since(c.start) }

// refresh returns the time. If no recent reading is saved, it saves one as the horizon.
func (c *clock) refresh() time.Duration {
	if c.horizon.Load() == noReading && c.refreshing.TryLock() {
		// The timer starts before the clock is read. If this goroutine is held up
		// for longer than readingLife, the swap fails and no old reading is saved.
		c.horizon.Store(takingReading)
		if c.expiry == nil {
			c.expiry = time.AfterFunc(readingLife, func() { c.horizon.Store(noReading) })
		} else {
			c.expiry.Reset(readingLife)
		}
		c.horizon.CompareAndSwap(takingReading, int64(c.now()+clockMargin))
		c.refreshing.Unlock()
		c.onReading()
	}
	return c.now()
}
