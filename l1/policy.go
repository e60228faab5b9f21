package l1

import (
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
)

// policy decides what stays. Until the cache first overflows, everything does
// and Ristretto is not running. From then on a new entry passes through the window, unless there is room for it.
//
// Requests call the methods in this file and in evict.go, none of which waits for Ristretto.
type policy[K comparable, V any] struct {
	reportQuota atomic.Uint32 // how many hits each node may have reported to Ristretto by now
	overflowed  atomic.Bool
	limits      atomic.Pointer[limits]
	table       *table[K, V]
	wake        wait.Bell // asks the cache's goroutine to call makeRoom

	_ [64]byte // keeps writers off the cache line that hits read
	// capacity is that of the limits, except while Resize is lowering it to that, one entry at a time.
	capacity     atomic.Int64
	entries      atomic.Int64
	used         atomic.Int64
	admittedCost atomic.Int64 // the part of used that is not in the window
	evictions    atomic.Uint64
	untilRaise   int64 // entries to come in before reportQuota grows; window.mu guards it
	window       window
	pressure     pressure[V] // window.mu guards it

	_         [64]byte
	admission admission
	contest   contest
	fittedTo  int64 // the capacity for which admission was started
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

// idleness grows with the entries that have come in since the node was last hit, and falls with its hits.
func (n *node[K, V]) idleness(reportQuota uint32) int32 {
	return int32(reportQuota - n.reported.Load())
}

// store puts n in the table. If it replaces a node of like cost, it takes over
// that one's place in the policy, so an update evicts nothing.
func (p *policy[K, V]) store(n *node[K, V]) {
	if int64(n.cost()) > p.limits.Load().capacity { // counted even for a moment, it would push others out
		p.delete(n.key, nil)
		p.evictions.Add(1)
		return
	}
	hash := p.table.hash(n.key)
	at := p.table.lock(hash)
	old := at.node
	if old != nil && old.cost().covers(n.cost()) {
		if old.cost() != n.cost() {
			n.weight = old.weight
		}
		n.serial.Store(old.serial.Load())
		n.reported.Store(old.reported.Load())
		n.frequency.Store(old.frequency.Load())
		at.set(n)
		at.unlock()
		return
	}
	n.frequency.Store(askedOnce)
	if old != nil {
		n.frequency.Add(old.frequency.Load())
		p.refundLocked(old)
	}
	n.reported.Store(p.reportQuota.Load() - reportBurst)
	contends := p.chargeLocked(hash, n)
	at.set(n)
	at.unlock()
	if contends {
		p.admission.count(hash, 1)
	}
}

// chargeLocked counts a new node against the capacity, and reports whether Ristretto
// is to be told of this use of its key. The caller holds the lock of the node's shard.
func (p *policy[K, V]) chargeLocked(hash uint64, n *node[K, V]) (contends bool) {
	entries := p.entries.Add(1)
	if !p.overflowed.Load() {
		if p.used.Add(int64(n.cost())) <= p.capacity.Load() {
			p.admittedCost.Add(int64(n.cost()))
			return false
		}
		p.used.Add(-int64(n.cost()))
		p.overflowed.Store(true)
		p.wake.Ring()
	}
	w := &p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	if p.untilRaise--; p.untilRaise <= 0 {
		p.untilRaise = entries / reportsPerTurnover
		p.reportQuota.Add(1)
	}
	if p.used.Add(int64(n.cost())) <= p.capacity.Load() && p.hasRoomLocked(n.cost()) {
		p.admittedCost.Add(int64(n.cost()))
	} else {
		n.serial.Store(w.pushLocked(hash, n.cost(), p.capacity.Load()))
	}
	if p.mostlyDeadLocked() {
		p.wake.Ring()
	}
	p.pressure.noteStore(hash, &n.entry)
	if w.recallLocked(hash) {
		n.frequency.Add(1)
	}
	return n.contends()
}

// hasRoomLocked reports whether an entry can be admitted and leave the window its share. The caller holds the window's lock.
func (p *policy[K, V]) hasRoomLocked(c cost) bool {
	return p.admittedCost.Load()+int64(c) <= p.capacity.Load()-p.window.targetLocked(p.capacity.Load())
}

// mostlyDeadLocked reports whether most tickets in the window are of nodes that
// have been deleted. The caller holds the window's lock.
func (p *policy[K, V]) mostlyDeadLocked() bool {
	return int64(p.window.lenLocked()) > 2*p.entries.Load()+maxContenders
}

// refundLocked frees a node's room. The caller holds the lock of the node's shard.
func (p *policy[K, V]) refundLocked(n *node[K, V]) {
	p.entries.Add(-1)
	p.used.Add(-int64(n.cost()))
	if n.admitted() {
		p.admittedCost.Add(-int64(n.cost()))
	}
}

// forget is for a key that has been written while the cache did not hold it. No capacity would have saved its next miss.
func (p *policy[K, V]) forget(key K) {
	if p.overflowed.Load() {
		p.window.mu.Lock()
		defer p.window.mu.Unlock()
		p.pressure.evicted.forget(p.table.hash(key))
	}
}

// delete removes the key's node. If only is not nil, it removes no other node than that.
func (p *policy[K, V]) delete(key K, only *node[K, V]) {
	at := p.table.lock(p.table.hash(key))
	defer at.unlock()
	n := at.node
	if n == nil || n.key != key || only != nil && n != only {
		return
	}
	at.remove()
	p.refundLocked(n)
	if p.overflowed.Load() {
		p.window.mu.Lock()
		defer p.window.mu.Unlock()
		p.window.departed.add(at.hash)
	}
}
