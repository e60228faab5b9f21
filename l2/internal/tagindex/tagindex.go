// Package tagindex knows when each tag was last invalidated.
//
// To invalidate a tag is to delete a key of the cache wire.TagSpace, so the outbox, the log and a replay carry it like
// any write. It removes no entry. Redis gives the tag a new generation, and a tagged entry holds only if its own
// generation is no lower than that of any of its tags. Most entries can be cleared of doubt by what this instance has
// read in the log (heard.go); for the others it asks Redis (this file).
// An entry that was built from other entries has a tag for each of their keys, which a write of that key invalidates (sources.go).
//
// Its Redis key is "<prefix>:#{<prefix>}:tags1", a hash of buckets that lua/note.lua writes. The shared state has a
// copy of that hash's floor in the field "tags1", and lists the sources in "sources1".
//
// Invariant: whatever is forgotten, evicted or damaged can only make an entry fail the check, never pass it.
//
// Before a loader stores a derived value in Redis, it takes the generation up to which its L1 has received all writes,
// and checks that none of the value's tags has been invalidated here. It stores that generation with the entry, and
// each reader compares it with later writes. So an instance that lags can store an old value, but no instance that
// knows better will use it. An instance's own writes hold that generation back until they have changed L1.
package tagindex

import (
	"context"
	"embed"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/changelog"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A bucket is its floor and then a slot for each tag. The sizes are in bytes.
const bucketCount, floorSize, slotSize = 1 << 15, 16, 30

//go:embed lua
var lua embed.FS

// This part's Lua for the log's scripts.
var (
	AppendLua         = transport.Lua(lua, "note", "sources")
	HeartbeatLua      = transport.Lua(lua, "heartbeat")
	ShortHeartbeatLua = transport.Lua(lua, "short_heartbeat")
)

var (
	floorScript = changelog.Script(transport.Lua(lua, "note", "floor"))

	errOtherEpoch = errors.New("redis is in another epoch")
)

func bucketOf(tag tags.Hash) int { return int(tag>>48) % bucketCount }

// Check reports of each entry whether it is later than the last invalidation of all its tags, as far as those have been made
// or heard here. An entry does not hold if unsent says that Redis has yet to get one of them, or after an error if in doubt.
func (x *Index) Check(ctx context.Context, attempt *wire.Attempt, entries []wire.Tagged, unsent func(wire.Tagged) bool) (hold []bool, err error) {
	x.learnSources(ctx, attempt, entries)
	hold = make([]bool, len(entries))
	following, buckets, doubtful := x.log.Following(), map[int]string{}, map[int][]tags.Hash{}
	for i, e := range entries {
		// unsent comes first, since a write leaves the outbox only once it shows here.
		if unsent(e) || e.Generation < x.floor() || e.Generation < x.sourceFloor(e.Sources) {
			continue
		}
		if following {
			e.Tags = x.inDoubt(e)
		}
		// Redis's index is by tag, and cannot say that none was invalidated.
		if hold[i] = len(e.Tags) == 0; !hold[i] && !tags.HasAny(e.Tags) {
			doubtful[i] = e.Tags
			for _, tag := range e.Tags {
				buckets[bucketOf(tag)] = ""
			}
		}
	}
	if len(doubtful) == 0 {
		return hold, nil
	}
	floor, err := x.readBuckets(ctx, attempt, buckets)
	for i, hashes := range doubtful {
		last := floor
		for _, tag := range hashes {
			last = max(last, lastInvalidation(buckets[bucketOf(tag)], tag))
		}
		hold[i] = err == nil && entries[i].Generation >= last
	}
	return hold, err
}

// readBuckets fills in the given buckets, and returns the generation below which no tagged entry holds.
func (x *Index) readBuckets(ctx context.Context, attempt *wire.Attempt, buckets map[int]string) (floor uint64, err error) {
	ask := func(c transport.Command) error {
		return x.t.Send(ctx, attempt, transport.Request{Commands: []transport.Command{c}}).First()
	}
	numbers, args := slices.Collect(maps.Keys(buckets)), []any{"hmget", x.t.ControlKey("tags1"), "floor"}
	for _, number := range numbers {
		args = append(args, number)
	}
	read := transport.Plain(args...)
	if err := ask(read); err != nil {
		return 0, err
	}
	fields, err := read.Slice()
	if err != nil && !transport.IsWrongType(err) {
		return 0, err
	}
	if len(fields) == 1+len(numbers) {
		if text, _ := fields[0].(string); transport.Number(text) != 0 {
			for i, number := range numbers {
				buckets[number], _ = fields[1+i].(string)
			}
			return transport.Number(text), nil
		}
	}
	// Redis has never had the index, or has evicted it.
	create := x.log.Command(floorScript, changelog.Expected{}, nil)
	if err := ask(create); err != nil {
		return 0, err
	}
	text, err := create.Text()
	if floor = transport.Number(text); err == nil && floor == 0 {
		err = errOtherEpoch
	}
	return floor, err
}

// lastInvalidation returns the tag's generation, or the bucket's floor if the tag is not in it.
// A damaged bucket gives the highest generation, until the next invalidation in it replaces it.
func lastInvalidation(bucket string, tag tags.Hash) uint64 {
	if bucket == "" {
		return 0
	}
	_, rest, found := strings.Cut(bucket, " "+wire.TagKey(tag)[4:]+"=")
	if !found {
		rest = bucket
	}
	generation, err := strconv.ParseUint(rest[:min(len(rest), floorSize)], 10, 53)
	if err != nil || len(bucket)%slotSize != floorSize {
		return math.MaxUint64
	}
	return generation
}
