package fleet

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	// A departure is kept for keepSilent after the instance was last heard. Of the silent and
	// dismissed instances only the latest maxSilent are kept, and of the others the latest maxClosed.
	keepSilent           = 10 * time.Minute
	maxSilent, maxClosed = 200, 100
)

// fate is what has become of an instance. Of two records with the same time, that with the higher fate wins.
type fate int

const (
	running fate = iota // it has been heard since it was silent, or has replaced another
	silent
	dismissed
	closed
)

var fateNames = []string{"running", "silent", "dismissed", "closed"}

// departure records that an instance has stopped reporting. The times are on Redis's clock, and started is zero if it is not known.
type departure struct {
	fate           fate
	heard, started time.Time
}

// vanished reports whether the instance stopped without closing, and has not been heard since.
func (d departure) vanished() bool { return d.fate == silent || d.fate == dismissed }

func (d departure) encode() string {
	return fmt.Sprintf("%s %d %d", fateNames[d.fate], d.heard.UnixMilli(), max(0, d.started.UnixMilli()))
}

func decodeDeparture(text string) (d departure, ok bool) {
	words := strings.Split(text, " ")
	if len(words) != 3 || !slices.Contains(fateNames, words[0]) {
		return d, false
	}
	return departure{fate(slices.Index(fateNames, words[0])), timeOf(words[1]), timeOf(words[2])}, true
}

// departures has the latest record of each instance that has stopped reporting, by name. Redis has one copy and
// each instance another. Copies that are given the same records come out the same, in whatever order they get them.
type departures map[string]departure

// note keeps the later of two records of an instance. Closing is final, since no name is used twice.
func (all departures) note(name string, d departure) {
	if old, ok := all[name]; ok {
		started := later(old.started, d.started)
		if old.fate == closed && d.fate != closed {
			d = old
		} else if (old.fate == closed) == (d.fate == closed) && cmp.Or(old.heard.Compare(d.heard), cmp.Compare(old.fate, d.fate)) > 0 {
			d = old
		}
		d.started = started
	}
	all[name] = d
}

// merge takes in Redis's copy.
func (all departures) merge(stored map[string]string) {
	for name, text := range stored {
		if d, ok := decodeDeparture(text); ok {
			all.note(name, d)
		}
	}
}

// prune removes the records that are too old or too many.
func (all departures) prune(now time.Time) {
	maps.DeleteFunc(all, func(_ string, d departure) bool { return now.Sub(d.heard).Abs() > keepSilent })
	roomForSilent, roomForClosed := maxSilent, maxClosed
	for _, name := range all.latestFirst() {
		room := &roomForClosed
		if all[name].vanished() {
			room = &roomForSilent
		}
		if *room--; *room < 0 {
			delete(all, name)
		}
	}
}

func (all departures) latestFirst() []string {
	return slices.SortedFunc(maps.Keys(all), func(a, b string) int { return cmp.Or(all[b].heard.Compare(all[a].heard), cmp.Compare(a, b)) })
}

// edit changes one record in Redis, unless another instance has changed it first. An empty text is no record.
type edit struct{ name, from, to string }

// editsTo returns what would make Redis's copy the same as this one.
func (all departures) editsTo(stored map[string]string) (edits []edit) {
	for name, d := range all {
		if text := d.encode(); text != stored[name] {
			edits = append(edits, edit{name, stored[name], text})
		}
	}
	for name, text := range stored {
		if _, kept := all[name]; !kept {
			edits = append(edits, edit{name, text, ""})
		}
	}
	return edits
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
