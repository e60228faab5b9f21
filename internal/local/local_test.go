package local_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/entryformat"
	"github.com/tiercache/tiercache/internal/local"
	"github.com/tiercache/tiercache/internal/tags"
	"github.com/tiercache/tiercache/l1"
)

type call = local.Call[string, string, struct{}]

var key = entry.Key[string]{Key: "k", Text: "k"}

// fixture takes the steps of a race one at a time, on one key.
type fixture struct {
	*local.Cache[string, string, struct{}]
	t *testing.T
}

func run(t *testing.T, steps func(f fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c, err := local.New[string, string, struct{}](l1.Config{MaxEntries: 10}, time.Minute, new(tags.Table))
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		steps(fixture{c, t})
	})
}

func (f fixture) entry(row string) *entry.Draft[string] {
	now := f.Now()
	item := entry.Item[string]{Row: row, Found: true, Loaded: now}
	return &entry.Draft[string]{Entry: entry.Entry[string]{Resets: f.Resets(), Value: item, Expires: now + time.Minute, StaleUntil: now + time.Hour}}
}

func (f fixture) fromRedis(row string) *entry.Draft[string] {
	e := f.entry(row)
	e.Value.SetFetched(f.Now())
	return e
}

func (f fixture) versioned(row string, version int64) *entry.Draft[string] {
	e := f.entry(row)
	e.Value.SetVersion(entryformat.Written(version))
	return e
}

func (f fixture) join() (*call, bool, *entry.Entry[string]) {
	return f.Join(key, nil, false, func(*struct{}, *entry.Entry[string]) {})
}

func (f fixture) lead() *call {
	f.t.Helper()
	c, leads, _ := f.join()
	if !leads {
		f.t.Fatal("no new call began")
	}
	return c
}

// want takes "" for nothing, and a row with "stale " before it if only StaleEntry may return it.
func (f fixture) want(want string) {
	f.t.Helper()
	var got string
	if e := f.Get(key.Key); e != nil {
		got = e.Value.Row
	} else if e := f.StaleEntry(key.Key); e != nil {
		got = "stale " + e.Value.Row
	}
	if got != want {
		f.t.Fatalf("L1 has %q, want %q", got, want)
	}
}

// writes leave the key with what they are named after.
var writes = []struct {
	leaves string
	do     func(fixture)
}{
	{"written", func(f fixture) { f.Put(key, f.entry("written"), local.Write{}) }},
	{"", func(f fixture) { f.Drop(key, entry.Version{}) }},
	{"", func(f fixture) { f.Clear() }},
}

func TestReadersShareACallAndThenItsEntry(t *testing.T) {
	run(t, func(f fixture) {
		first := f.lead()
		if second, leads, _ := f.join(); second != first || leads || f.CallOf(key.Key) != first {
			t.Fatal("the second reader did not join the first")
		}
		f.Complete(first, f.entry("loaded"))
		<-first.Done
		if late, _, fresh := f.join(); late != nil || fresh.Value.Row != "loaded" {
			t.Fatal("a reader that had missed L1 just before began another call")
		}
	})
}

func TestCallThatOnlyLooksGivesWayToOneThatLoads(t *testing.T) {
	run(t, func(f fixture) {
		look, _ := f.Look(key)
		if f.CallOf(key.Key) != nil {
			t.Fatal("a lookup would keep a renewal from beginning")
		}
		load := f.lead()
		late, _ := f.Look(key)
		f.Complete(late, f.fromRedis("late"))
		f.want("")
		f.Drop(key, entry.Version{})
		f.Complete(look, f.fromRedis("old"))
		f.Complete(load, f.entry("old"))
		f.want("")

		look, _ = f.Look(key)
		f.Complete(look, f.fromRedis("found"))
		f.want("found")
	})
}

func TestEmptyAnswerRemovesAnEntryThatHasBecomeSuspect(t *testing.T) {
	run(t, func(f fixture) {
		c := f.lead()
		f.KeepStale(c, f.fromRedis("old"))
		f.Suspect(time.Time{})
		if f.CompleteEmpty(c); f.StaleEntry(key.Key) != nil {
			t.Error("the outdated entry can still stand in")
		}
	})
}

func TestWriteWinsOverEveryWayInWhichACallStores(t *testing.T) {
	for _, write := range writes {
		for _, store := range []func(fixture, *call){
			func(f fixture, c *call) { f.Complete(c, f.entry("old")) },
			func(f fixture, c *call) { f.Complete(c, f.fromRedis("old")) },
			func(f fixture, c *call) { f.KeepStale(c, f.fromRedis("old")) },
			func(f fixture, c *call) { f.CompleteEmpty(c) },
			func(f fixture, c *call) { f.CompleteInPlace(c, f.entry("old")) },
		} {
			for _, afterGap := range []bool{false, true} {
				run(t, func(f fixture) {
					c := f.lead()
					if afterGap {
						f.Suspect(time.Time{})
					}
					write.do(f)
					time.Sleep(time.Second)
					store(f, c)
					f.want(write.leaves)
				})
			}
		}
	}
}

func TestOvertakenCallLeavesItsSuccessorAlone(t *testing.T) {
	run(t, func(f fixture) {
		old := f.lead()
		f.Drop(key, entry.Version{})
		next := f.lead()
		f.Complete(old, f.entry("old"))
		if joined, _, _ := f.join(); joined != next {
			t.Fatal("the newer call is gone")
		}
		f.Complete(next, f.entry("new"))
		f.want("new")
	})
}

func TestCallThatSpansAGapKeepsOnlyWhatItLoadedAndOnlyAsStale(t *testing.T) {
	run(t, func(f fixture) {
		c := f.lead()
		f.Suspect(time.Time{})
		f.Complete(c, f.fromRedis("fetched"))
		f.want("")

		c = f.lead()
		f.Suspect(time.Time{})
		f.Complete(c, f.entry("loaded"))
		f.want("stale loaded")

		// No write can reach a call once another has taken its place.
		c = f.lead()
		f.Suspect(time.Time{})
		f.lead()
		f.Drop(key, entry.Version{})
		f.Complete(c, f.entry("overwritten"))
		f.want("")
	})
}

func TestSetThatOverlapsAnotherWriteIsNotKept(t *testing.T) {
	for _, write := range writes {
		run(t, func(f fixture) {
			e, w := f.entry("slow"), f.BeginWrite(key.Key)
			write.do(f)
			f.Put(key, e, w)
			f.EndWrite(key.Key)
			f.want("")

			f.Put(key, f.entry("alone"), f.BeginWrite(key.Key))
			f.EndWrite(key.Key)
			f.want("alone")
		})
	}
}

func TestVersionOutlivesItsEntryForAWhile(t *testing.T) {
	run(t, func(f fixture) {
		f.Put(key, f.versioned("v2", 2), local.Write{})
		f.Drop(key, entry.Version{})
		if f.Put(key, f.versioned("v1", 1), local.Write{}) {
			t.Fatal("an older version was taken")
		}
		f.want("")
		time.Sleep(time.Minute)
		f.Put(key, f.versioned("v1", 1), local.Write{})
		f.want("v1")
	})
}

func TestRewindRemovesWhatCameFromRedisSince(t *testing.T) {
	for ago, want := range map[time.Duration]string{time.Second: "stale fetched", time.Minute: ""} {
		run(t, func(f fixture) {
			f.Complete(f.lead(), f.fromRedis("fetched"))
			time.Sleep(2 * time.Second)
			f.Suspect(time.Now().Add(-ago))
			f.want(want)
		})
	}
}

func TestEntryStoredInPlaceIsSuspectAfterAGapBeforeOrDuringItsCall(t *testing.T) {
	for _, gapFirst := range []bool{true, false} {
		run(t, func(f fixture) {
			f.Complete(f.lead(), f.entry("old"))
			time.Sleep(2 * time.Minute)
			if gapFirst {
				f.Suspect(time.Time{})
			}
			c := f.lead()
			if !gapFirst {
				f.Suspect(time.Time{})
			}
			f.CompleteInPlace(c, f.entry("new"))
			f.want("stale new")
			if !f.IsSuspect(f.StaleEntry(key.Key)) {
				t.Error("the new entry is trusted")
			}
		})
	}
}

func TestNothingIsStoredInPlaceOfNothing(t *testing.T) {
	run(t, func(f fixture) {
		f.CompleteInPlace(f.lead(), f.entry("new"))
		f.want("")
	})
}

func TestStaleEntryFromRedisDoesNotReplaceAFreshOne(t *testing.T) {
	run(t, func(f fixture) {
		f.Complete(f.lead(), f.entry("fresh"))
		time.Sleep(time.Second)
		renewal, _, _ := f.Join(key, nil, true, func(*struct{}, *entry.Entry[string]) {})
		later := f.fromRedis("expired")
		later.Expires = f.Now()
		if f.KeepStale(renewal, later) || f.FreshEntry(key.Key) == nil {
			f.t.Fatal("the fresh entry has gone")
		}
	})
}
