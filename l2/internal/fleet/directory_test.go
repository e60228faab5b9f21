package fleet

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// watcher is one instance's directory, and a Redis for it whose clock is the bubble's.
type watcher struct {
	*testing.T
	*directory
	redisEpoch uint64
	reported   map[string]time.Time
	started    map[string]time.Time
	stored     map[string]string
}

func watch(t *testing.T, scenario func(*watcher)) {
	synctest.Test(t, func(t *testing.T) {
		w := &watcher{T: t, directory: newDirectory()}
		w.emptyRedis()
		w.run(10*time.Second, "a", "b", "me")
		w.want("a", "b", "me")
		scenario(w)
	})
}

func (w *watcher) emptyRedis() {
	w.redisEpoch, w.reported, w.stored = w.redisEpoch+1, map[string]time.Time{}, map[string]string{}
}

// run lets time pass in which the named instances report, and this one makes heartbeats.
func (w *watcher) run(d time.Duration, running ...string) {
	for range d / (500 * time.Millisecond) {
		time.Sleep(500 * time.Millisecond)
		for _, name := range running {
			w.reported[name] = time.Now()
		}
		w.heartbeat(slices.Sorted(maps.Keys(w.reported)), w.redisEpoch, time.Now())
	}
}

func (w *watcher) want(states ...string) {
	w.Helper()
	r := reading{now: time.Now(), sightings: map[string]sighting{}, departures: maps.Clone(w.stored)}
	for name, at := range w.reported {
		r.sightings[name] = sighting{report: "{}", reported: at, heard: at, started: w.started[name]}
	}
	for _, e := range w.learn(r) {
		if w.stored[e.name] = e.to; e.to == "" {
			delete(w.stored, e.name)
		}
	}
	w.wantIn(w.list(r), states...)
}

func (w *watcher) wantIn(members []wire.Member, states ...string) {
	w.Helper()
	var got []string
	for _, m := range members {
		got = append(got, m.Name+map[bool]string{true: " silent"}[m.Silent]+map[bool]string{true: " unknown"}[m.Unknown]+map[bool]string{true: " replaced"}[m.ReplacedBy != ""])
	}
	if slices.Sort(got); !slices.Equal(got, states) {
		w.Fatalf("listed: %q, want %q", got, states)
	}
}

func TestSilenceBeginsAfterSixSecondsAndEndsWithAReportOrAfterTenMinutes(t *testing.T) {
	watch(t, func(w *watcher) {
		w.run(6*time.Second, "b", "me")
		w.want("a", "b", "me")
		w.run(time.Second, "b", "me")
		w.want("a silent", "b", "me")
		w.run(time.Second, "a", "me")
		w.want("a", "b", "me")
		w.run(9*time.Minute, "a", "me")
		w.want("a", "b silent", "me")
		w.run(time.Minute, "a", "me")
		w.want("a", "me")
	})
}

func TestAnOutageMakesNobodySilent(t *testing.T) {
	for name, outage := range map[string]func(*watcher){
		"Redis keeps its data": func(*watcher) { time.Sleep(time.Minute) },
		"Redis loses its data": func(w *watcher) { time.Sleep(time.Minute); w.emptyRedis() },
		"Redis is flushed":     (*watcher).emptyRedis,
		"Redis is back at once with old data": func(w *watcher) {
			w.interrupted()
			w.reported["a"], w.reported["b"] = time.Now().Add(-time.Minute), time.Now().Add(-time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			watch(t, func(w *watcher) {
				outage(w)
				w.wantIn(w.remembered(), "a unknown", "b unknown", "me unknown")
				w.run(ReturnWait, "me")
				w.want("a unknown", "b unknown", "me")
				w.run(2*time.Second, "a", "me")
				w.want("a", "b silent", "me")
			})
		})
	}
}

func TestDeparturesOutlastARedisThatLosesThem(t *testing.T) {
	watch(t, func(w *watcher) {
		w.run(time.Minute, "me")
		w.want("a silent", "b silent", "me")
		w.stored["b"] = strings.Replace(w.stored["b"], "silent", "dismissed", 1)
		w.want("a silent", "me")
		before := w.stored
		w.wantIn(w.remembered(), "a silent", "me unknown")

		w.emptyRedis()
		w.run(time.Second, "me")
		w.want("a silent", "me")
		w.run(10*time.Second, "me")
		if w.want("a silent", "me"); !maps.Equal(w.stored, before) {
			t.Errorf("Redis had %v, and has been given %v", before, w.stored)
		}
		w.run(time.Second, "b", "me")
		w.want("a silent", "b", "me")
	})
}

func TestAMemberThatRedisForgotCallsForASyncOnce(t *testing.T) {
	watch(t, func(w *watcher) {
		w.emptyRedis()
		if w.run(ReturnWait, "a", "me"); w.needsSync("") {
			t.Fatal("it is given no time to come back")
		}
		if w.run(2*time.Second, "a", "me"); !w.needsSync("") {
			t.Fatal("it is not missed")
		}
		if edits := w.learn(reading{now: time.Now()}); len(edits) != 1 || edits[0].name != "b" || w.needsSync("") {
			t.Errorf("the edits are %v", edits)
		}
	})
}

func TestAnInstanceThatNeverReadTheReportsKnowsWhoWasReplaced(t *testing.T) {
	watch(t, func(w *watcher) {
		w.started = map[string]time.Time{"c": time.Now().Add(time.Second)}
		w.run(10*time.Second, "b", "c", "me")
		w.want("a silent replaced", "b", "c", "me")

		w.directory = newDirectory()
		w.run(time.Second, "b", "c", "me")
		w.learn(reading{now: time.Now(), departures: w.stored})
		w.wantIn(w.remembered(), "a silent replaced", "b unknown", "c unknown", "me unknown")
	})
}
