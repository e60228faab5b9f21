package l2

import (
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/internal/wire"
)

// These are the starts of the SHA-1 of "users 42" and of "users".
const goldenKeyTag, goldenAnyKeyTag tags.Hash = 0x54b18c1aef2a78e3, 0x5b7dcd14a4faa2cd

func (f *fixture) derivedHolds(tag tags.Hash, generation uint64) bool {
	f.t.Helper()
	hold, err := f.store.CheckTags(ctx, new(wire.Attempt), []wire.Tagged{{Tags: []tags.Hash{tag}, Sources: []string{"users"}, Generation: generation}})
	f.must(err)
	return hold[0]
}

func (f *fixture) lastRecord() map[string]any {
	return f.redis.XRevRangeN(ctx, logKey, "+", "-", 1).Val()[0].Values
}

func TestASourceAndItsWritesAreWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	f.must(f.Delete(ctx, entryformat.Version{}, "42"))
	if got := f.lastRecord(); got["s"] != nil || f.redis.Exists(ctx, tagsKey).Val() != 0 {
		t.Errorf("a write of a cache that no loader reads is noted: %q", got)
	}
	if f.derivedHolds(goldenKeyTag, 4000000000000009) {
		t.Error("an entry holds though Redis does not note the writes of its source")
	}
	const since = 4000000000000001
	if got := f.store.Applied(new(wire.Attempt), []string{"users"}, wire.NoGeneration); got != since {
		t.Fatalf("the applied generation is %d", got)
	}
	if got := f.redis.HGet(ctx, stateKey, "sources1").Val(); got != " users=4000000000000001" {
		t.Errorf("the state has the sources %q", got)
	}
	f.must(f.Delete(ctx, entryformat.Deleted(7), "42"))
	if got := f.lastRecord(); got["1"] != "k THISINSTANCE users 42" || got["s"] != "4000000000000002" || got["v"] != "60000:"+deletedAt7 {
		t.Errorf("the log has %q", got)
	}
	if tags.OfKey("users", "42") != goldenKeyTag || tags.OfAnyKey("users") != goldenAnyKeyTag {
		t.Errorf("the tags are %x and %x", tags.OfKey("users", "42"), tags.OfAnyKey("users"))
	}
	for _, tag := range []tags.Hash{goldenKeyTag, goldenAnyKeyTag} {
		bucket := f.redis.HGet(ctx, tagsKey, strconv.Itoa(int(tag>>48)%32768)).Val()
		if !strings.HasSuffix(bucket, " "+wire.TagKey(tag)[4:]+"=4000000000000002") || f.derivedHolds(tag, since) || !f.derivedHolds(tag, since+1) {
			t.Errorf("tag %x: its bucket is %q", tag, bucket)
		}
	}
	if other := tags.OfKey("users", "43"); !f.derivedHolds(other, since) || f.derivedHolds(other, since-1) {
		t.Error("an entry of another key must hold from when its cache became a source, and no earlier")
	}
}

func TestAWriteIsNotAppliedBeforeItsWriterHasChangedL1(t *testing.T) {
	f := newFixture(t)
	applied := func() uint64 { return f.store.Applied(new(wire.Attempt), []string{"users"}, wire.NoGeneration) }
	before, write := applied(), f.store.BeginWrite()
	f.must(f.Delete(ctx, entryformat.Version{}, "42"))
	if got := applied(); got != before {
		t.Errorf("during the write the generation is %d, want %d", got, before)
	}
	if f.store.EndWrite(write); applied() != before+1 {
		t.Errorf("after the write the generation is %d, want %d", applied(), before+1)
	}
}

func TestMarksAreWrittenAsGolden(t *testing.T) {
	f := newFixture(t)
	for head, tombstoneTTL := range map[string]time.Duration{"0000000000000000" + noVersion: 0, goldenEpoch + deletedAt7: time.Minute} {
		users := f.store.Cache("users", tombstoneTTL, time.Hour)
		earliest := f.redis.Time(ctx).Val().Add(time.Hour).UnixMilli()
		f.must(users.Delete(ctx, entryformat.Deleted(7), "42"))
		stored, latest := f.redis.Get(ctx, entryKey).Val(), f.redis.Time(ctx).Val().Add(time.Hour).UnixMilli()
		mark := regexp.MustCompile(`^tc1` + head + noLease + `ms1(\d{13})$`).FindStringSubmatch(stored)
		if mark == nil {
			t.Fatalf("Redis has %q", stored)
		}
		if deadline, _ := strconv.ParseInt(mark[1], 10, 64); deadline < earliest || deadline > latest {
			t.Errorf("the mark's deadline is %d, want %d to %d", deadline, earliest, latest)
		}
	}
	redistest.Eventually(t, "the state has the cache's Settle", func() bool { return f.redis.HGet(ctx, stateKey, "settle1:users").Val() == "3600000" })
}
