package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// handoverTime is how long before an instance closes its own successor may have started, as in a rolling deploy.
const handoverTime = time.Minute

// replacements returns, for each vanished instance that has been replaced, the name of the one that took its place.
// started has the start of each instance that has not closed, as far as that is known.
//
// A replacement is an instance that started after the other was last heard. It replaces only one, and one on
// its own host if it can. Nothing of this is stored, so an instance counts again if its replacement closes.
func replacements(gone departures, started map[string]time.Time) map[string]string {
	free := slices.SortedFunc(maps.Keys(started), func(a, b string) int { return cmp.Or(started[a].Compare(started[b]), cmp.Compare(a, b)) })
	replacedBy, latestFirst := map[string]string{}, gone.latestFirst()
	for _, placeOf := range []func(string) string{hostOf, func(string) string { return "anywhere" }} {
		for _, name := range latestFirst {
			if !gone[name].vanished() || replacedBy[name] != "" {
				continue
			}
			heard := gone[name].heard
			isNear := func(other string) bool { return placeOf(other) == placeOf(name) }
			newcomers := slices.DeleteFunc(slices.Clone(free), func(other string) bool {
				return other == name || !started[other].After(heard) || !isNear(other)
			})
			if len(newcomers) == 0 {
				continue
			}
			// Each instance that was running beside this one and has closed since accounts for a newcomer of its own.
			until := started[newcomers[len(newcomers)-1]].Add(handoverTime)
			if len(newcomers) > gone.closedBetween(heard, until, isNear) {
				replacedBy[name] = newcomers[0]
				free = slices.DeleteFunc(free, func(other string) bool { return other == newcomers[0] })
			}
		}
	}
	return replacedBy
}

// closedBetween counts the chosen instances that were running at one time, and had closed by another.
func (all departures) closedBetween(from, until time.Time, chosen func(name string) bool) (n int) {
	for name, d := range all {
		if d.fate == closed && !d.started.After(from) && d.heard.After(from) && d.heard.Before(until) && chosen(name) {
			n++
		}
	}
	return n
}

func hostOf(instance string) string {
	host, _, _ := strings.Cut(instance, "/")
	return host
}
