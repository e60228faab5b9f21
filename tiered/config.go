package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"time"

	"github.com/tiercache/tiercache/internal/units"
	"github.com/tiercache/tiercache/internal/wire"
)

const (
	// Forever as StaleFor keeps entries until they are written or evicted.
	Forever time.Duration = math.MaxInt64
	// Off turns off Jitter, RenewAhead, NotFoundTTL, Settle or HotKeys, whose zero means the default.
	Off = -1

	minBytes  = 4 << 10
	maxSettle = time.Hour
	// defaultRenewAhead is not put in the Config, since GetOrLoad must know whether the field was set.
	defaultRenewAhead = 0.2
)

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}$`)

// Config describes a cache. Most need only Name, Load and TTL.
type Config[K comparable, V any] struct {
	// Name tells the cache from the others of its group, and is the same on every
	// instance. It has up to 100 letters, digits, '_', '.' and '-', and starts with neither of the last two.
	Name string
	// Load reads a row from the database, and returns or wraps [ErrNotFound] if
	// there is none. Callers share its result, which must depend on the key alone.
	// What it reads from the group's caches with its context, its result depends on: a write of that invalidates this too.
	// Its context has the first caller's values, and LoadTimeout as its deadline.
	// A cache with neither Load nor LoadMany is read with [Cache.GetOrLoad] or [Cache.GetIfPresent].
	Load func(ctx context.Context, key K) (V, error)
	// LoadMany reads several rows in one query and leaves out the absent ones;
	// ErrNotFound for several keys is a failure, since it does not say which.
	// Batches and warm-up use it; without it they call Load for each key.
	LoadMany func(ctx context.Context, keys []K) (map[K]V, error)
	// BatchSize is the most keys that LoadMany gets at once. The default is 100, the most 1,000.
	BatchSize int
	// LoadTimeout is the deadline of one load. The default is 5 s.
	LoadTimeout time.Duration
	// SoftTimeout is how long a read waits if it has a stale value to answer with. The
	// load goes on. It needs StaleFor. By default a read waits until the load has failed, and so it does
	// if the stale value may be from before a write.
	SoftTimeout time.Duration
	// IsFailure says which loader errors count against the database. By default all but not-found do.
	// Any other is the database's answer: callers get it in place of a stale value or the fallback, and the stale value goes.
	IsFailure func(error) bool

	// TTL is how long a value is fresh, counted from the start of its load.
	// With StaleFor it may be time.Nanosecond, which keeps values only to stand in.
	TTL time.Duration
	// TTLOf gives a value a TTL of its own, which is at most TTL. 0 means TTL.
	TTLOf func(key K, value V) time.Duration
	// Jitter is the share by which each entry's TTL is shortened at random. The default is 0.1; see [Off].
	Jitter float64
	// RenewAhead is the last share of an entry's TTL. A hit in it renews the entry in the background, if the database has
	// room to spare, so that readers of a key in use do not wait when it expires. The default is 0.2; see [Off].
	// The function given to [Cache.GetOrLoad] may hold on to its request, so it renews early only if this field is set.
	RenewAhead float64
	// NotFoundTTL is how long "no such row" is remembered. The default is 5 s, or TTL if that is less; see [Off].
	NotFoundTTL time.Duration
	// StaleFor is how long past its TTL a value may stand in when no fresh one
	// can be had. The default is never; see [Forever].
	StaleFor time.Duration
	// Revalidate answers with an expired value at once, within StaleFor, and renews it in the background.
	Revalidate bool
	// Expiry gives a value's own hard end, past which it is not served even as
	// stale. The zero time means that it has none.
	Expiry func(key K, value V) time.Time
	// Settle is how long after a write the loader may still see the row from before it, as when it reads a replica. What is
	// loaded in that time is fresh only until its end. The default is 1 s; see [Off] and [RecentlyWritten].
	Settle time.Duration
	// MaxLag is the most [Result.Lag] at which cached answers are given. Past it each read loads or fails, and so do its
	// loader's reads; only Fallback can stand in. It is at least 1 s. By default there is no limit.
	MaxLag time.Duration

	// MaxBytes is L1's capacity, overhead included. The default is 64 MiB, the least 4 KiB.
	MaxBytes int64
	// MaxEntries bounds L1 by count instead.
	MaxEntries int64
	// Cost gives a value's size in bytes. The default is an estimate of the heap that it holds.
	Cost func(V) int64
	// Codec encodes values for Redis. The default is [JSON].
	Codec Codec[V]
	// Immutable promises that nobody changes a value once it is cached, so all callers share one.
	// By default the cache keeps a copy, and gives each caller its own of whatever can be changed.
	Immutable bool
	// Clone makes those copies. It is needed for a type whose methods change what its unexported pointers lead to.
	Clone func(V) V
	// Schema must change when V's fields or Marshal methods change their meaning. Entries of another
	// schema are misses. V's shape is part of the schema without it.
	Schema string
	// Version gives a row's version or timestamp, which must only grow. An older
	// one never replaces a newer, for as long as Redis keeps the entry or its tombstone.
	Version func(V) int64
	// Tags names what a value depends on, such as its tenant or the rows of a list, for [Group.Invalidate].
	// It must depend on the key and the value alone. Not-found counts as having every tag. See [MaxTags] and [MaxTagBytes].
	Tags func(key K, value V) []string

	// Optional marks a cache that is not core business: the first to lose the database.
	Optional bool
	// Tenant says whose load a key's is. When the database cannot take all loads, the tenants of a group take turns,
	// and a tenant whose loads fail has a breaker of its own. The name appears in the status. By default,
	// for the empty name, and for a batch with keys of several tenants, the cache counts as one tenant.
	Tenant func(K) string
	// Fallback answers when nothing else can. Its value is never stored, and it is not called for not-found.
	Fallback func(ctx context.Context, key K, cause error) (V, error)
	// Normalize gives the spellings of one key, such as a UUID's in either case, one entry. Every call that takes a key
	// applies it first, and the other functions here get the result. It must return a normal key unchanged.
	// The feed, the write queue, warm-up and the admin API apply it too. GetMany answers under the spellings that it was given.
	Normalize func(K) K
	// ValidKey turns away keys that cannot exist with [ErrNotFound], before any tier.
	ValidKey func(K) bool
	// Filter turns away most keys that do not exist, before Redis and the database.
	Filter *Filter[K]
	// HotKeys is how many of its most read keys an instance shares, for others to
	// warm up with. The default is 50,000; see [Off].
	HotKeys int
	// Audit is the share of fresh hits that are compared with the database, when its
	// budget has room. Entries found wrong are invalidated. The default is none.
	// Its loads have none of a caller's context values.
	Audit float64
}

func (c Config[K, V]) withDefaults() Config[K, V] {
	c.BatchSize = cmp.Or(c.BatchSize, 100)
	c.LoadTimeout = cmp.Or(c.LoadTimeout, 5*time.Second)
	c.Jitter = cmp.Or(c.Jitter, 0.1)
	c.NotFoundTTL = cmp.Or(c.NotFoundTTL, min(5*time.Second, c.TTL))
	c.Settle = cmp.Or(c.Settle, wire.DefaultSettle)
	c.HotKeys = cmp.Or(c.HotKeys, 50_000)
	if c.MaxEntries == 0 {
		c.MaxBytes = cmp.Or(c.MaxBytes, 64<<20)
	}
	if c.Codec == nil {
		c.Codec = JSON[V]{}
	}
	return c
}

func (c Config[K, V]) validate() error {
	switch {
	case !validName.MatchString(c.Name):
		return badName(c.Name)
	case !(c.Audit >= 0 && c.Audit <= 1):
		return fmt.Errorf("field Audit is %v; it must be a share between 0 and 1", c.Audit)
	case c.Audit > 0 && c.Load == nil && c.LoadMany == nil:
		return errors.New("field Audit needs Load or LoadMany, to ask the database with")
	case c.SoftTimeout < 0:
		return fmt.Errorf("field SoftTimeout is %v; it must be positive", c.SoftTimeout)
	case c.SoftTimeout > 0 && c.StaleFor == 0:
		return errors.New("field SoftTimeout needs StaleFor, the time for which an expired value may be served")
	case c.TTL <= 0:
		return fmt.Errorf("field TTL is %v; it must be positive", c.TTL)
	case c.BatchSize < 0 || c.BatchSize > readWindow:
		return fmt.Errorf("field BatchSize is %d; it must be between 1 and %d", c.BatchSize, readWindow)
	case c.LoadTimeout < 0:
		return fmt.Errorf("field LoadTimeout is %v; it must be positive", c.LoadTimeout)
	case c.Jitter != Off && (c.Jitter < 0 || c.Jitter >= 1 || math.IsNaN(c.Jitter)):
		return fmt.Errorf("field Jitter is %v; it must be a share below 1, or tiered.Off", c.Jitter)
	case c.RenewAhead != Off && !(c.RenewAhead >= 0 && c.RenewAhead < 1):
		return fmt.Errorf("field RenewAhead is %v; it must be a share below 1, or tiered.Off", c.RenewAhead)
	case c.NotFoundTTL < Off:
		return fmt.Errorf("field NotFoundTTL is %v; it must be positive, or tiered.Off", c.NotFoundTTL)
	case c.Settle < Off || c.Settle > maxSettle:
		return fmt.Errorf("field Settle is %v; it must be positive and at most %v, or tiered.Off", c.Settle, maxSettle)
	case c.MaxLag < 0:
		return fmt.Errorf("field MaxLag is %v; it must be positive, or 0 for no limit", c.MaxLag)
	case c.MaxLag > 0 && c.MaxLag < wire.LagThreshold:
		return cmp.Or(units.CheckLife("MaxLag", c.MaxLag),
			fmt.Errorf("field MaxLag is %v; it must be at least %v, since a shorter silence cannot be told from an idle log", c.MaxLag, wire.LagThreshold))
	case c.StaleFor < 0:
		return fmt.Errorf("field StaleFor is %v; it must not be negative", c.StaleFor)
	case c.Revalidate && c.StaleFor == 0:
		return errors.New("field Revalidate needs StaleFor, the time for which an expired value may be served")
	case c.MaxEntries < 0:
		return fmt.Errorf("field MaxEntries is %d; it must be positive", c.MaxEntries)
	case c.MaxEntries > 0 && c.MaxBytes != 0:
		return errors.New("fields MaxBytes and MaxEntries are both set; choose one")
	case c.MaxEntries == 0 && c.MaxBytes < minBytes:
		return fmt.Errorf("field MaxBytes is %d; it must be at least %d", c.MaxBytes, minBytes)
	case c.Immutable && c.Clone != nil:
		return errors.New("fields Immutable and Clone are both set; choose one")
	case c.HotKeys < Off:
		return fmt.Errorf("field HotKeys is %d; it must be positive, or tiered.Off", c.HotKeys)
	case c.Filter != nil:
		return cmp.Or(c.Filter.withDefaults().validate(), c.checkUnits())
	}
	return c.checkUnits()
}

func (c Config[K, V]) checkUnits() (err error) {
	if c.NotFoundTTL != c.TTL {
		err = units.CheckLife("NotFoundTTL", c.NotFoundTTL)
	}
	if neverFresh := c.TTL == time.Nanosecond && c.StaleFor > 0; !neverFresh {
		err = cmp.Or(units.CheckLife("TTL", c.TTL), err)
	}
	return cmp.Or(err, units.CheckLife("Settle", c.Settle), units.CheckLife("StaleFor", c.StaleFor), units.CheckWait("LoadTimeout", c.LoadTimeout), units.CheckWait("SoftTimeout", c.SoftTimeout))
}

func badName(name string) error {
	return fmt.Errorf("field Name is %.120q; it must have 1 to 100 letters, digits, '_', '.' or '-', and not start with '.' or '-'", name)
}
