package l1

import (
	"runtime"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/wait"
)

const (
	// hitWeight is what a hit counts for, against one for a miss. Ristretto lets the newcomer
	// win a tie, so with equal weights a key that is read in a loop would never keep its place.
	hitWeight = 2
	// reportBurst is how many hits saturate one of Ristretto's counters.
	reportBurst = 16 / hitWeight
	// reportsPerTurnover is how many more hits each entry may report in the time that the
	// cache takes in as many new entries as it holds. Ristretto halves its counters now
	// and then, so a hot key has to go on reporting.
	reportsPerTurnover = 4
	// maxOffers is how many entries leave the window together, at most.
	maxOffers = 512
	// victimSample is how many entries growWindow chooses from, unless it meets one that was never read.
	victimSample = 32
)

// policy decides what stays. Until the cache first overflows, everything does
// and Ristretto is not running. From then on a new entry passes through the
// window, and is then offered to Ristretto.
//
// Requests call the methods in this file, none of which waits for Ristretto.
type policy[K comparable, V any] struct {
	reportQuota atomic.Uint32 // how many hits each node may have reported to Ristretto by now
	overflowed  atomic.Bool
	limits
	table *table[K, V]
	wake  wait.Bell // asks the cache's goroutine to call makeRoom

	_            [64]byte // keeps writers off the cache line that hits read
	entries      atomic.Int64
	used         atomic.Int64
	admittedCost atomic.Int64 // the part of used that is not in the window
	evictions    atomic.Uint64
	window       window
	untilRaise   int64 // entries to come in before reportQuota grows; window.mu guards it

	_         [64]byte
	admission admission
	offers    []ticket // makeRoom's buffer
}

// report tells Ristretto of a hit. That costs several times what the hit does,
// so each node has a quota, which grows only as other entries come in:
// while nothing has to be evicted, frequencies decide nothing.
func (p *policy[K, V]) report(n *node[K, V]) {
	reportQuota := p.reportQuota.Load()
	left := min(reportQuota-n.reported.Load(), reportBurst)
	if left == 0 {
		return
	}
	n.reported.Store(reportQuota - left + 1)
	n.frequency.Add(1)
	if p.overflowed.Load() {
		p.admission.count(p.table.hash(n.key), hitWeight)
	}
}

// store puts n in the table. If it replaces a node of like cost, it takes over
// that one's place in the policy, so an update costs Ristretto nothing.
func (p *policy[K, V]) store(n *node[K, V]) {
	if int64(n.cost) > p.capacity { // counted even for a moment, it would push others out
		p.delete(n.key, nil)
		p.evictions.Add(1)
		return
	}
	hash := p.table.hash(n.key)
	at := p.table.lock(hash)
	old := at.node
	if old != nil && old.cost.covers(n.cost) {
		n.cost, n.serial = old.cost, old.serial
		n.reported.Store(old.reported.Load())
		n.frequency.Store(old.frequency.Load())
		at.set(n)
		at.unlock()
		return
	}
	frequency := uint32(1)
	if old != nil {
		frequency += old.frequency.Load()
		p.releaseLocked(hash, old)
	}
	n.frequency.Store(frequency)
	n.reported.Store(p.reportQuota.Load() - reportBurst)
	queued := p.chargeLocked(hash, n)
	at.set(n)
	at.unlock()
	if queued {
		p.admission.count(hash, 1)
	}
}

// chargeLocked counts a new node against the capacity, and reports whether it
// has put the node in the window. The caller holds the lock of the node's shard.
func (p *policy[K, V]) chargeLocked(hash uint64, n *node[K, V]) (queued bool) {
	entries := p.entries.Add(1)
	if !p.overflowed.Load() {
		if p.used.Add(int64(n.cost)) <= p.capacity {
			p.admittedCost.Add(int64(n.cost))
			return false
		}
		p.used.Add(-int64(n.cost))
		p.overflowed.Store(true)
	}
	p.window.mu.Lock()
	defer p.window.mu.Unlock()
	n.serial = p.window.pushLocked(hash, n.cost, p.capacity)
	p.used.Add(int64(n.cost)) // after the push, or settle could see this cost before window.largest allows for it
	if p.untilRaise--; p.untilRaise <= 0 {
		p.untilRaise = entries / reportsPerTurnover
		p.reportQuota.Add(1)
	}
	if p.mostlyDeadLocked() {
		p.wake.Ring()
	}
	return true
}

// mostlyDeadLocked reports whether most tickets in the window are of nodes that
// have been deleted. The caller holds the window's lock.
func (p *policy[K, V]) mostlyDeadLocked() bool {
	return int64(p.window.lenLocked()) > 2*p.entries.Load()+maxOffers
}

// releaseLocked frees the room of a node that Ristretto did not evict, and notes that
// Ristretto must forget it. The caller holds the lock of the node's shard.
func (p *policy[K, V]) releaseLocked(hash uint64, n *node[K, V]) {
	p.refundLocked(n)
	if n.admitted() && p.overflowed.Load() {
		p.window.mu.Lock()
		defer p.window.mu.Unlock()
		p.window.forgotten = append(p.window.forgotten, hash)
	}
}

func (p *policy[K, V]) refundLocked(n *node[K, V]) {
	p.entries.Add(-1)
	p.used.Add(-int64(n.cost))
	if n.admitted() {
		p.admittedCost.Add(-int64(n.cost))
	}
}

// delete removes the key's node. If only is not nil, it removes no other node than that.
func (p *policy[K, V]) delete(key K, only *node[K, V]) (deleted bool) {
	at := p.table.lock(p.table.hash(key))
	defer at.unlock()
	n := at.node
	if n == nil || n.key != key || only != nil && n != only {
		return false
	}
	at.remove()
	p.releaseLocked(at.hash, n)
	return true
}

// evict removes the hash's node if it has this serial.
func (p *policy[K, V]) evict(hash uint64, serial uint32) {
	at := p.table.lock(hash)
	defer at.unlock()
	if n := at.node; n != nil && n.serial == serial {
		at.remove()
		p.refundLocked(n)
		p.evictions.Add(1)
	}
}

func (p *policy[K, V]) excess() int64 { return p.used.Load() - p.capacity }

// maxExcess is how far the cache may be over its capacity while Ristretto decides. It allows
// for the largest new entry, which would otherwise be evicted before Ristretto had seen it.
func (p *policy[K, V]) maxExcess() int64 { return p.slack + p.window.largest.Load() }

// settle wakes the goroutine that evicts. If that has fallen behind, settle evicts without asking Ristretto.
func (p *policy[K, V]) settle() {
	excess := p.excess()
	if excess <= 0 {
		return
	}
	p.wake.Ring()
	if excess > p.slack/2 {
		runtime.Gosched() // a caller that never blocks would keep the goroutine that it woke from running
	}
	for p.excess() > p.maxExcess() {
		if p.growWindow() {
			continue
		}
		p.window.mu.Lock()
		t, ok := p.window.popLocked()
		p.window.mu.Unlock()
		if !ok {
			return
		}
		p.evict(t.hash, t.serial)
	}
}

// windowExcessLocked is what the window holds beyond its target size. The caller holds the window's lock.
func (p *policy[K, V]) windowExcessLocked() int64 {
	return p.used.Load() - p.admittedCost.Load() - p.window.targetLocked(p.capacity)
}

// growWindow evicts the least read of a few admitted entries if the window is within its target, and
// reports whether it did. Ristretto cannot do that, since it evicts only for an entry that leaves the window.
func (p *policy[K, V]) growWindow() bool {
	p.window.mu.Lock()
	full := p.windowExcessLocked() > 0
	p.window.mu.Unlock()
	if full {
		return false
	}
	var victim *node[K, V]
	seen := 0
	for n := range p.table.fromAnywhere() {
		if !n.admitted() {
			continue
		}
		if victim == nil || n.frequency.Load() < victim.frequency.Load() {
			victim = n
		}
		if seen++; seen == victimSample || victim.frequency.Load() <= 1 {
			break
		}
	}
	if victim != nil && p.delete(victim.key, victim) {
		p.evictions.Add(1)
	}
	return victim != nil
}
