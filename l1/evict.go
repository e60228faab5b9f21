package l1

const (
	// resizeFactor is how far the number of counters or ghosts may be from the right one before they are made anew.
	resizeFactor = 4
	// maxAdoptedReads bounds the reads that a new Ristretto is told of for each entry.
	maxAdoptedReads = 4
)

// makeRoom offers Ristretto a batch of the window's oldest entries, and evicts as
// it says. It reports whether there may be more to do. Only the cache's goroutine calls it.
//
// Ristretto's list of entries stays equal to the admitted nodes because only this function
// admits nodes, and it reports a key's removal before it offers that key's next node.
func (p *policy[K, V]) makeRoom() (more bool) {
	if !p.overflowed.Load() {
		return false
	}
	p.fitCounters()
	for p.excess() > 0 && p.growWindow() {
	}
	admittedCost := p.admittedCost.Load()
	forgotten, tickets, excess := p.takeBatch()
	for _, hash := range forgotten {
		p.admission.forget(hash)
	}
	if len(tickets) == 0 {
		return false // whoever has added to the excess meanwhile wakes the goroutine again
	}
	offers := tickets[:0]
	for _, t := range tickets {
		if p.admit(t) {
			offers = append(offers, t)
			admittedCost += int64(t.cost)
		}
	}
	p.admission.limit(min(admittedCost-excess, p.capacity))
	for _, t := range offers {
		p.admission.offer(t.hash, t.cost)
	}
	p.applyDecisions(p.admission.decisions())
	return true
}

// takeBatch takes the tickets that the window holds beyond its target size, and the hashes of
// removed nodes that Ristretto must forget. excess is the cost to evict with this batch.
func (p *policy[K, V]) takeBatch() (forgotten []uint64, tickets []ticket, excess int64) {
	w := &p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	var wanted, taken int64
	if excess = min(p.excess(), p.maxExcess()); excess > 0 {
		wanted = p.windowExcessLocked()
	} else {
		w.largest.Store(0)
	}
	tickets = p.offers[:0]
	for len(tickets) < maxOffers && (taken < wanted || p.mostlyDeadLocked()) {
		t, ok := w.popLocked()
		if !ok {
			break
		}
		tickets, taken = append(tickets, t), taken+int64(t.cost)
	}
	if len(tickets) == maxOffers && taken < wanted {
		// The rest of the excess goes with later batches, or admitted entries would pay for it and the window swell.
		excess = int64(float64(excess) * float64(taken) / float64(wanted))
	}
	forgotten, w.forgotten, p.offers = w.forgotten, nil, tickets
	return forgotten, tickets, excess
}

// admit moves a ticket's node out of the window. It reports false if the node has gone.
func (p *policy[K, V]) admit(t ticket) bool {
	at := p.table.lock(t.hash)
	defer at.unlock()
	if at.node == nil || at.node.serial != t.serial {
		return false
	}
	at.node.serial = admittedSerial
	p.admittedCost.Add(int64(t.cost))
	return true
}

func (p *policy[K, V]) applyDecisions(rejected, evicted []uint64) {
	for _, hash := range rejected {
		p.evict(hash, admittedSerial)
	}
	for _, hash := range evicted {
		p.evict(hash, admittedSerial)
	}
	p.window.mu.Lock()
	defer p.window.mu.Unlock()
	for _, hash := range rejected {
		p.window.rejected.add(hash)
	}
	for _, hash := range evicted {
		p.window.evicted.add(hash)
	}
}

// fitCounters starts Ristretto with counters for as many entries as the full
// cache holds, and again if their sizes change that number severalfold.
func (p *policy[K, V]) fitCounters() {
	entries := p.entries.Load()
	want, have := p.countersFor(entries), p.admission.counters
	if have > 0 && p.excess() <= 0 {
		return
	}
	p.window.adaptFor(entries)
	if near(want, have) {
		return
	}
	p.admission.start(want, entries)
	for shard := range shardCount {
		p.adopt(shard)
	}
	p.admission.wait()
}

func near[N int | int64](a, b N) bool { return a < b*resizeFactor && b < a*resizeFactor }

// adopt tells a new Ristretto of a shard's admitted nodes.
func (p *policy[K, V]) adopt(shard int) {
	var admitted []*node[K, V]
	mu := &p.table.shards[shard].mu
	mu.Lock()
	for n := range p.table.nodes(shard) {
		if n.admitted() {
			admitted = append(admitted, n)
		}
	}
	mu.Unlock()
	for _, n := range admitted {
		p.admission.offer(p.table.hash(n.key), n.cost)
	}
	p.admission.wait() // Ristretto drops counts while offers keep its lock busy
	for _, n := range admitted {
		p.admission.recount(p.table.hash(n.key), min(n.frequency.Load(), maxAdoptedReads))
	}
}

// close frees what the policy holds. The cache's goroutine must have ended.
func (p *policy[K, V]) close() {
	p.admission.stop()
	w := &p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queue, w.oversize, w.forgotten, w.rejected, w.evicted, p.offers = nil, nil, nil, nil, nil, nil
}
