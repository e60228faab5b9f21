package fleet

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
)

// maxHeartbeatGap is the longest time between this instance's heartbeats that does not count as a loss of contact with Redis.
const maxHeartbeatGap = 2500 * time.Millisecond

// sighting is what Redis has of one instance in its reports and on its roster. The times are on Redis's clock.
type sighting struct {
	report                   string
	reported, heard, started time.Time // heard is the later of its last report and its last heartbeat
	left                     bool
}

// reading is what Redis had of the fleet at one time.
type reading struct {
	now        time.Time
	sightings  map[string]sighting
	departures map[string]string
}

// directory is what one instance knows of the others. It outlasts a Redis that loses everything. It does no I/O.
type directory struct {
	mu         sync.Mutex // guards the rest
	departures departures
	revision   string              // of Redis's copy of the departures, when this one was last the same
	sightings  map[string]sighting // as they were last read

	// These are from the last heartbeat. redisTime is on Redis's clock, and heartbeatAt on this instance's.
	roster                 []string
	epoch                  uint64
	redisTime, heartbeatAt time.Time
	// contactSince is when the present run of heartbeats began, and zero during an outage.
	contactSince time.Time
	// expected has the members from before that run, which Redis may have forgotten, and when they were last on the roster.
	expected map[string]time.Time
}

func newDirectory() *directory {
	return &directory{departures: departures{}, expected: map[string]time.Time{}}
}

// heartbeat takes note of a heartbeat that Redis has answered.
func (d *directory) heartbeat(roster []string, epoch uint64, redisTime time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.inContactLocked() || epoch != d.epoch {
		d.contactSince = time.Now()
		maps.DeleteFunc(d.expected, func(_ string, seen time.Time) bool { return redisTime.Sub(seen).Abs() > keepSilent })
		for _, name := range d.membersLocked() {
			d.expected[name] = d.redisTime
		}
	}
	d.roster, d.epoch, d.redisTime, d.heartbeatAt = roster, epoch, redisTime, time.Now()
}

// interrupted takes note that Redis has stopped answering.
func (d *directory) interrupted() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.contactSince = time.Time{}
}

func (d *directory) membersLocked() []string {
	return slices.DeleteFunc(slices.Clone(d.roster), isInvalidator)
}

func (d *directory) inContactLocked() bool {
	return !d.contactSince.IsZero() && time.Since(d.heartbeatAt) <= maxHeartbeatGap
}

// canJudgeLocked reports whether Redis has been answering for long enough that another instance's silence is that instance's own.
func (d *directory) canJudgeLocked() bool {
	return d.inContactLocked() && time.Since(d.contactSince) > wire.SilentAfter
}

func (d *directory) hasCompany() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.roster) > 1
}

// needsSync reports whether Redis's copy of the departures, which has the given revision, may differ from this one.
func (d *directory) needsSync(revision string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return revision != d.revision || d.canJudgeLocked() && len(d.overdueLocked()) > 0
}

// overdueLocked returns the expected members that are not on the roster and have no record to say why. It stops expecting the rest.
func (d *directory) overdueLocked() map[string]time.Time {
	maps.DeleteFunc(d.expected, func(name string, _ time.Time) bool {
		_, listed := slices.BinarySearch(d.roster, name)
		return listed || d.departures[name].fate != running
	})
	return d.expected
}

// synced takes note that this copy of the departures is the same as Redis's.
func (d *directory) synced(revision string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.revision = revision
}

// learn takes in a reading, which may lack the sightings. It returns the edits that Redis's copy of the departures needs.
func (d *directory) learn(r reading) []edit {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.departures.merge(r.departures)
	canJudge := d.canJudgeLocked()
	for name, s := range r.sightings {
		switch known := d.departures[name]; {
		case s.left && known.fate != closed:
			d.departures.note(name, departure{closed, s.heard, s.started})
		case s.left:
		case canJudge && r.now.Sub(s.heard) > wire.SilentAfter:
			d.departures.note(name, departure{silent, s.heard, s.started})
		case known.vanished():
			d.departures.note(name, departure{running, s.heard, s.started}) // which loses unless it is later
		}
	}
	if r.sightings != nil {
		d.sightings = r.sightings
		// A replacement's start is recorded for the instances that have not read its report when Redis goes down.
		started := d.startsLocked(r.sightings)
		for _, name := range replacements(d.departures, started) {
			if _, recorded := d.departures[name]; !recorded {
				d.departures.note(name, departure{running, started[name], started[name]})
			}
		}
	}
	if canJudge {
		for name, seen := range d.overdueLocked() {
			d.departures.note(name, departure{fate: silent, heard: seen})
		}
		clear(d.expected)
	}
	d.departures.prune(r.now)
	return d.departures.editsTo(r.departures)
}

func (d *directory) departureOf(name string) departure {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.departures[name]
}

// list returns the instances as of a reading that the directory has learnt.
func (d *directory) list(r reading) []wire.Member {
	d.mu.Lock()
	defer d.mu.Unlock()
	sightings := maps.Clone(r.sightings)
	if d.canJudgeLocked() {
		// Those that have been silent are listed by their departures, which are bounded.
		maps.DeleteFunc(sightings, func(name string, s sighting) bool {
			_, recorded := d.departures[name]
			return !recorded && r.now.Sub(s.heard) > wire.SilentAfter
		})
	}
	return d.listLocked(r.now, sightings)
}

// remembered returns the instances as of the last heartbeat.
func (d *directory) remembered() []wire.Member {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, sightings := d.redisTime.Add(time.Since(d.heartbeatAt)), map[string]sighting{}
	d.departures.prune(now)
	for name, s := range d.sightings {
		if d.departures[name].vanished() {
			sightings[name] = s
		}
	}
	for _, name := range d.membersLocked() {
		last := d.sightings[name]
		sightings[name] = sighting{report: last.report, started: last.started, heard: d.redisTime}
	}
	return d.listLocked(now, sightings)
}

// startsLocked returns when each instance that has not closed started, as far as that is known.
func (d *directory) startsLocked(sightings map[string]sighting) map[string]time.Time {
	started := map[string]time.Time{}
	for name, s := range sightings {
		started[name] = s.started
	}
	for name, record := range d.departures {
		started[name] = later(started[name], record.started)
	}
	maps.DeleteFunc(started, func(name string, at time.Time) bool { return at.IsZero() || d.departures[name].fate == closed })
	return started
}

// listLocked lists those that were sighted, those that are expected, and those that are silent. It adds to sightings.
func (d *directory) listLocked(now time.Time, sightings map[string]sighting) (members []wire.Member) {
	for name, seen := range d.expected {
		if _, sighted := sightings[name]; !sighted {
			sightings[name] = sighting{heard: seen}
		}
	}
	for name, gone := range d.departures {
		if gone.vanished() {
			sightings[name] = sighting{report: sightings[name].report, heard: gone.heard}
		} else if gone.fate == closed {
			delete(sightings, name)
		}
	}
	maps.DeleteFunc(sightings, func(_ string, s sighting) bool { return s.left })

	replacedBy := replacements(d.departures, d.startsLocked(sightings))
	for name, s := range sightings {
		if fate := d.departures[name].fate; fate != dismissed {
			members = append(members, wire.Member{
				Name: name, Silence: max(0, now.Sub(s.heard)), Report: s.report, ReplacedBy: replacedBy[name],
				Silent: fate == silent, Unknown: fate != silent && now.Sub(s.reported) > wire.SilentAfter,
			})
		}
	}
	return members
}
