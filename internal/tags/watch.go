package tags

import (
	"math"
	"slices"
	"sync/atomic"
)

// If a hit looked up each of an entry's twenty tags after every write, it would cost several plain hits. So a set of
// more than two tags has a watch, a counter that an invalidation of any of its tags raises. A hit reads only that.
// A raised watch decides nothing: it sends the next hit to the table. So sets can share a watch, and all can be forgotten.

const (
	watchBits   = 18
	watchCount  = 1 << watchBits
	watchLists  = 1 << 16
	maxWatchers = 1 << 22 // in all lists together, at 4 bytes each
	// crowded is the length at which a list takes no more. An invalidation in it then raises all watches, and takes no longer for that.
	crowded = 1024

	// A set in use has the time of its last check moved up this often, so that what the table forgets is always older.
	recheckEvery = 1 << 14
	// Full lists are emptied this often at most, since the sets in use then have to be added again.
	emptyEvery = 4 * recheckEvery
)

// watches says which watches each tag raises.
type watches struct {
	floor   atomic.Uint64              // every watch counts as raised at this time
	recheck atomic.Uint64              // a hit goes to its set if it last did before this time, which is never before the floor
	raised  *[watchCount]atomic.Uint32 // when each last was; it is set before the first set is added
	edition atomic.Uint32              // grows when the lists are emptied
	full    atomic.Bool

	// Table.mu guards the rest. An element of a list has some bits of a tag, and then the number of a watch.
	lists *[watchLists][]uint32
	count int
}

// watchOf depends on the tags alone, so that a value which is built again and again adds nothing to the lists.
func watchOf(hashes []Hash) uint32 {
	var sum Hash
	for _, tag := range hashes {
		sum += tag
	}
	return uint32(sum>>32) % watchCount
}

func (w *watches) listLocked(tag Hash) (list *[]uint32, bits uint32) {
	return &w.lists[tag%watchLists], uint32(tag/watchLists) << watchBits
}

// quiet reports whether neither a watch nor the given floor has been raised after since. That is 0 for a set which has not been added.
func (w *watches) quiet(watch uint32, floor *atomic.Uint64, since uint64) bool {
	return floor.Load() <= since && (since == 0 || uint64(w.raised[watch%watchCount].Load()) <= since)
}

func (w *watches) raiseAllLocked(now uint64) {
	w.floor.Store(now)
	w.recheck.Store(now)
}

func (w *watches) has(s *Set) bool { return s.edition.Load() == w.edition.Load()+1 }

func (w *watches) addLocked(s *Set) {
	if w.lists == nil {
		w.lists, w.raised = new([watchLists][]uint32), new([watchCount]atomic.Uint32)
	}
	watch := watchOf(s.hashes)
	for _, tag := range s.hashes {
		if list, bits := w.listLocked(tag); len(*list) < crowded && !slices.Contains(*list, bits|watch) {
			*list = append(*list, bits|watch)
			w.count++
		}
	}
	w.full.Store(w.count >= maxWatchers)
	s.edition.Store(w.edition.Load() + 1)
}

// alertLocked raises the watches of the sets that have the tag.
func (w *watches) alertLocked(tag Hash, now uint64) {
	if w.lists == nil {
		return
	}
	list, bits := w.listLocked(tag)
	if len(*list) == crowded || now > math.MaxUint32 {
		w.raiseAllLocked(now)
		return
	}
	for _, watcher := range *list {
		if watch := watcher % watchCount; watcher-watch == bits {
			w.raised[watch].Store(uint32(now))
		}
	}
}

// keepUpLocked runs before each invalidation. The very first raises recheck above 0, so that from then on
// a set which has not been added is never quiet.
func (w *watches) keepUpLocked(now uint64) {
	if now%recheckEvery != 1 {
		return
	}
	if w.recheck.Store(now); now%emptyEvery == 1 && w.full.Load() {
		w.raiseAllLocked(now)
		w.edition.Add(1)
		clear(w.lists[:])
		w.count = 0
		w.full.Store(false)
	}
}
