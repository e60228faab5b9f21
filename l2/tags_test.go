package l2

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

const (
	tagsKey = "shop:#{shop}:tags1"
	// goldenTag is the start of the SHA-256 of "abc".
	goldenTag    = 0xba7816bf8f01cfea
	goldenField  = "14968"
	goldenBucket = "0000000000000000" + " 16bf8f01cfea=4000000000000001"
)

func (f *fixture) holds(tag tags.Hash, generation uint64) bool {
	f.t.Helper()
	hold, err := f.store.CheckTags(ctx, new(wire.Attempt), []wire.Tagged{{Tags: []tags.Hash{tag}, Generation: generation}})
	f.must(err)
	return hold[0]
}

func TestTagsAreWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	hashes, err := tags.Hashes([]string{"abc"})
	f.must(err)
	f.must(f.store.InvalidateTags(ctx, hashes))
	if got, want := f.redis.HGetAll(ctx, tagsKey).Val(), (map[string]string{"floor": goldenEpoch, goldenField: goldenBucket}); !maps.Equal(got, want) {
		t.Errorf("the record is %q, want %q", got, want)
	}
	if got := f.redis.HGet(ctx, stateKey, "tags1").Val(); got != goldenEpoch {
		t.Errorf("the state's copy of the floor is %q", got)
	}
	if got := f.redis.HGet(ctx, stateKey, "tagged1").Val(); got != "4000000000000001" {
		t.Errorf("the state's generation of the last tag is %q", got)
	}
	got := f.redis.XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].Values
	if got["1"] != "k "+f.store.Log.Instance+" #tags1 ba7816bf8f01cfea" || got["g"] != "4000000000000001" {
		t.Errorf("the log has %q", got)
	}
}

func TestTagsAreDeclaredAsGolden(t *testing.T) {
	f := newFixture(t)
	f.store.Declare(wire.TagSpace, wire.TagShape())
	f.must(f.store.ShareSwitches(ctx))
	if got := f.redis.HGet(ctx, "shop:#{shop}:caches1", "#tags1").Val(); got != "0 hash" {
		t.Errorf("the catalog has %q", got)
	}
}

func TestAnOverflowOfTagsIsWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.store.Outbox.Writer(wire.TagSpace).Clear(ctx))
	logged := f.redis.XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].Values["1"]
	if stored := f.redis.HGet(ctx, stateKey, "cleared:#tags1").Val(); logged != "c 4000000000000001 #tags1" || stored != "4000000000000001" {
		t.Errorf("the log has %q, and the state %q", logged, stored)
	}
}

func TestATaggedEntryIsWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.Set(ctx, "42", &wire.Value{Body: goldenEntry.Body(), Version: entryformat.Written(7), Generation: 4000000000000001}))
	f.wantStored("tc1" + "4000000000000001" + writtenAt7 + noLease + goldenBody)
}

func TestAGoldenTagIsHeard(t *testing.T) {
	// A token can name the instance's own entry before the reply to its append has come.
	for name, writer := range map[string]func(*fixture) string{
		"another's": func(*fixture) string { return "ANOTHERWRITER" },
		"its own":   func(f *fixture) string { return f.store.Log.Instance },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.wantHeard("missed")
			entry := []string{"1", "k " + writer(f) + " #tags1 ba7816bf8f01cfea", "g", "4000000000000001"}
			f.must(f.redis.XAdd(ctx, &redis.XAddArgs{Stream: logKey, Values: entry}).Err())
			f.wantHeard(`invalidated #tags1 "ba7816bf8f01cfea"`)
			f.must(f.redis.HSet(ctx, tagsKey, "floor", goldenEpoch, goldenField, goldenBucket).Err())
			if f.holds(goldenTag, transport.Number(goldenEpoch)) {
				t.Error("an older entry holds")
			}
		})
	}
}

func TestHeartbeatsKeepTheRecordOfTagsFromLookingIdle(t *testing.T) {
	f := newFixture(t)
	f.must(f.store.InvalidateTags(ctx, []tags.Hash{goldenTag}))
	f.must(f.redis.Do(ctx, "restore", tagsKey, 0, f.redis.Dump(ctx, tagsKey).Val(), "replace", "idletime", 3600).Err())
	f.must(f.store.ShareSwitches(ctx))
	if idle := f.redis.ObjectIdleTime(ctx, tagsKey).Val(); idle >= time.Hour {
		t.Errorf("the record has been idle for %v, so Redis would evict it first", idle)
	}
}

func TestGoldenTagsAreRead(t *testing.T) {
	f, epoch := newFixture(t, "top", "4000000000000009"), transport.Number(goldenEpoch)
	f.must(f.redis.HSet(ctx, tagsKey, "floor", goldenEpoch, goldenField, goldenBucket).Err())
	if f.holds(goldenTag, epoch) || !f.holds(goldenTag, epoch+1) || !f.holds(goldenTag+1, epoch) {
		t.Error("only an older entry with the tag is invalid")
	}
	for _, damaged := range []string{"x", "not a generation"} {
		f.must(f.redis.HSet(ctx, tagsKey, goldenField, damaged).Err())
		if f.holds(goldenTag, epoch+1) {
			t.Errorf("the bucket %q vouches for an entry", damaged)
		}
	}
}

func TestAFullBucketForgetsItsOldestTagAndFailsSafe(t *testing.T) {
	const ways, neighbour, elsewhere = 16, goldenTag - 1, goldenTag >> 1
	f, epoch := newFixture(t), transport.Number(goldenEpoch)
	invalidate := func(tag tags.Hash) { f.must(f.store.InvalidateTags(ctx, []tags.Hash{tag})) }
	for i := range tags.Hash(ways) {
		invalidate(goldenTag + i)
	}
	invalidate(goldenTag + 5) // takes no further room
	if !f.holds(neighbour, epoch) {
		t.Fatal("a bucket with room has raised its floor")
	}
	invalidate(goldenTag + ways)
	got := []bool{f.holds(goldenTag, epoch), f.holds(neighbour, epoch), f.holds(neighbour, epoch+1), f.holds(goldenTag+1, epoch+1), f.holds(elsewhere, epoch)}
	if want := []bool{false, false, true, false, true}; !slices.Equal(got, want) {
		t.Errorf("entries hold: %v, want %v", got, want)
	}
	if size := len(f.redis.HGet(ctx, tagsKey, goldenField).Val()); size != 16+ways*30 {
		t.Errorf("a full bucket has %d bytes", size)
	}
}

func TestTheLogSparesARoundTripForTags(t *testing.T) {
	f := newFixture(t)
	for !f.store.Following() {
		time.Sleep(time.Millisecond)
	}
	f.must(f.store.InvalidateTags(ctx, []tags.Hash{goldenTag}))
	f.must(f.redis.HSet(ctx, tagsKey, "floor", "4000000000000099").Err()) // whoever asks Redis is told no
	epoch := transport.Number(goldenEpoch)
	if got := fmt.Sprint(f.holds(goldenTag>>1, epoch), f.holds(goldenTag, epoch+1), f.holds(goldenTag+1, epoch)); got != "true true false" {
		t.Errorf("entries hold: %s; only the last should have asked", got)
	}
}

func TestOwnTagsRaiseTheGenerationWithoutTheLog(t *testing.T) {
	f := newFixture(t)
	f.must(f.redis.Do(ctx, "acl", "setuser", "default", "-xread").Err())
	for f.store.Status().Refusals == 0 {
		time.Sleep(time.Millisecond)
	}
	f.must(f.store.InvalidateTags(ctx, []tags.Hash{goldenTag}))
	if !f.holds(goldenTag, f.store.Generation("users")) {
		t.Error("a value that is loaded right after the invalidation would not hold")
	}
}
