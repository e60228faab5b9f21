package l1

const (
	// maxContenders is how many entries contend together, at most. maxHolders is how many defend their places
	// against them, and keeps Ristretto's buffer far from full, where it drops inserts.
	maxContenders, maxHolders = 128, 8192
	// Of each holderSample admitted entries that a contest looks at, the idlest has to defend its place.
	holderSample = 4
	// resizeFactor is how far the number of counters or ghosts may be from the right one before they are made anew.
	resizeFactor = 4
	// maxAdoptedReads bounds the reads that a new Ristretto is told of for each entry.
	maxAdoptedReads = 4
)

// contest has makeRoom's buffers. entries are the holders, and then the contenders.
type contest struct{ contenders, entries []ticket }

// makeRoom has the entries that have left the window contend with idle ones for their places, and Ristretto
// decide. It reports whether there may be more to do. Only the cache's goroutine calls it.
func (p *policy[K, V]) makeRoom() (more bool) {
	if !p.overflowed.Load() {
		return false
	}
	p.fitCounters()
	for p.shrink() {
	}
	c := &p.contest
	if c.contenders = p.window.takeContenders(c.contenders[:0]); len(c.contenders) == 0 {
		return false // whoever adds one wakes the goroutine again
	}
	room := p.chooseHolders()
	c.entries = append(c.entries, c.contenders...)
	losers := p.admission.judge(c.entries, room)
	for _, t := range c.entries {
		p.conclude(t, losers[t.hash])
	}
	return true
}

// chooseHolders enters idle entries that hold as much room as the contenders need, and returns that room.
func (p *policy[K, V]) chooseHolders() (room int64) {
	c := &p.contest
	var needed int64
	for _, t := range c.contenders {
		needed += int64(t.cost)
	}
	c.entries = c.entries[:0]
	for n := range p.idlest(holderSample) {
		c.entries, room = append(c.entries, ticket{p.table.hash(n.key), admittedSerial, n.cost()}), room+int64(n.cost())
		if room >= needed || len(c.entries) == maxHolders {
			break
		}
	}
	// If the holders are too few for a large contender, it is judged against them all. Should it win, shrink evicts the rest.
	return max(room, needed)
}

// conclude carries out Ristretto's decision, unless the ticket's node has gone meanwhile.
func (p *policy[K, V]) conclude(t ticket, lost bool) {
	at, w := p.table.lock(t.hash), &p.window
	defer at.unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if t.serial != admittedSerial {
		w.leaving -= int64(t.cost)
	}
	switch n := at.node; {
	case n == nil || n.serial.Load() != t.serial:
	case lost && n.admitted():
		p.evictLocked(&at, w.evicted)
	case lost:
		p.evictLocked(&at, w.rejected)
	case !n.admitted():
		p.admitLocked(n)
	}
}

// fitCounters starts Ristretto with counters for as many entries as the full
// cache holds, and again after a Resize, or if their sizes change that number severalfold.
// A cache that has grown keeps its counters until it is full, since it may never be.
func (p *policy[K, V]) fitCounters() {
	limits, capacity, entries := p.limits.Load(), p.capacity.Load(), p.entries.Load()
	shrinking, shrunk, full := capacity > limits.capacity, capacity < p.fittedTo, p.excess() > 0
	if p.admission.counters > 0 && (shrinking || !shrunk && !full) {
		return
	}
	if used := p.used.Load(); shrunk && used > 0 { // it need not be full now
		entries = int64(float64(entries) * float64(capacity) / float64(used))
	}
	want, resized := limits.countersFor(entries), capacity != p.fittedTo
	p.window.adaptFor(entries, want, resized)
	if !resized && near(want, p.admission.counters) {
		return
	}
	p.fittedTo = capacity
	p.admission.start(want, entries)
	for n := range p.table.fromAnywhere() {
		p.admission.recount(p.table.hash(n.key), min(n.frequency.Load(), maxAdoptedReads))
	}
}

func near[N int | int64](a, b N) bool { return a < b*resizeFactor && b < a*resizeFactor }

// close frees what the policy holds. The cache's goroutine must have ended.
func (p *policy[K, V]) close() {
	p.admission.stop()
	p.contest = contest{}
	w := &p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue, w.oversize, w.contenders, w.rejected, w.evicted, w.departed = nil, nil, nil, nil, nil, nil
	p.pressure.reset()
}
