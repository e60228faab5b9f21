package warmup_test

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/warmup"
)

func TestAReportNamesItsSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone)
		text, file := warmup.Text([]byte("1")), warmup.File(filepath.Join("testdata", "clean.txt"))
		for _, test := range []struct {
			configured, asked warmup.Source
			want              string
		}{
			{want: "hot keys"},
			{asked: file, want: "clean.txt"},
			{asked: text, want: "a list of keys"},
			{asked: streamed(c, 1, nil), want: "an iterator"},
			{asked: text.Named(" sale 1.txt\n"), want: "sale 1.txt"},
			{asked: text.Named("a\nb\x1b\u202e\xff"), want: "a\ufffdb\ufffd\ufffd\ufffd"},
			{asked: text.Named(strings.Repeat("é", 101)), want: strings.Repeat("é", 100)},
			{configured: text, want: "the configured source"},
			{configured: file, want: "the configured source (clean.txt)"},
			{configured: text, asked: warmup.Hot(), want: "hot keys"},
		} {
			r := newRunner(t, c, warmup.Config{Source: test.configured})
			synctest.Wait()
			p, _ := r.Run(t.Context(), warmup.Request{Source: test.asked}) // a run that fails has a name too
			equal(t, "the name", p.SourceName, test.want)
		}
	})
}

func TestTheLastManualReportOutlastsScheduledRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: taking(time.Second)}).cache(t, alone)
		r := newRunner(t, c, warmup.Config{Source: first(c, 3), Every: time.Minute})
		must(t, r.Wait(t.Context()))
		equal(t, "the manual report before any", r.Status().Manual, nil)

		must(t, r.Start(warmup.Request{Source: warmup.Text([]byte("7\nseven"))}))
		equal(t, "its state at first", r.Status().Manual.State, warmup.Running)
		time.Sleep(5 * time.Minute)
		r.Status().Manual.Problems[0].Key = "changed by a caller"
		status := r.Status()
		equal(t, "the last trigger", status.Progress.Trigger, "schedule")
		wantCounts(t, *status.Manual, counts{State: warmup.Done, Total: 2, Loaded: 1, Invalid: 1, Resident: 1})
		equal(t, "the bad line", status.Manual.Problems[0].Key, "seven")
	})
}

func TestARepeatIsCountedAsOneWhateverBecameOfTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys strings.Builder
		for key := -2500; key < 2500; key++ {
			fmt.Fprintln(&keys, -key)
		}
		p := warm(t, new(database).cache(t, alone), warmup.Text([]byte(keys.String()+keys.String())))
		wantCounts(t, p, counts{State: warmup.Done, Total: 10_000, Loaded: 2501, Absent: 2499, Repeated: 5000, Resident: 2501})
	})
}

func TestAnotherSpellingOfAKeyIsARepeat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(database).cache(t, alone, func(c *config) { c.Normalize = func(key int) int { return key % 100 } })
		p := warm(t, c, warmup.Text([]byte("7\n107\n8\n")))
		wantCounts(t, p, counts{State: warmup.Done, Total: 3, Loaded: 2, Repeated: 1, Resident: 2})
	})
}

func TestARunThatStopsEarlyTellsRepeatsFromKeysLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := (&database{during: taking(time.Second)}).cache(t, alone)
		var keys strings.Builder
		for line := range 10_000 {
			fmt.Fprintln(&keys, line/2)
		}
		r := newRunner(t, c, warmup.Config{})
		must(t, r.Start(warmup.Request{Source: warmup.Text([]byte(keys.String()))}))
		time.Sleep(1500 * time.Millisecond)
		before := *r.Status().Progress
		r.Cancel()
		p := *r.Status().Progress
		if before.Repeated == 0 || before.Skipped != 0 || p.Repeated < before.Repeated || p.Done < before.Done {
			t.Errorf("from %+v\nto %+v", before, p)
		}
		wantCounts(t, p, counts{State: warmup.Cancelled, Total: 10_000, Loaded: 10, Repeated: p.Repeated, Skipped: 9990 - p.Repeated, Resident: 10})
		time.Sleep(time.Minute) // for the queries already sent
	})
}

func TestARunFollowsAResizeOfL1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(database)
		c := db.cache(t, alone, holding(100))
		db.during = func(_ context.Context, query int64, _ []int) error {
			if query == 1 {
				return c.Resize(1000)
			}
			return nil
		}
		wantCounts(t, warm(t, c, first(c, 2000)), counts{State: warmup.Full, Total: 2000, Loaded: 1000, Skipped: 1000, Resident: 1000})
	})
}
