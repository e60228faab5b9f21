package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/keyfilter"
	"github.com/tiercache/tiercache/internal/units"
)

// Filter describes a Bloom filter of the keys that exist. Each instance builds
// its own in the background, and every write on any instance adds its key.
// Whenever it may be incomplete, it lets all reads through.
//
// A row that another program inserts stays hidden until the next rebuild,
// unless some instance calls Delete or Set for its key.
type Filter[K comparable] struct {
	// Keys lists every key in the database. It must see all committed rows, so it
	// must not read a lagging replica, and it must end when its context does.
	Keys func(context.Context) iter.Seq2[K, error]
	// Capacity is how many keys to make room for. The filter grows when it has more. The default is 100,000.
	Capacity int
	// FalsePositiveRate is the share of absent keys that get through at Capacity. The default is 0.01.
	FalsePositiveRate float64
	// RebuildEvery is how often Keys is read again. A filter twice as old lets all reads through. The default is 1 h.
	RebuildEvery time.Duration
}

func (f Filter[K]) withDefaults() Filter[K] {
	f.Capacity = cmp.Or(f.Capacity, 100_000)
	f.FalsePositiveRate = cmp.Or(f.FalsePositiveRate, 0.01)
	f.RebuildEvery = cmp.Or(f.RebuildEvery, time.Hour)
	return f
}

func (f Filter[K]) validate() error {
	switch {
	case f.Keys == nil:
		return errors.New("field Filter.Keys is required")
	case f.Capacity < 0 || f.Capacity > keyfilter.MaxCapacity:
		return fmt.Errorf("field Filter.Capacity is %d; it must be between 1 and %d", f.Capacity, keyfilter.MaxCapacity)
	case !(f.FalsePositiveRate >= 1e-9 && f.FalsePositiveRate < 1):
		return fmt.Errorf("field Filter.FalsePositiveRate is %v; it must be at least 1e-9 and below 1", f.FalsePositiveRate)
	case f.RebuildEvery < 0:
		return fmt.Errorf("field Filter.RebuildEvery is %v; it must be positive", f.RebuildEvery)
	}
	return units.CheckLife("Filter.RebuildEvery", f.RebuildEvery)
}

func (f Filter[K]) build(keys entry.Keys[K], g *Group, feedLag func() time.Duration, logger *slog.Logger) *keyfilter.Filter {
	f = f.withDefaults()
	return keyfilter.New(keyfilter.Config{
		Capacity: f.Capacity, FalsePositiveRate: f.FalsePositiveRate, RebuildEvery: f.RebuildEvery,
		Following: func() bool { return g.redis.Following() && feedLag() == 0 },
		Level:     g.guard.Level, Logger: logger,
		List: func(ctx context.Context, add func(string)) error {
			for key, err := range f.Keys(ctx) {
				if err = cmp.Or(err, ctx.Err()); err != nil {
					return err
				}
				key, err := keys.Normal(key)
				if key, hasText, _ := keys.Of(key); hasText && err == nil { // the filter is not asked about any other key
					add(key.Text)
				}
			}
			return ctx.Err()
		},
	})
}

// RebuildFilter reads the filter's keys again on this instance, and waits for
// that to end. The old filter answers meanwhile. If ctx ends first, the rebuild goes on.
func (c *Cache[K, V]) RebuildFilter(ctx context.Context) error {
	if c.filter == nil {
		return fmt.Errorf("tiered: cache %s has no Filter", c.cfg.Name)
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.group.life.Done():
		return ErrClosed
	case err := <-c.filter.Rebuild():
		return err
	}
}
