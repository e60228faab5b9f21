package l2

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tiercache/tiercache/internal/record"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A tag's invalidation is a Delete in wire.TagSpace, so the outbox, the log and the replay carry it as they do any
// write. It removes nothing: Redis notes a new generation for the tag, and a tagged entry holds only if its own
// generation is no older than that of any of its tags. lua/tags.lua keeps that record.

const (
	tagBuckets                = 1 << 15
	tagFloorSize, tagSlotSize = 16, 30
	// tagFloorField is the record's floor, and tagFloorCopy the same in the shared state.
	tagFloorField, tagFloorCopy = "floor", "tags1"
)

var (
	tagFloorScript = newScript("audit", "tags", "tagfloor")

	errOtherEpoch = errors.New("redis is in another epoch")
)

func tagBucket(tag tags.Hash) int { return int(tag>>48) % tagBuckets }

// InvalidateTags disowns the entries that have one of the tags, and tells the listener and the fleet.
// After an error, the tags that Redis has not confirmed are in the outbox.
func (s *Store) InvalidateTags(ctx context.Context, hashes []tags.Hash) error {
	keys := make([]string, len(hashes))
	for i, tag := range hashes {
		keys[i] = wire.TagKey(tag)
	}
	err := s.spaceNamed(wire.TagSpace).Delete(ctx, record.Mark{}, keys...)
	if err != nil {
		for _, key := range keys {
			s.listener.Invalidated(wire.TagSpace, key)
		}
	}
	return err
}

// CheckTags reports of each entry whether it is later than the last invalidation of all its tags, as far as those have
// been made or heard here. Where the log does not tell, it asks Redis. After an error, the entries in doubt do not hold.
func (s *Store) CheckTags(ctx context.Context, budget *wire.Budget, entries []wire.Tagged) (hold []bool, err error) {
	sp, following := s.spaceNamed(wire.TagSpace), s.Following()
	hold = make([]bool, len(entries))
	var doubtful []int
	for i, e := range entries {
		// The outbox comes first: a write leaves it only once it shows in the rest.
		switch {
		case sp.awaitsTag(e.Tags), e.Generation < sp.Floor():
		case following && s.heardTags.vouchesFor(e):
			hold[i] = true
		case tags.IsAll(e.Tags): // Redis's record is by tag, and cannot say that none was invalidated
		default:
			doubtful = append(doubtful, i)
		}
	}
	if len(doubtful) == 0 {
		return hold, nil
	}
	buckets := map[int]string{}
	for _, i := range doubtful {
		for _, tag := range entries[i].Tags {
			buckets[tagBucket(tag)] = ""
		}
	}
	floor, err := s.readTagBuckets(ctx, budget, buckets)
	if err != nil {
		return hold, err
	}
	for _, i := range doubtful {
		last := floor
		for _, tag := range entries[i].Tags {
			last = max(last, lastInvalidation(buckets[tagBucket(tag)], tag))
		}
		hold[i] = entries[i].Generation >= last
	}
	return hold, nil
}

func (sp *Space) awaitsTag(hashes []tags.Hash) bool {
	if sp.store.outbox.size.Load() == 0 {
		return sp.store.recovering()
	}
	if o := &sp.store.outbox; tags.IsAll(hashes) {
		o.mu.Lock()
		defer o.mu.Unlock()
		return len(sp.unsent.keys) > 0 || sp.unsent.clear != 0 || sp.store.recovering()
	}
	return slices.ContainsFunc(hashes, func(tag tags.Hash) bool { return sp.awaitsWrite(wire.TagKey(tag)) })
}

// readTagBuckets fills in the given buckets, and returns the floor of them all.
func (s *Store) readTagBuckets(ctx context.Context, budget *wire.Budget, buckets map[int]string) (floor uint64, err error) {
	chunks := slices.Collect(slices.Chunk(slices.Collect(maps.Keys(buckets)), transport.PipelineLength))
	reads := make([]transport.Command, len(chunks))
	for i, chunk := range chunks {
		args := []any{"hmget", s.controlKeys[4], tagFloorField}
		for _, bucket := range chunk {
			args = append(args, bucket)
		}
		reads[i] = transport.Plain(args...)
	}
	if err := s.t.Send(ctx, budget, transport.Request{Commands: reads}).First(); err != nil {
		return 0, err
	}
	for i, read := range reads {
		fields, err := read.Slice()
		if err != nil && !transport.IsWrongType(err) {
			return 0, err
		}
		var text string
		if len(fields) == 1+len(chunks[i]) {
			text, _ = fields[0].(string)
		}
		if transport.Number(text) == 0 {
			return s.beginTagRecord(ctx, budget)
		}
		floor = max(floor, transport.Number(text))
		for j, bucket := range chunks[i] {
			buckets[bucket], _ = fields[1+j].(string)
		}
	}
	return floor, nil
}

func (s *Store) beginTagRecord(ctx context.Context, budget *wire.Budget) (floor uint64, err error) {
	c := tagFloorScript.On(s.controlKeys, s.auditArgs("")...)
	if err := s.t.Send(ctx, budget, transport.Request{Commands: []transport.Command{c}}).First(); err != nil {
		return 0, err
	}
	text, err := c.Text()
	if floor = transport.Number(text); err == nil && floor == 0 {
		err = errOtherEpoch
	}
	return floor, err
}

// lastInvalidation returns a generation after which a bucket shows that the tag has not been invalidated.
// A damaged bucket shows nothing, until the next invalidation in it replaces it.
func lastInvalidation(bucket string, tag tags.Hash) uint64 {
	if bucket == "" {
		return 0
	}
	if len(bucket)%tagSlotSize != tagFloorSize {
		return math.MaxUint64
	}
	_, rest, found := strings.Cut(bucket, " "+wire.TagKey(tag)[4:]+"=")
	if !found {
		rest = bucket
	}
	generation, err := strconv.ParseUint(rest[:min(len(rest), tagFloorSize)], 10, 53)
	if err != nil {
		return math.MaxUint64
	}
	return generation
}
