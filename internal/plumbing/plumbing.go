// Package plumbing gives the packages that build on tiered (warmup, admin, pgfeed
// and writequeue) the parts of a cache or group that programs have no use for.
//
// A type of tiered embeds a link from this package, under an unexported name.
// The link's only method is unexported too, so it adds nothing to that type's
// API, and only this package can call it: see [CacheOf], [GroupOf] and [CodecOf].
//
// To share something more, add it to [Cache] or [Group]. Package tiered provides
// the first in its handle.go, and the second in NewGroup.
package plumbing

import (
	"context"
	"log/slog"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/feedlag"
	"github.com/tiercache/tiercache/internal/journal"
	"github.com/tiercache/tiercache/l2"
	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// Cache is a cache of any key and value type. It takes keys as text.
type Cache interface {
	// NormalKey returns a key's normal spelling, or an error that wraps tiered.ErrInvalidKey if the text is no key of this cache.
	NormalKey(key string) (string, error)
	// Resident reports whether L1 holds a fresh value for the key. It does not count as a read.
	Resident(key string) bool
	// Preload fills both tiers and returns what became of each key, in order. It
	// takes from Redis what Redis has, unless reload is set. It loads the rest one
	// query at a time, each when live traffic leaves room in the database's budget,
	// and waits for that until ctx ends. It counts as no read.
	Preload(ctx context.Context, keys []string, reload bool) []Preloaded
	// BatchSize is how many keys one query loads: 1 without LoadMany.
	BatchSize() int
	// HotKeys returns the keys that this instance has read most of late, hottest
	// first. It visits all of L1, so call it seconds apart.
	HotKeys(limit int) []HotKey
	// FleetHotKeys returns the hot keys that instances have last shared, hottest
	// first. It returns none without Redis, and tiered.ErrUnavailable while that is down.
	FleetHotKeys(ctx context.Context) ([]HotKey, error)
}

// Preloaded is what became of one key in Preload.
type Preloaded struct {
	// From is zero if no tier has answered.
	From Origin
	// Err is tiered.ErrNotFound for a row that does not exist.
	Err error
}

// Origin is where a preloaded key was found.
type Origin uint8

// The origins, in the order in which they are asked.
const (
	FromL1 Origin = iota + 1
	FromRedis
	FromDatabase
)

// HotKey is a much read key.
type HotKey struct {
	Key string `json:"key"`
	// Heat estimates the key's reads, with each one's weight halving every 30 seconds.
	Heat uint64 `json:"heat"`
}

// Group is what a group shares with the packages that build on it.
type Group struct {
	// Logger names the group and the instance in each line.
	Logger *slog.Logger
	// Redis has its defaults filled in, and a Client in place of the URL. It is zero for L1 alone.
	Redis l2.Config
	// Done is closed when the group begins to close.
	Done    <-chan struct{}
	Feeds   Feeds
	Journal Journal
}

// Journal takes the changes that the group does not note by itself, as it does switches and clears.
type Journal interface {
	// Note adds an entry for a change that has returned err, which is nil or tiered.ErrPending.
	Note(ctx context.Context, e journal.Entry, err error)
	// Send gives Redis the entries now, so that other instances show them at once. If it fails, they follow later.
	Send(ctx context.Context)
}

// Feeds is how a change feed tells the fleet how far it has got. Each feed goes by the name of its slot.
type Feeds interface {
	// Attach and Report are those of [feedlag.Board].
	Attach(slot string, routes []string, stats func() feedstats.Snapshot) (detach func())
	Report(slot string) feedlag.Report
	// Share gives a report to every instance. With a spare above 0 it gives way to any that was made within that time of it.
	Share(ctx context.Context, slot string, report feedlag.Report, spare time.Duration) error
}

// CacheLink is embedded in tiered.Cache and tiered.Handle.
type CacheLink struct{ cache Cache }

// LinkCache returns a link for [CacheOf] to follow.
func LinkCache(cache Cache) CacheLink { return CacheLink{cache} }

func (l CacheLink) linkedCache() Cache { return l.cache }

// CacheOf takes a *tiered.Cache or a tiered.Handle.
func CacheOf(cache interface{ linkedCache() Cache }) Cache { return cache.linkedCache() }

// GroupLink is embedded in tiered.Group.
type GroupLink struct{ group Group }

// LinkGroup returns a link for [GroupOf] to follow.
func LinkGroup(group Group) GroupLink { return GroupLink{group} }

func (l GroupLink) linkedGroup() Group { return l.group }

// GroupOf takes a *tiered.Group.
func GroupOf(group interface{ linkedGroup() Group }) Group { return group.linkedGroup() }

// CodecLink is embedded in tiered.Cache.
type CodecLink[V any] struct{ codec entry.Codec[V] }

// LinkCodec returns a link for [CodecOf] to follow.
func LinkCodec[V any](codec entry.Codec[V]) CodecLink[V] { return CodecLink[V]{codec} }

func (l CodecLink[V]) linkedCodec() entry.Codec[V] { return l.codec }

// CodecOf takes a *tiered.Cache, and returns the codec of its values.
func CodecOf[V any](cache interface{ linkedCodec() entry.Codec[V] }) entry.Codec[V] {
	return cache.linkedCodec()
}
