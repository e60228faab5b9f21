package tiered_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redistest"
	"github.com/tiercache/tiercache/tiered"
)

// byWords tags a value with its words but the first.
func byWords(c *config) {
	c.Tags = func(_, value string) []string { return strings.Fields(value)[1:] }
}

func invalidate(t *testing.T, c *cache, tags ...string) {
	t.Helper()
	must(t, c.Group().Invalidate(t.Context(), tags...))
}

func TestInvalidateDropsWhatHasTheTagInEveryCache(t *testing.T) {
	db := newDatabase("a", "1 red", "b", "1 x y z red", "c", "1 blue", "d", "1")
	first := alone(t, db.config(byWords))
	second := newCache(t, first.Group(), db.config(byWords, func(c *config) { c.Name, c.Clone = "second", strings.Clone }))
	plain := newCache(t, first.Group(), db.config(func(c *config) { c.Name = "plain" }))
	for _, c := range []*cache{first, second, plain} {
		c.LookupMany(t.Context(), append(db.keys(), "absent"))
	}
	db.put("a", "2 red")
	invalidate(t, first, "red", "unused")

	for _, c := range []*cache{first, second} {
		equal(t, "resident", plumbing.CacheOf(c).Resident("a"), false)
		value, err := c.Get(t.Context(), "a")
		must(t, err)
		equal(t, "a", value, "2 red")
		expect(t, c, "a", "2 red", tiered.TierL1)
		expect(t, c, "b", "1 x y z red", tiered.TierSource)
		expect(t, c, "c", "1 blue", tiered.TierL1)
		expect(t, c, "d", "1", tiered.TierL1)
		equal(t, "not-found's tier", lookup(t, c, "absent").Tier, tiered.TierSource)
		equal(t, "hits", c.Stats().Answers.L1, 3)
		equal(t, "dropped", c.Stats().DroppedByTag, tiered.DropStats{L1: 3})
	}
	equal(t, "not-found's tier without Tags", lookup(t, plain, "absent").Tier, tiered.TierL1)
	expect(t, plain, "a", "1 red", tiered.TierL1)
	equal(t, "stats", first.Group().Stats().Tags, tiered.TagStats{Invalidated: 2})
	must(t, first.Group().Close())
	wantErr(t, first.Group().Invalidate(t.Context(), "red"), tiered.ErrClosed)
}

func TestInvalidateBeatsALoadUnderWay(t *testing.T) {
	for name, padding := range map[string]string{"storable": "", "unstorable": strings.Repeat(" x", tiered.MaxTags)} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := newDatabase("a", "1 red"+padding)
				c := alone(t, db.config(byWords))
				held := db.holdNext()
				early := inBackground(t.Context(), c, "a")
				<-held.reached
				db.put("a", "2 red")
				invalidate(t, c, "red")
				late := inBackground(t.Context(), c, "a")
				synctest.Wait()
				held.release()
				must(t, (<-early).Err)
				equal(t, "a read that joined after Invalidate", (<-late).Value, "2 red")
				expect(t, c, "a", "2 red", tiered.TierL1)
				equal(t, "loads", db.loads.Load(), 2)
			})
		})
	}
}

func TestAnotherTagLeavesALoadShared(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1 red")
		c := alone(t, db.config(byWords))
		held := db.holdNext()
		inBackground(t.Context(), c, "a")
		<-held.reached
		invalidate(t, c, "blue")
		late := inBackground(t.Context(), c, "a")
		synctest.Wait()
		held.release()
		equal(t, "value", (<-late).Value, "1 red")
		expect(t, c, "a", "1 red", tiered.TierL1)
		equal(t, "loads", db.loads.Load(), 1)
	})
}

func TestATagThatNeverRestsStarvesNoReader(t *testing.T) {
	db := newDatabase("a", "1 red")
	var c *cache
	c = alone(t, db.config(byWords, func(cfg *config) {
		cfg.Load = func(ctx context.Context, key string) (string, error) {
			_ = c.Group().Invalidate(ctx, "red")
			return db.load(ctx, key)
		}
	}))
	expect(t, c, "a", "1 red", tiered.TierSource)
	equal(t, "loads", db.loads.Load(), 1)
}

func TestInvalidateLeavesNoStandIn(t *testing.T) {
	for _, stale := range []func(*config){staleForAnHour, revalidate} {
		synctest.Test(t, func(t *testing.T) {
			db := newDatabase("a", "1 red", "b", "1 blue")
			c := alone(t, db.config(byWords, stale))
			c.LookupMany(t.Context(), db.keys())
			time.Sleep(2 * time.Minute)
			db.fail(errDatabase)
			invalidate(t, c, "red")
			wantErr(t, lookup(t, c, "a").Err, errDatabase)
			expectStale(t, c, "b", "1 blue")
		})
	}
}

func TestInvalidateLeavesNoStandInFromRedis(t *testing.T) {
	addr := redistest.Start(t).Addr()
	db := newDatabase("a", "1 red", "b", "1 red", "c", "1 blue")
	cfg := db.config(byWords, staleForAnHour, func(c *config) { c.TTL = time.Nanosecond })
	instance(t, addr, cfg).LookupMany(t.Context(), db.keys())
	c := instance(t, addr, cfg)
	db.fail(errDatabase)

	held := db.holdNext()
	fetched := inBackground(t.Context(), c, "a") // has Redis's stale entry in hand
	<-held.reached
	invalidate(t, c, "red")
	held.release()
	wantErr(t, (<-fetched).Err, errDatabase)
	wantErr(t, lookup(t, c, "b").Err, errDatabase)
	expectStale(t, c, "c", "1 blue")
}

func TestEveryWayOfReadingRespectsTags(t *testing.T) {
	db := newDatabase("a", "1 red")
	c := instance(t, redistest.Start(t).Addr(), db.config(byWords))
	ctx := t.Context()
	for name, read := range map[string]func() string{
		"GetMany": func() string { rows, _ := c.GetMany(ctx, []string{"a"}); return rows["a"] },
		"NoStore": func() string { value, _ := c.Get(tiered.NoStore(ctx), "a"); return value },
		"GetOrLoad": func() string {
			value, _ := c.GetOrLoad(ctx, "a", func(ctx context.Context) (string, error) { return db.load(ctx, "a") })
			return value
		},
		"GetIfPresent": func() string {
			_, ok, err := c.GetIfPresent(ctx, "a")
			must(t, err)
			equal(t, "present", ok, false)
			return lookup(t, c, "a").Value
		},
		"Preload": func() string {
			equal(t, "preloaded", plumbing.CacheOf(c).Preload(ctx, []string{"a"}, false)[0], plumbing.Preloaded{From: plumbing.FromDatabase})
			return lookup(t, c, "a").Value
		},
		"Inspect": func() string {
			status, err := c.Handle().Inspect(ctx, "a")
			must(t, err)
			equal(t, "status", status, tiered.KeyStatus{})
			value := lookup(t, c, "a").Value
			if status, _ = c.Handle().Inspect(ctx, "a"); status.L1 == nil || status.L2 == nil {
				t.Errorf("after a load: %+v", status)
			}
			return value
		},
	} {
		must(t, c.Set(ctx, "a", "old red"))
		expect(t, c, "a", "old red", tiered.TierL1)
		db.put("a", name+" red")
		invalidate(t, c, "red")
		equal(t, name, read(), name+" red")
	}
}

func TestTheAuditDoesNotBlameAnInvalidatedEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := newDatabase("a", "1 red")
		c := alone(t, db.config(byWords, func(c *config) { c.Audit = 1 }))
		lookup(t, c, "a")
		db.put("a", "2 red")
		expect(t, c, "a", "1 red", tiered.TierL1)
		time.Sleep(time.Second)
		invalidate(t, c, "red")
		time.Sleep(10 * time.Second)
		equal(t, "audit", *c.Stats().Audit, tiered.AuditStats{Skipped: 1})
	})
}

func TestInvalidateBeatsAnUpdateUnderWay(t *testing.T) {
	addr := redistest.Start(t).Addr()
	db := newDatabase("a", "2 red")
	a, b := instance(t, addr, db.config(byWords)), instance(t, addr, db.config(byWords))
	_, err := a.Update(t.Context(), "a", func(ctx context.Context) (string, error) {
		hear(t, a.Group(), func() error { return b.Group().Invalidate(ctx, "red") })
		return "1 red", nil
	})
	must(t, err)
	expect(t, b, "a", "2 red", tiered.TierSource)
	expect(t, a, "a", "2 red", tiered.TierL2)

	invalidate(t, a, "red")
	hear(t, b.Group(), func() error { return a.Set(t.Context(), "a", "3 red") })
	expect(t, a, "a", "3 red", tiered.TierL1)
	eventually(t, "the value set after Invalidate", func() bool { return lookup(t, b, "a").Value == "3 red" })
	equal(t, "loads", db.loads.Load(), 1)
}

func TestAnInvalidatedEntryKeepsItsVersion(t *testing.T) {
	db := newDatabase()
	c := alone(t, db.config(byWords, func(c *config) { c.Version = func(v string) int64 { return int64(v[0]) } }))
	must(t, c.Set(t.Context(), "a", "5 red"))
	invalidate(t, c, "red")
	wantErr(t, c.Set(t.Context(), "a", "4 red"), tiered.ErrOutdated)
	must(t, c.Set(t.Context(), "a", "5 red"))
	expect(t, c, "a", "5 red", tiered.TierL1)
}

func TestTagsMayLieOverAReusedBuffer(t *testing.T) {
	db := newDatabase("a", "red", "b", "tan")
	buffer := make([]byte, 3)
	over := func(tag string) string { return unsafe.String(&buffer[0], copy(buffer, tag)) }
	c := alone(t, db.config(func(c *config) { c.Tags = func(_, value string) []string { return []string{over(value)} } }))
	lookup(t, c, "a")
	lookup(t, c, "b")
	invalidate(t, c, over("red"))
	over("tan")
	expect(t, c, "b", "tan", tiered.TierL1)
	expect(t, c, "a", "red", tiered.TierSource)
}

func TestInvalidTagsAreRefused(t *testing.T) {
	longest, most := strings.Repeat("x", tiered.MaxTagBytes), ""
	for i := range tiered.MaxTags - 1 {
		most += fmt.Sprint(" t", i)
	}
	db := newDatabase("most", "1 "+longest+most, "long", "1 x"+longest, "many", "1 a b"+most)
	c := alone(t, db.config(byWords))
	for _, key := range []string{"long", "many"} {
		value, _ := db.load(t.Context(), key)
		expect(t, c, key, value, tiered.TierSource)
		expect(t, c, key, value, tiered.TierSource)
		wantErr(t, c.Set(t.Context(), key, value), tiered.ErrInvalidValue, tiered.ErrInvalidTag)
	}
	if warnings := c.Stats().Warnings; len(warnings) != 1 || warnings[0].Kind != "invalid-tags" || warnings[0].Count != 6 {
		t.Errorf("warnings: %+v", warnings)
	}

	lookup(t, c, "most")
	for _, bad := range []string{"", longest + "x"} {
		equal(t, "resident", plumbing.CacheOf(c).Resident("most"), true)
		wantErr(t, c.Group().Invalidate(t.Context(), bad, longest), tiered.ErrInvalidTag)
		equal(t, "tier after a call with one bad tag", lookup(t, c, "most").Tier, tiered.TierSource)
	}
}

// caseless is a codec that loses the case of letters.
type caseless struct{}

func (caseless) Marshal(v string) ([]byte, error)   { return []byte(strings.ToLower(v)), nil }
func (caseless) Unmarshal(b []byte) (string, error) { return string(b), nil }

func TestATaggedHitAllocatesNothing(t *testing.T) {
	c := alone(t, newDatabase("a", "1 red green blue").config(byWords))
	lookup(t, c, "a")
	invalidate(t, c, "other")
	ctx := t.Context()
	equal(t, "allocations", testing.AllocsPerRun(100, func() { _, _ = c.Get(ctx, "a") }), 0)
}

func TestValueWhoseTagsTheCodecChangesIsNotShared(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "1 UPPER")
	cfg := db.config(byWords, func(c *config) { c.Codec = caseless{} })
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	for _, c := range []*cache{a, b} {
		expect(t, c, "k", "1 UPPER", tiered.TierSource)
		expect(t, c, "k", "1 UPPER", tiered.TierL1)
	}
	warning(t, a.Stats().Warnings, "altered-value", "tags differ")
	hear(t, b.Group(), func() error { return a.Group().Invalidate(t.Context(), "UPPER") })
	expect(t, b, "k", "1 UPPER", tiered.TierSource)
}

// countedJSON is the default codec, and counts what it decodes.
type countedJSON struct {
	tiered.JSON[string]
	decoded *atomic.Int64
}

func (c countedJSON) Unwrap() tiered.Codec[string] { return c.JSON }

func (c countedJSON) Unmarshal(data []byte) (string, error) {
	c.decoded.Add(1)
	return c.JSON.Unmarshal(data)
}

func TestOneDecodingChecksAValueAndItsTags(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase("k", "1 red")
	var decoded atomic.Int64
	c := instance(t, addr, db.config(byWords, func(c *config) { c.Codec = countedJSON{decoded: &decoded} }))
	expect(t, c, "k", "1 red", tiered.TierSource)
	equal(t, "decodings", decoded.Load(), 1)
}

func TestAnyInvalidateEndsNotFoundInEveryTier(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase()
	cfg := db.config(byWords, func(c *config) { c.NotFoundTTL = time.Minute })
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	absent := func(c *cache, key string, tier tiered.Tier) {
		t.Helper()
		r := lookup(t, c, key)
		wantErr(t, r.Err, tiered.ErrNotFound)
		equal(t, "tier", r.Tier, tier)
	}
	for _, key := range []string{"here", "there", "later"} {
		absent(a, key, tiered.TierSource)
		absent(a, key, tiered.TierL1)
		absent(b, key, tiered.TierL2)
		db.put(key, "1 new")
	}
	hear(t, b.Group(), func() error { return a.Group().Invalidate(t.Context(), "new") })
	expect(t, a, "here", "1 new", tiered.TierSource)
	expect(t, b, "there", "1 new", tiered.TierSource)
	late := instance(t, addr, cfg)
	expect(t, late, "later", "1 new", tiered.TierSource)

	absent(a, "never", tiered.TierSource)
	absent(b, "never", tiered.TierL2)
	absent(late, "never", tiered.TierL2)
}

func TestNotFoundThatWasLoadedAcrossAnInvalidateIsNotKept(t *testing.T) {
	addr, db := redistest.Start(t).Addr(), newDatabase()
	cfg := db.config(byWords, func(c *config) { c.NotFoundTTL = time.Minute })
	a, b := instance(t, addr, cfg), instance(t, addr, cfg)
	held := db.holdNext()
	read := inBackground(t.Context(), a, "k")
	<-held.reached
	db.put("k", "1 new")
	hear(t, a.Group(), func() error { return b.Group().Invalidate(t.Context(), "new") })
	held.release()
	wantErr(t, (<-read).Err, tiered.ErrNotFound)
	expect(t, b, "k", "1 new", tiered.TierSource)
	expect(t, a, "k", "1 new", tiered.TierL2)
}
