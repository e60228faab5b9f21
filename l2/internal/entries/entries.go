// Package entries reads and fills the caches' entries in Redis, under leases.
//
// read.go looks entries up and takes their leases, fill.go renews and ends leases, and many.go does both
// for batches of absent keys. invalidate.go makes the commands of a write, which package outbox sends, and
// settle.go says how long their marks last.
// rounds.go has the fleet take turns at loading a key that is written all the time.
// sizes.go guesses how large a reply will be, so that large values travel apart.
//
// Its Redis keys, each after the prefix and a colon:
//
//	@<cache>:<key>                     an entry, a tombstone, a mark or a lease; package entryformat has the layout
//	#lock:<cache>:<key>                the lock of an Update (lock.go)
//	#rounds1:<cache>:<key>             the rounds of a key, and the last one's result (rounds.go)
//	#swept:<cache>, #sweeping:<cache>  how far cleared entries have been removed, and who is at it (sweep.go)
//	#hot:<cache>                       the latest reports of hot keys (hot.go)
//	#shed:<cache>:<n>                  a key whose load a level has shed (shed.go)
//
// Invariants:
//   - A value is stored only under its key's lease, and any write of the key voids that lease.
//   - A round's result is given only for questions that Redis had before the round began, and is never an entry.
//   - An entry whose generation is below the cache's floor is a miss.
//   - A key is not read while Redis has yet to get a write of it.
package entries

import (
	"embed"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

//go:embed lua
var lua embed.FS

// The first letter of an entry script's reply.
const (
	replyBusy     = 'b'
	replyCorrupt  = 'c'
	replyEntry    = 'e'
	replyLease    = 'l'
	replyNothing  = '-'
	replyOutdated = 'o'
	replyStored   = 's'
)

func entryScript(name string) *transport.Script {
	return transport.NewScript(transport.Lua(lua, "layout", "head", name))
}

// verdict splits an entry script's reply into its first letter and the rest.
func verdict(c transport.Command) (letter byte, rest string, err error) {
	text, err := c.Text()
	if err != nil || text == "" {
		return 0, "", err
	}
	return text[0], text[1:], nil
}

// Rules say what may be read.
type Rules struct {
	// Floor returns the function that gives the lowest generation that a cache's entries may have.
	Floor func(cache string) func() uint64
	// Unsent reports whether Redis may have a value for the key that a write has replaced.
	Unsent func(cache, key string) bool
	// Bypass makes reads and fills act as if Redis were down.
	Bypass *atomic.Bool
}

// Caches has a [Cache] for each name.
type Caches struct {
	t         *transport.Transport
	rules     Rules
	asker     string        // this instance's name in the rounds of a key
	roundLife time.Duration // for how long a round holds up the next
	// sharingRefusedAt is when Redis last turned down a script on many keys, or nil.
	sharingRefusedAt atomic.Pointer[time.Time]

	sweeping sync.Mutex // lets one cache at a time be swept
	mu       sync.Mutex // guards byName
	byName   map[string]*Cache
}

// New sends nothing.
func New(t *transport.Transport, rules Rules) *Caches {
	return &Caches{t: t, rules: rules, asker: newNonce(), roundLife: wire.OverruledWait, byName: map[string]*Cache{}}
}

// Named returns a cache's part of Redis, whether or not this instance has such a cache.
func (all *Caches) Named(name string) *Cache {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName[name] == nil {
		all.byName[name] = &Cache{
			Name: name, Floor: all.rules.Floor(name), all: all, t: all.t, keyPrefix: all.t.Config.Prefix + ":@" + name + ":",
		}
		all.byName[name].settleMillis.Store(transport.Millis(wire.DefaultSettle))
	}
	return all.byName[name]
}

// Cache is one cache's part of Redis.
type Cache struct {
	Name string
	// Floor gives the lowest generation that an entry may have.
	Floor func() uint64
	// TombstoneMillis is how long a deleted entry's version is kept. It is 0 in a cache without versions.
	TombstoneMillis atomic.Int64

	all       *Caches
	t         *transport.Transport
	keyPrefix string
	sizes     valueSizes

	settleMillis atomic.Int64
	ownsSettle   bool // this instance has the cache; all.mu guards it
}

// Readable reports whether reads use Redis at present, or at least one of its shards.
func (c *Cache) Readable() bool {
	return slices.ContainsFunc(c.t.Shards(), (*transport.Shard).Up) && !c.all.rules.Bypass.Load()
}

// ShardOf returns the shard that a write of the key changes. For a tag that is the log's, which has the index of tags.
func (c *Cache) ShardOf(key string) *transport.Shard {
	if c.Name == wire.TagSpace {
		return c.t.LogShard()
	}
	return c.t.ShardOf(c.keyPrefix + key)
}

func (c *Cache) keys(key string) []string { return []string{c.keyPrefix + key} }

// sideKey returns the Redis key under which the cache keeps something other than entries.
func (c *Cache) sideKey(kind string) string { return c.t.Config.Prefix + ":#" + kind + ":" + c.Name }
