// Package feedlag knows how far a group's change feeds have got, and so for how long writes to each cache may have gone unheard.
//
// The instance that reads a feed makes a [Report] about once a second, and Redis passes that on to every instance,
// whether or not it runs the feed. Each keeps the latest on its [Board]. When the reports stop, the last one
// grows old, so lag needs nobody to announce it.
//
// An instance accepts a report only after reading the log as far as it went when the report was fetched, and keeps its
// last one if it cannot parse the new one. Nothing deletes a report from Redis. Instances that do not run the feed
// ignore a report after a day, forget it if an operator deletes it, and restore it if Redis has lost it with its epoch.
package feedlag

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiercache/tiercache/pgfeed/feedstats"
)

// ForgetAfter is for how long a feed that no instance runs any more gives its caches lag.
const ForgetAfter = 24 * time.Hour

// Board has the latest report of each feed, by the name of its slot. The zero Board has none.
type Board struct {
	view atomic.Pointer[view] // nil without feeds

	mu      sync.Mutex // guards the rest
	reports map[string]Report
	running map[string]*runningFeed
}

// runningFeed is one that this instance runs, as the reader or standing by.
type runningFeed struct {
	routes []string
	stats  func() feedstats.Snapshot
}

// view is the reports in the form that reads need.
type view struct {
	quietUntil time.Time // no cache has lag before then
	byCache    map[string][]viewed
}

type viewed struct {
	Heard
	forgetAt time.Time
}

// Attach adds a feed that this instance runs. Those of its routes that no report has yet have lag from now on.
// Its report outlasts detach, since its changes then still wait for a reader.
func (b *Board) Attach(slot string, routes []string, stats func() feedstats.Snapshot) (detach func()) {
	feed := &runningFeed{routes, stats}
	b.change(func() {
		b.running[slot] = feed
		report, known := b.reports[slot]
		if !known {
			report.Made = time.Now()
		}
		b.putLocked(slot, report)
		// Without Redis there is no other way to retire a feed that this one replaces.
		maps.DeleteFunc(b.reports, func(other string, old Report) bool {
			uncovered := func(route string) bool { return !slices.Contains(routes, route) }
			return b.running[other] == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(old.Caches)), uncovered)
		})
	})
	return func() {
		b.change(func() {
			if b.running[slot] == feed {
				delete(b.running, slot)
			}
		})
	}
}

// Put takes a report that this instance has made.
func (b *Board) Put(slot string, report Report) { b.change(func() { b.putLocked(slot, report) }) }

// Adopt takes the reports that Redis has. A feed that is not among them has been retired, unless this instance runs it.
func (b *Board) Adopt(shared map[string]Report) {
	b.change(func() {
		maps.DeleteFunc(b.reports, func(slot string, _ Report) bool {
			_, kept := shared[slot]
			return !kept && b.running[slot] == nil
		})
		for slot, report := range shared {
			// A report that is only repeated by an instance that stands by must not replace a reader's later one,
			// and neither must the echo of this instance's own. The stand-in from Attach gives way to both.
			if known := b.reports[slot]; known.Reader == "" || report.Made.After(known.Made) {
				b.putLocked(slot, report)
			}
		}
	})
}

// putLocked keeps what is known of the routes that this instance has rules for and the report lacks. The reader may be of another release.
func (b *Board) putLocked(slot string, report Report) {
	caches := map[string]Heard{}
	if feed := b.running[slot]; feed != nil {
		for _, route := range feed.routes {
			heard, known := b.reports[slot].Caches[route]
			if !known {
				heard.At = time.Now()
			}
			caches[route] = Heard{At: heard.At}
		}
	}
	maps.Copy(caches, report.Caches)
	report.Caches = caches
	b.reports[slot] = report
}

func (b *Board) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reports == nil {
		b.reports, b.running = map[string]Report{}, map[string]*runningFeed{}
	}
	edit()
	var v *view
	for slot, report := range b.reports {
		forgetAt := b.forgetAtLocked(slot)
		if passed(forgetAt) {
			continue // Redis keeps the report for good, and it would keep every read off the quick path
		}
		for route, heard := range report.Caches {
			if v == nil {
				v = &view{quietUntil: heard.At.Add(heard.Grace), byCache: map[string][]viewed{}}
			} else if until := heard.At.Add(heard.Grace); until.Before(v.quietUntil) {
				v.quietUntil = until
			}
			v.byCache[cacheOf(route)] = append(v.byCache[cacheOf(route)], viewed{heard, forgetAt})
		}
	}
	b.view.Store(v)
}

// forgetAtLocked returns the zero time for a feed that this instance runs.
func (b *Board) forgetAtLocked(slot string) time.Time {
	if b.running[slot] != nil {
		return time.Time{}
	}
	return b.reports[slot].Made.Add(ForgetAfter)
}

func passed(t time.Time) bool { return !t.IsZero() && time.Until(t) <= 0 }

// Quiet reports, quickly, whether no cache has lag.
func (b *Board) Quiet() bool {
	v := b.view.Load()
	return v == nil || time.Until(v.quietUntil) > 0
}

// Lag is for how long the feeds may have missed writes to the cache.
func (b *Board) Lag(cache string) (lag time.Duration) {
	if v := b.view.Load(); v != nil {
		for _, feed := range v.byCache[cache] {
			if !passed(feed.forgetAt) {
				lag = max(lag, feed.lag())
			}
		}
	}
	return lag
}

// Report returns the latest report of a feed. Its map must not be changed.
func (b *Board) Report(slot string) Report {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.reports[slot]
}

// Feed describes one feed at present.
type Feed struct {
	Slot string
	// Reader and Fault are empty once the report is too old to vouch for them.
	Reader, Fault string
	Lags          map[string]time.Duration // by cache
	// Stats is nil unless this instance runs the feed.
	Stats func() feedstats.Snapshot
}

// silentAfter is how old a report gets before its maker is taken to be gone. A feed reports at least every 5 s.
const silentAfter = 15 * time.Second

// Feeds lists the feeds in the order of their slots' names.
func (b *Board) Feeds() (feeds []Feed) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, slot := range slices.Sorted(maps.Keys(b.reports)) {
		if passed(b.forgetAtLocked(slot)) {
			continue
		}
		report := b.reports[slot]
		feed := Feed{Slot: slot, Lags: report.Lags()}
		if time.Since(report.Made) < silentAfter {
			feed.Reader, feed.Fault = report.Reader, report.Fault
		}
		if running := b.running[slot]; running != nil {
			feed.Stats = running.stats
		}
		feeds = append(feeds, feed)
	}
	return feeds
}
