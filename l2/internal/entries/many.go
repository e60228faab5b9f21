package entries

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// Starting a script costs Redis several times what the work on one key does. So keys that are expected to be absent, as in a
// warm-up, share a script with the others of their shard. It deals only with keys that really are absent
// and on that shard, and each other key then gets its own script.
const (
	keysPerScript = 100
	// maxSharedBody is the largest value that shares a script, which must stay below transport.LargeValue as a whole.
	maxSharedBody = transport.LargeValue / 8
)

var (
	acquireManyScript = transport.NewScript(transport.Lua(lua, "layout", "many", "acquire_many"))
	fillManyScript    = transport.NewScript(transport.Lua(lua, "many", "fill_many"))
)

// ByShard returns the keys' indexes in an order in which those of a shard follow one another, so that
// batches of them need fewer scripts. It returns nil if there is only one shard.
func (c *Cache) ByShard(keys []string) (indexes []int) {
	if len(c.t.Shards()) == 1 {
		return nil
	}
	byShard := map[*transport.Shard][]int{}
	for i, key := range keys {
		shard := c.ShardOf(key)
		byShard[shard] = append(byShard[shard], i)
	}
	return slices.Concat(slices.Collect(maps.Values(byShard))...)
}

// group is the keys of one script.
type group struct {
	shard   *transport.Shard
	leaseID string   // of a fill
	indexes []int    // of its claims or fills
	keys    []string // in Redis
	bytes   int
}

// grouping sorts the keys of one request into groups.
type grouping struct {
	cache  *Cache
	groups []*group
}

// add reports false if the key cannot share a script. left is how many keys the request still has, this one included.
func (all *grouping) add(index int, key, leaseID string, bytes, left int) bool {
	key = all.cache.keyPrefix + key
	shard := all.cache.t.Span(key)
	if shard == nil {
		return false
	}
	var g *group
	for _, open := range all.groups {
		if open.shard == shard && open.leaseID == leaseID {
			g = open
		}
	}
	if g == nil || len(g.indexes) == keysPerScript || g.bytes > transport.LargeValue/2 {
		room := min(left, keysPerScript)
		g = &group{shard: shard, leaseID: leaseID, indexes: make([]int, 0, room), keys: make([]string, 0, room)}
		all.groups = append(all.groups, g)
	}
	g.indexes, g.keys, g.bytes = append(g.indexes, index), append(g.keys, key), g.bytes+len(key)+bytes
	return true
}

// sharingRefused reports whether each key is to have scripts of its own for now. The refusal may have been a passing one.
func (c *Cache) sharingRefused() bool {
	at := c.all.sharingRefusedAt.Load()
	return at != nil && time.Since(*at) < time.Minute
}

// claimAbsent takes the leases of the claims at indexes whose keys do not exist. It leaves the
// other replies as they are, unless Redis does not answer.
func (c *Cache) claimAbsent(ctx context.Context, attempt *wire.Attempt, claims []wire.Claim, indexes []int, offer leaseOffer, replies []wire.Reply) {
	if len(indexes) < 2 || c.sharingRefused() {
		return
	}
	all := grouping{cache: c}
	for n, i := range indexes {
		if claims[i].ExpectAbsent {
			all.add(i, claims[i].Key, "", 0, len(indexes)-n)
		}
	}
	commands := make([]transport.Command, len(all.groups))
	for n, g := range all.groups {
		commands[n] = acquireManyScript.Across(c.t, g.keys, offer.generation, offer.nonce, offer.millis)
	}
	errs := c.t.Send(ctx, attempt, transport.Request{Commands: commands, Reads: true})
	for n, g := range all.groups {
		if errs.At(n) != nil {
			for _, i := range g.indexes {
				replies[i] = unavailable(errs[n])
			}
			continue
		}
		text, err := commands[n].Text()
		if transport.IsRefusal(err) { // a proxy may insist on declared keys, or on keys of one slot
			c.all.sharingRefusedAt.Store(new(time.Now()))
		}
		if idLength := len(text) - len(g.indexes); idLength > 0 {
			for j, i := range g.indexes {
				if text[idLength+j] == replyLease {
					grant := wire.Grant{Key: claims[i].Key, ID: text[:idLength], Generation: offer.generation, WasAbsent: true}
					replies[i] = wire.Reply{Outcome: wire.Lease, Grant: grant}
				}
			}
		}
	}
}

// fillAbsent stores small values under the leases of claimAbsent, and returns the indexes of the fills that are left.
func (c *Cache) fillAbsent(attempt *wire.Attempt, fills []wire.Fill, outcomes []wire.FillOutcome) (left []int) {
	all := grouping{cache: c}
	for i, fill := range fills {
		small := fill.WasAbsent && fill.Value != nil && len(fill.Value.Body) <= maxSharedBody
		if !small || !all.add(i, fill.Key, fill.ID, len(fill.Value.Body), len(fills)-i) {
			left = append(left, i)
		}
	}
	if len(all.groups) == 0 {
		return left
	}
	commands := make([]transport.Command, len(all.groups))
	for n, g := range all.groups {
		args := append(make([]any, 0, 2+2*len(g.indexes)), g.leaseID)
		for _, i := range g.indexes {
			v := fills[i].Value
			args = append(args, entryformat.Join(fills[i].Generation, v.Version, v.Body), transport.Millis(v.Keep))
		}
		commands[n] = fillManyScript.Across(c.t, g.keys, args...)
	}
	errs := c.sendFills(attempt, commands)
	for n, g := range all.groups {
		if errs.At(n) != nil {
			continue
		}
		verdicts, _ := commands[n].Text()
		for j, i := range g.indexes {
			if j < len(verdicts) && verdicts[j] == replyStored {
				outcomes[i] = wire.Stored
			} else {
				left = append(left, i)
			}
		}
	}
	return left
}
