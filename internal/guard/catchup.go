package guard

import (
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/degrade"
)

// maxCatchUp is when optional caches that are still behind count as demand again.
const maxCatchUp = time.Minute

// catchUp is the time after the level has fallen from Error, in which optional caches load what they
// have missed. That backlog would raise the level again. So they take only the room that core
// caches leave, and their loads do not count as demand: they were counted when they were shed.
type catchUp struct {
	on     atomic.Bool
	behind atomic.Bool // a load found no room during this tick

	began, behindAt time.Time // guarded by levels.mu
}

func (c *catchUp) begin() {
	c.began, c.behindAt = time.Now(), time.Now()
	c.on.Store(true)
}

func (c *catchUp) update(level degrade.Level, behind bool, calm time.Duration) {
	if behind {
		c.behindAt = time.Now()
	}
	if level != degrade.Warning || time.Since(c.behindAt) >= calm || time.Since(c.began) >= maxCatchUp {
		c.on.Store(false)
	}
}
