package guard

import (
	"container/heap"
	"container/list"
	"time"
)

// After each load that the queue loses, it serves its newest for so many starts, which add up to a limit. So an
// overload of a few percent keeps it standing, and one impatient caller does not put all who came early last.
const startsPerLoss, mostStandingStarts = 16, 1024

// ticket is a load's place in the queue.
type ticket struct {
	permit           *Permit
	callers          Callers
	serial           uint64
	arrived, expires time.Time

	line  *line // nil once it has left
	place *list.Element
	done  chan struct{} // closed when it may start, or has been refused
	err   error
}

// line is one tenant's part of the queue.
type line struct {
	tickets list.List // of *ticket, oldest first
	named   bool      // its tenant is no cache
	served  int       // its loads that have started; it halves each tick
	running int       // the slots that it holds
	index   int       // in its heap
}

func (l *line) oldest() *ticket { return ticketAt(l.tickets.Front()) }
func (l *line) newest() *ticket { return ticketAt(l.tickets.Back()) }

func ticketAt(place *list.Element) *ticket {
	if place == nil {
		return nil
	}
	t, _ := place.Value.(*ticket)
	return t
}

// queue holds the loads that wait for a slot or a turn. The tenant that has been served least of late goes first.
// Its oldest load goes, unless the queue is standing: then not all will be served, and the newest have the most time left.
type queue struct {
	// The named tenants take turns with the caches as one. A crowd of them would otherwise always come before a cache.
	caches, named lines
	namedServed   int

	length    int
	arrivals  uint64
	since     time.Time // when it was last empty
	standsFor int       // starts
	longest   *line     // as far as the last arrivals have shown
}

func (q *queue) standing() bool { return q.standsFor > 0 }

func (q *queue) heapOf(l *line) *lines {
	if l.named {
		return &q.named
	}
	return &q.caches
}

func (q *queue) push(t *ticket, l *line) {
	if q.length++; q.length == 1 {
		q.since = t.arrived
	}
	q.arrivals++
	t.serial, t.line, t.place = q.arrivals, l, l.tickets.PushBack(t)
	if q.longest == nil || l.tickets.Len() >= q.longest.tickets.Len() {
		q.longest = l
	}
	if l.tickets.Len() == 1 {
		heap.Push(q.heapOf(l), l)
	} else {
		heap.Fix(q.heapOf(l), l.index)
	}
}

func (q *queue) remove(t *ticket) {
	l := t.line
	l.tickets.Remove(t.place)
	if t.line = nil; l.tickets.Len() == 0 {
		heap.Remove(q.heapOf(l), l.index)
	} else {
		heap.Fix(q.heapOf(l), l.index)
	}
	if q.length--; q.length == 0 {
		q.longest = nil
	}
}

// lose notes a load that has been refused, or has waited so long that it ended too late.
func (q *queue) lose() { q.standFor(min(q.standsFor+startsPerLoss, mostStandingStarts)) }

func (q *queue) standFor(starts int) {
	if q.standsFor = starts; q.standing() != q.named.newestFirst {
		q.reorder()
	}
}

// reorder is called when the lines' counts or the order within them have changed.
func (q *queue) reorder() {
	q.caches.newestFirst, q.named.newestFirst = q.standing(), q.standing()
	heap.Init(&q.caches)
	heap.Init(&q.named)
}

// serve counts the start of one of a line's loads. One that finds the queue empty shows that it has cleared.
func (q *queue) serve(l *line) {
	if l.served++; l.tickets.Len() > 0 {
		heap.Fix(q.heapOf(l), l.index)
	}
	if l.named {
		q.namedServed++
	}
	if q.length == 0 {
		q.standFor(0)
	} else {
		q.standFor(max(q.standsFor-1, 0))
	}
}

// first returns the ticket that is to go next, of the lines that may.
func (q *queue) first(may func(*line) bool) *ticket {
	cache, named := q.caches.first(may), q.named.first(may)
	if cache == nil || named != nil && q.namedServed < cache.line.served {
		return named
	}
	return cache
}

// lines is a heap of the lines that have tickets.
type lines struct {
	all         []*line
	newestFirst bool
}

// first looks only at the top of the heap, since no more than reserveShare lines are ever passed over while others may go.
func (h *lines) first(may func(*line) bool) *ticket {
	best := -1
	for i := range min(len(h.all), 2*reserveShare) {
		if (best < 0 || h.Less(i, best)) && may(h.all[i]) {
			if best = i; i == 0 {
				break
			}
		}
	}
	if best < 0 {
		return nil
	}
	return h.firstOf(h.all[best])
}

func (h *lines) firstOf(l *line) *ticket {
	if h.newestFirst {
		return l.newest()
	}
	return l.oldest()
}

func (h *lines) Len() int { return len(h.all) }

func (h *lines) Less(i, j int) bool {
	a, b := h.all[i], h.all[j]
	if a.served != b.served {
		return a.served < b.served
	}
	return (h.firstOf(a).serial < h.firstOf(b).serial) != h.newestFirst
}

func (h *lines) Swap(i, j int) {
	h.all[i], h.all[j] = h.all[j], h.all[i]
	h.all[i].index, h.all[j].index = i, j
}

func (h *lines) Push(x any) {
	l, _ := x.(*line)
	l.index, h.all = len(h.all), append(h.all, l)
}

func (h *lines) Pop() any {
	last := len(h.all) - 1
	l := h.all[last]
	h.all[last], h.all = nil, h.all[:last]
	return l
}
