package switches

import (
	"maps"
	"slices"
)

// PendingLifts returns the switches that were lifted here and that Redis has yet to hear of, by name.
func (s *Set) PendingLifts() []Status {
	var lifts []Status
	all := s.All()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if sw := all[name]; sw.Setting == "" && !sw.Shared {
			kind, cache := Split(name)
			lifts = append(lifts, Status{Name: kind, Cache: cache})
		}
	}
	return lifts
}
