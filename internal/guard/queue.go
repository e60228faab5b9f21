package guard

import (
	"container/heap"
	"container/list"
	"time"
)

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
	served  int       // its loads that have started; it halves each tick
	running int       // the slots that it holds
	index   int       // in queue.lines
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
	lines    []*line // those with tickets, as a heap
	length   int
	arrivals uint64
	since    time.Time // when it was last empty
	standing bool      // it has lost a load, and none has found it empty and room to start since
	longest  *line     // as far as the last arrivals have shown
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
		heap.Push(q, l)
	} else {
		heap.Fix(q, l.index)
	}
}

func (q *queue) remove(t *ticket) {
	l := t.line
	l.tickets.Remove(t.place)
	if t.line = nil; l.tickets.Len() == 0 {
		heap.Remove(q, l.index)
	} else {
		heap.Fix(q, l.index)
	}
	if q.length--; q.length == 0 {
		q.longest = nil
	}
}

// stand notes that the queue has lost a load.
func (q *queue) stand() {
	if !q.standing {
		q.standing = true
		heap.Init(q)
	}
}

// serve counts the start of one of a line's loads.
func (q *queue) serve(l *line) {
	if l.served++; l.tickets.Len() > 0 {
		heap.Fix(q, l.index)
	}
}

// pass counts the start of a load that has not had to wait.
func (q *queue) pass(l *line) {
	q.standing = q.standing && q.length > 0
	q.serve(l)
}

// first returns the ticket that is to go next, of the lines that may. It looks only at the top
// of the heap, since no more than reserveShare lines are ever passed over while others may go.
func (q *queue) first(may func(*line) bool) *ticket {
	best := -1
	for i := range min(len(q.lines), 2*reserveShare) {
		if (best < 0 || q.Less(i, best)) && may(q.lines[i]) {
			if best = i; i == 0 {
				break
			}
		}
	}
	if best < 0 {
		return nil
	}
	return q.firstOf(q.lines[best])
}

func (q *queue) firstOf(l *line) *ticket {
	if q.standing {
		return l.newest()
	}
	return l.oldest()
}

func (q *queue) Len() int { return len(q.lines) }

func (q *queue) Less(i, j int) bool {
	a, b := q.lines[i], q.lines[j]
	if a.served != b.served {
		return a.served < b.served
	}
	return (q.firstOf(a).serial < q.firstOf(b).serial) != q.standing
}

func (q *queue) Swap(i, j int) {
	q.lines[i], q.lines[j] = q.lines[j], q.lines[i]
	q.lines[i].index, q.lines[j].index = i, j
}

func (q *queue) Push(x any) {
	l, _ := x.(*line)
	l.index, q.lines = len(q.lines), append(q.lines, l)
}

func (q *queue) Pop() any {
	last := len(q.lines) - 1
	l := q.lines[last]
	q.lines[last], q.lines = nil, q.lines[:last]
	return l
}
