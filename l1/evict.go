package l1

import (
	"iter"
	"runtime"
)

const (
	// Of the entries that were asked for only once, one in trialEvery contends for a place all the
	// same. So a cache that is full of dead entries still takes in keys which return too rarely to be recognised.
	trialEvery = 16
	// maxSettleSteps is how many entries a request deals with, unless the cache is over by more than its slack and one entry.
	maxSettleSteps = 64
	// victimSample is how many entries growWindow chooses from.
	victimSample = 16
)

func (p *policy[K, V]) excess() int64 { return p.used.Load() - p.capacity.Load() }

// settle makes room for a request, and leaves a long job to the cache's goroutine.
func (p *policy[K, V]) settle() {
	for steps := 1; p.excess() > 0 && p.shrink(); steps++ {
		if steps >= maxSettleSteps && p.excess() <= p.limits.Load().slack+p.window.largest.Load() {
			p.wake.Ring()
			break
		}
	}
	if p.excess() > p.limits.Load().slack/2 {
		runtime.Gosched() // a caller that never blocks would keep the goroutine that it woke from running
	}
}

// shrink deals with one entry. It reports false if the cache is over its capacity only by those whose fate is open.
func (p *policy[K, V]) shrink() bool {
	w := &p.window
	w.mu.Lock()
	if p.excess() <= 0 {
		w.largest.Store(0)
	}
	over := p.excess() > w.leaving
	full := p.used.Load()-p.admittedCost.Load()-w.leaving > w.targetLocked(p.capacity.Load())
	if over && !full {
		w.mu.Unlock()
		if p.growWindow() {
			return true
		}
		w.mu.Lock()
	}
	var t ticket
	var popped bool
	if over || p.mostlyDeadLocked() {
		t, popped = w.popLocked()
	}
	w.mu.Unlock()
	if popped {
		p.pass(t)
	}
	return popped || over && p.growWindow()
}

// pass takes an entry that has left the window. It is admitted if there is room, or contends for a place, or else goes.
func (p *policy[K, V]) pass(t ticket) {
	at, w := p.table.lock(t.hash), &p.window
	defer at.unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.leaving -= int64(t.cost)
	switch n := at.node; {
	case n == nil || n.serial.Load() != t.serial:
	case p.excess() <= w.leaving || p.hasRoomLocked(t.cost):
		p.admitLocked(n)
	case w.leaving <= p.limits.Load().slack && (n.contends() || w.tooLargeLocked(t.cost, p.capacity.Load())):
		w.contenders, w.leaving = append(w.contenders, t), w.leaving+int64(t.cost)
		p.wake.Ring()
	default:
		p.evictLocked(&at, w.rejected)
	}
}

// contends reports whether a node in the window is worth asking Ristretto about. Most keys are never asked for again.
func (n *node[K, V]) contends() bool {
	return n.frequency.Load() > askedOnce || n.entry.Foreseen || n.serial.Load()%trialEvery == 0
}

// admitLocked takes a node out of the window. The caller holds the lock of its shard.
func (p *policy[K, V]) admitLocked(n *node[K, V]) {
	n.serial.Store(admittedSerial)
	p.admittedCost.Add(int64(n.cost()))
}

// evictLocked removes the cursor's node, and remembers it among the given ghosts. The caller holds the window's lock.
func (p *policy[K, V]) evictLocked(at *cursor[K, V], among ghosts[uint32]) {
	at.remove()
	p.refundLocked(at.node)
	p.evictions.Add(1)
	among.add(at.hash)
	p.pressure.noteEviction(at.hash, &at.node.entry, at.node.admitted() && at.node.frequency.Load() == askedOnce)
	p.window.departed.add(at.hash)
}

// growWindow evicts an admitted entry to give its room to the window, and reports false if there is none.
func (p *policy[K, V]) growWindow() bool {
	if p.admittedCost.Load() == 0 {
		return false
	}
	for n := range p.idlest(victimSample) {
		p.evict(n)
		return true
	}
	return false
}

// evict removes a node that has lost no contest, unless it has gone already.
func (p *policy[K, V]) evict(n *node[K, V]) {
	at := p.table.lock(p.table.hash(n.key))
	defer at.unlock()
	if at.node == n {
		p.window.mu.Lock()
		defer p.window.mu.Unlock()
		p.evictLocked(&at, nil)
	}
}

// idlest goes through the admitted nodes from a random place on, and yields the idlest of each so many.
func (p *policy[K, V]) idlest(among int) iter.Seq[*node[K, V]] {
	return func(yield func(*node[K, V]) bool) {
		var idlest *node[K, V]
		quota, seen := p.reportQuota.Load(), 0
		for n := range p.table.fromAnywhere() {
			if !n.admitted() {
				continue
			}
			if idlest == nil || n.idleness(quota) > idlest.idleness(quota) {
				idlest = n
			}
			if seen++; seen == among {
				if !yield(idlest) {
					return
				}
				idlest, seen = nil, 0
			}
		}
		if idlest != nil {
			yield(idlest)
		}
	}
}
