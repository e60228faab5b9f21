package wire

import (
	"context"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/tags"

	"github.com/redis/go-redis/v9"
)

// OpenRedis connects in the background, and waits briefly for the first contact. An unreachable Redis is no error.
//
// Package l2 sets this variable when it is initialised, and nothing changes it later. Only l2
// may import its parts, and an exported function there would be API that no program has a use for.
var OpenRedis func(Config, Instance) (Redis, error)

// Instance is who opens the Redis tier.
type Instance struct {
	// Name must be unique, and free of spaces, ":" and "=". An invalidator, which has no caches, leaves it empty.
	Name     string
	Logger   *slog.Logger
	Listener Listener
	Board    *Board
}

// Tier is a group's second tier: a [Redis], or [NoRedis].
type Tier interface {
	// Config has the defaults filled in, and the client in place of the URL.
	Config() Config
	// Cache returns a cache's part. If the cache has versions, tombstoneTTL is how long a deleted entry's is kept.
	// settle is how long the mark of a write lasts, and 0 for no marks.
	Cache(name string, tombstoneTTL, settle time.Duration) Remote
	// Declare tells the fleet of a cache. It waits for Redis, because if the fleet has been
	// spelling the keys another way, the entries under our spelling must be cleared before they are read.
	Declare(cache string, keys KeyShape)
	// ShareSwitches waits for Redis to have the board's switches. After an error, a later heartbeat takes them there.
	ShareSwitches(context.Context) error

	// BeginAnnouncement sends nothing yet. Call End on the result.
	BeginAnnouncement() Announcement

	// Following reports whether this instance is hearing of the fleet's writes.
	Following() bool
	// Lag is for how long writes may have gone unheard here.
	Lag() time.Duration
	Token() string
	WaitFor(ctx context.Context, token string) error

	// Generation is the one to store with a tagged entry whose value is about to be read.
	Generation(cache string) uint64
	// Applied returns a generation up to which L1 has been told of all invalidations, those of the keys
	// of the given sources included, and at most limit. It returns 0 if there is none for now. The first use of a source waits for Redis.
	Applied(attempt *Attempt, sources []string, limit uint64) uint64
	// Known returns a generation that covers every invalidation which this instance has made or heard, or [NoGeneration].
	Known() uint64
	// BeginWrite keeps Applied from passing a write of a key until EndWrite, which gets its result, says that L1 has been changed.
	BeginWrite() uint64
	EndWrite(uint64)
	// LastInvalidation returns when the cache was last cleared, or with tagged when a tag may last have been invalidated. It is zero for never.
	LastInvalidation(cache string, tagged bool) time.Time
	InvalidateTags(context.Context, []tags.Hash) error
	// CheckTags reports of each entry whether it is later than the last invalidation of all its tags.
	CheckTags(context.Context, *Attempt, []Tagged) (hold []bool, err error)
	// TagsHeard counts the invalidations of tags by other instances.
	TagsHeard() uint64

	Reports
	// ShareFeed passes a feed's report on to the fleet, unless Redis has one that was made within spare of it.
	ShareFeed(ctx context.Context, slot string, report feedlag.Report, spare time.Duration) error

	// Close tries once more to send the outbox, stops all work, and returns how many writes Redis never got.
	Close() (unsent int)
	// Abort ends all calls to Redis, so that a Close under way returns without waiting for them.
	Abort()
}

// Redis is the tier that package l2 provides.
type Redis interface {
	Tier
	JournalStore
	Status() Status
	// SearchLog returns up to limit of the wanted records, newest first, and the time of the oldest that it has looked at.
	SearchLog(ctx context.Context, limit int, wanted func(Logged) bool) (found []Logged, since time.Time, err error)
	// ExchangeShare reports this instance's demand, and returns its part of the database's budget.
	ExchangeShare(context.Context, ShareReport) (ShareGrant, error)

	// AwaitHeard waits briefly for a member to hear of an invalidator. Call it before the first write.
	AwaitHeard(context.Context) error
	// Declared gives an invalidator a cache and the shape of its keys, by which it may go for [DeclarationLife].
	// It returns [ErrUnknownCache] if no instance has declared the cache.
	Declared(ctx context.Context, cache string) (_ DeclaredCache, keyShape string, _ error)
}

// DeclaredCache is what an invalidator can do with a cache.
type DeclaredCache interface {
	Delete(ctx context.Context, version entryformat.Version, keys ...string) error
	Clear(context.Context) error
	// Count returns for how many of the keys Redis holds a value.
	Count(ctx context.Context, keys []string) (int, error)
}

// Config is l2.Config, which documents the fields, for the packages that l2 imports. Each converts to the other.
type Config struct {
	URL         string
	Client      redis.UniversalClient
	Prefix      string
	Timeout     time.Duration
	LogLength   int
	OutboxSize  int
	OutboxBytes int64
}
