package switches

import (
	"maps"
	"slices"
	"strings"
)

// PendingLifts returns the switches that were lifted here and that Redis has yet to hear of, by name.
func (s *Set) PendingLifts() []Status {
	var lifts []Status
	all := s.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if sw := all[name]; sw.Setting == "" && !sw.Shared {
			kind, cache, _ := strings.Cut(name, ":")
			lifts = append(lifts, Status{Name: kind, Cache: cache})
		}
	}
	return lifts
}
