package writequeue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/tiered"
)

const (
	maxPartitions = 1024
	minLease      = 100 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// Config describes a queue. In a group with Redis, every field is optional.
type Config[K comparable, V any] struct {
	// Apply makes one write in the database. It may get a write more than once,
	// and must return when ctx ends. It returns or wraps tiered.ErrOutdated if the
	// database already holds this write or a later one; any other error, or a
	// panic, is a failed attempt. If Apply is nil, this instance only enqueues.
	Apply func(ctx context.Context, write Write[K, V]) error

	// ApplyTimeout is the deadline of one attempt. The default is 30 s.
	ApplyTimeout time.Duration

	// MaxAttempts is how often a write may fail before it is set aside. An attempt
	// during which its consumer dies counts too. The default is 10.
	MaxAttempts int

	// IsTransient reports errors that say nothing against the write, such as a
	// database that is down. They are retried without counting as attempts. By
	// default every error counts.
	IsTransient func(error) bool

	// RetryDelay is the pause after a first failure. It doubles with each further
	// one, up to 30 s. The default is 100 ms.
	RetryDelay time.Duration

	// URL or Client gives the queue a Redis of its own, in the forms that
	// l2.Config takes. By default the queue shares the Redis of the cache's group.
	URL    string
	Client redis.UniversalClient

	// Prefix starts every Redis key. The default is the group's. It is required if
	// the group has no Redis.
	Prefix string

	// EvictionPolicy vouches for the maxmemory-policy of a Redis that does not
	// report it in INFO, or does not allow INFO. It is "noeviction" or one of
	// "volatile-*". A policy that Redis does report overrules it. By default the
	// queue refuses a Redis whose policy it cannot read.
	EvictionPolicy string

	// Partitions is how many writes can be applied at once across the fleet. All
	// instances must agree on it. The default is 8, and the most is 1,024.
	Partitions int

	// MaxWrites and MaxBytes (of keys and encoded values) bound each partition,
	// counting what is set aside. The defaults are 10,000 and 64 MiB.
	MaxWrites int
	MaxBytes  int64

	// Lease is how long a consumer may be silent before another instance takes
	// over. The default is 10 s, and the least is 100 ms.
	Lease time.Duration

	// PollInterval is how often an idle consumer looks for writes from other
	// instances. The default is 50 ms.
	PollInterval time.Duration

	// Timeout bounds Set and Delete, and each call to Redis. The default is 2 s.
	Timeout time.Duration

	// Codec encodes queued values. The default is the cache's codec.
	Codec tiered.Codec[V]
}

func (c *Config[K, V]) validate() error {
	for _, field := range []struct {
		name     string
		negative bool
	}{
		{"ApplyTimeout", c.ApplyTimeout < 0},
		{"MaxAttempts", c.MaxAttempts < 0},
		{"RetryDelay", c.RetryDelay < 0},
		{"Partitions", c.Partitions < 0},
		{"MaxWrites", c.MaxWrites < 0},
		{"MaxBytes", c.MaxBytes < 0},
		{"PollInterval", c.PollInterval < 0},
		{"Timeout", c.Timeout < 0},
	} {
		if field.negative {
			return fmt.Errorf("field %s is negative", field.name)
		}
	}
	switch {
	case c.Partitions > maxPartitions:
		return fmt.Errorf("field Partitions is %d; the most is %d", c.Partitions, maxPartitions)
	case c.Lease != 0 && c.Lease < minLease:
		return fmt.Errorf("field Lease is %v; the least is %v", c.Lease, minLease)
	case c.RetryDelay > maxRetryDelay:
		return fmt.Errorf("field RetryDelay is %v; the most is %v", c.RetryDelay, maxRetryDelay)
	case strings.ContainsAny(c.Prefix, "@#{}"):
		return fmt.Errorf("field Prefix is %q; it may not hold any of @ # { }", c.Prefix)
	case c.EvictionPolicy != "" && !keepsQueue(c.EvictionPolicy):
		return fmt.Errorf("field EvictionPolicy is %q; the queue needs noeviction or volatile-*", c.EvictionPolicy)
	case c.URL != "" && c.Client != nil:
		return errors.New("fields URL and Client are both set; choose one")
	case c.URL == "" && c.Client == nil:
		return errors.New("the cache's group has no Redis; set field URL or Client")
	case c.Prefix == "":
		return errors.New("field Prefix is required, since the cache's group has none; all that have one prefix apply each other's writes")
	}
	return cmp.Or(units.CheckWait("ApplyTimeout", c.ApplyTimeout), units.CheckWait("RetryDelay", c.RetryDelay),
		units.CheckWait("PollInterval", c.PollInterval), units.CheckWait("Timeout", c.Timeout))
}

func (c *Config[K, V]) fillDefaults(cache *tiered.Cache[K, V]) {
	shared := plumbing.GroupOf(cache.Group()).Redis
	if c.URL == "" && c.Client == nil {
		c.Client = shared.Client
	}
	c.Prefix = cmp.Or(c.Prefix, shared.Prefix)
	c.ApplyTimeout = cmp.Or(c.ApplyTimeout, 30*time.Second)
	c.MaxAttempts = cmp.Or(c.MaxAttempts, 10)
	c.RetryDelay = cmp.Or(c.RetryDelay, 100*time.Millisecond)
	c.Partitions = cmp.Or(c.Partitions, 8)
	c.MaxWrites = cmp.Or(c.MaxWrites, 10_000)
	c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	c.Lease = cmp.Or(c.Lease, 10*time.Second)
	c.PollInterval = cmp.Or(c.PollInterval, 50*time.Millisecond)
	c.Timeout = cmp.Or(c.Timeout, 2*time.Second)
	if c.Codec == nil {
		c.Codec = plumbing.CodecOf(cache)
	}
}
