package l1

import (
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// The window's share of the capacity starts at firstShare, and adapts within these bounds.
	minShare, firstShare, maxShare = 0.01, 0.1, 0.8
	// wideShare is the share that WidenWindow gives it.
	wideShare = 0.2
	// ghostShare is how many rejected keys, and how many evicted ones, are remembered for each entry of the cache.
	ghostShare = 0.2
	// adaptStep is by how many entries the window grows when a rejected key comes back. It shrinks by shrinkSteps
	// times that for an evicted one: a loop a little longer than the window would otherwise draw it ever wider.
	adaptStep, shrinkSteps = 1.0, 2
	// countersPerDeparted is for how many of Ristretto's counters one more key that has left is remembered.
	countersPerDeparted = 2
)

// ticket is a node's place in the window. It names the node by hash and serial, and so keeps
// no memory alive. A ticket whose node has gone stays in the queue, and is dropped at its front.
type ticket struct {
	hash   uint64
	serial uint32
	cost   cost
}

// window is a first-in, first-out queue that holds new entries unconditionally,
// because Ristretto alone turns a key away until it has been asked for often.
type window struct {
	// largest is the highest cost that has come in since the cache was last found within its capacity.
	largest atomic.Int64

	mu       sync.Mutex // guards the rest; taken after a shard's lock
	queue    []ticket
	oversize []ticket // entries larger than the window, which leave it first so as not to empty it
	serial   uint32
	// contenders have left the window, and wait for the cache's goroutine. leaving is
	// the cost of all tickets that have left it and whose fate is open.
	contenders []ticket
	leaving    int64

	// share grows when a key comes back that got no place on leaving the window, and shrinks when one that lost its place does.
	share             float64
	step              float64
	rejected, evicted ghosts[uint32]
	// departed has the keys that have left in any way, for much longer and less exactly.
	departed ghosts[uint8]
}

func (w *window) targetLocked(capacity int64) int64 { return int64(w.share * float64(capacity)) }

func (w *window) tooLargeLocked(c cost, capacity int64) bool {
	return int64(c) > w.targetLocked(capacity)
}

// pushLocked queues a ticket and returns its serial, which is never zero.
func (w *window) pushLocked(hash uint64, c cost, capacity int64) uint32 {
	w.serial = max(w.serial+1, 1)
	if t := (ticket{hash, w.serial, c}); w.tooLargeLocked(c, capacity) {
		w.oversize = append(w.oversize, t)
	} else {
		w.queue = append(w.queue, t)
	}
	if int64(c) > w.largest.Load() {
		w.largest.Store(int64(c))
	}
	return w.serial
}

// recallLocked reports whether a key has been in the cache before. If it left a short time ago, that adapts the window's share.
func (w *window) recallLocked(hash uint64) bool {
	if !w.departed.take(hash) {
		return false
	}
	if w.rejected.take(hash) {
		w.share = min(w.share+w.step, maxShare)
	} else if w.evicted.take(hash) {
		w.share = max(w.share-shrinkSteps*w.step, minShare)
	}
	return true
}

// takeContenders moves the oldest contenders to the end of taken.
func (w *window) takeContenders(taken []ticket) []ticket {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(len(w.contenders), maxContenders)
	taken = append(taken, w.contenders[:n]...)
	w.contenders = slices.Delete(w.contenders, 0, n)
	return taken
}

// popLocked counts the ticket as leaving.
func (w *window) popLocked() (t ticket, ok bool) {
	from := &w.queue
	if len(w.oversize) > 0 {
		from = &w.oversize
	}
	if len(*from) == 0 {
		return t, false
	}
	t, *from = (*from)[0], (*from)[1:]
	w.leaving += int64(t.cost)
	return t, true
}

func (w *window) lenLocked() int { return len(w.queue) + len(w.oversize) }

// adaptFor sizes the ghosts for a cache of so many entries and counters, unless they are about right and the cache has not been resized.
func (w *window) adaptFor(entries, counters int64, resized bool) {
	size := int(float64(entries)*ghostShare) + 1
	w.mu.Lock()
	defer w.mu.Unlock()
	if !resized && near(size, len(w.evicted)) {
		return
	}
	w.rejected, w.evicted, w.step = make(ghosts[uint32], size), make(ghosts[uint32], size), adaptStep/float64(entries+1)
	w.departed = make(ghosts[uint8], counters/countersPerDeparted)
}

// ghosts remembers keys that have left the cache, by a part of their hash, until others overwrite them.
type ghosts[F uint8 | uint32] []F

func (g ghosts[F]) add(hash uint64) {
	if len(g) > 0 {
		g[homeOf(hash, len(g))] = fingerprint[F](hash)
	}
}

// take reports whether the key is remembered, and forgets it.
func (g ghosts[F]) take(hash uint64) bool {
	at := homeOf(hash, len(g))
	if len(g) == 0 || g[at] != fingerprint[F](hash) {
		return false
	}
	g[at] = 0
	return true
}

func fingerprint[F uint8 | uint32](hash uint64) F { return max(F(hash>>40), 1) }
