package warmup

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/tiered"
)

const maxConcurrency = 256

// Config describes a runner. The zero Config warms by hand and after Redis has lost its data.
type Config struct {
	// Source is warmed at start-up, and then on the schedule.
	Source Source
	// Reload has those runs load every key from the database. By default they fill what is missing.
	Reload bool
	// Every is the period of the schedule. The default is none. A run that is due
	// waits while the level is warning or worse.
	Every time.Duration
	// ReadyAfter is when the runner reports ready even if it is not warm. The default is 30 s.
	ReadyAfter time.Duration
	// Concurrency is how many queries a run may have under way. The default is 4, the most 256.
	Concurrency int
	// Retries is how often a failed key is tried again. The default is 5; see [tiered.Off].
	Retries int
	// Backoff is the longest pause before the first retry. It doubles each time, up to a minute. The default is 250 ms.
	Backoff time.Duration
	// RewarmKeys is how many of this instance's hottest keys are warmed again when
	// Redis has lost its data. The default is 50,000; see [tiered.Off].
	RewarmKeys int
	// OnProgress is called as a run goes on and when it ends, in order, from a
	// goroutine of its own. No run waits for it: if it is slow it misses steps, and
	// if it falls 64 runs behind, results too.
	OnProgress func(Progress)
}

func (c Config) withDefaults() Config {
	c.ReadyAfter = cmp.Or(c.ReadyAfter, 30*time.Second)
	c.Concurrency = cmp.Or(c.Concurrency, 4)
	c.Retries = cmp.Or(c.Retries, 5)
	c.Backoff = cmp.Or(c.Backoff, 250*time.Millisecond)
	c.RewarmKeys = cmp.Or(c.RewarmKeys, 50_000)
	return c
}

func (c Config) validate() error {
	switch {
	case c.Every < 0:
		return fmt.Errorf("field Every is %v and must not be negative", c.Every)
	case c.Every > 0 && c.Source.isZero():
		return errors.New("field Every is set, but there is no Source to warm")
	case c.ReadyAfter < 0:
		return fmt.Errorf("field ReadyAfter is %v and must not be negative", c.ReadyAfter)
	case c.Concurrency < 0 || c.Concurrency > maxConcurrency:
		return fmt.Errorf("field Concurrency is %d and must be between 1 and %d", c.Concurrency, maxConcurrency)
	case c.Retries < tiered.Off:
		return fmt.Errorf("field Retries is %d and must be positive or tiered.Off", c.Retries)
	case c.Backoff < 0:
		return fmt.Errorf("field Backoff is %v and must not be negative", c.Backoff)
	case c.RewarmKeys < tiered.Off:
		return fmt.Errorf("field RewarmKeys is %d and must be positive or tiered.Off", c.RewarmKeys)
	}
	return cmp.Or(units.CheckLife("Every", c.Every), units.CheckWait("ReadyAfter", c.ReadyAfter), units.CheckWait("Backoff", c.Backoff))
}

// Request describes a run that is started by hand.
type Request struct {
	// Source names the keys. The default is the Config's Source, or else [Hot].
	Source Source
	// Reload loads every key from the database. By default the run fills what is missing.
	Reload bool
}
