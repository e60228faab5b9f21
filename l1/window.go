package l1

import (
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
	// adaptStep is by how many entries the window changes when one of those keys comes back.
	adaptStep = 1.0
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
	// largest is the highest cost that has come in since the cache was last within its capacity.
	largest atomic.Int64

	mu       sync.Mutex // guards the rest; taken after a shard's lock
	queue    []ticket
	oversize []ticket // entries larger than the window, which leave it first so as not to empty it
	serial   uint32
	// forgotten are the hashes of admitted nodes that were removed, which Ristretto has yet to hear of.
	forgotten []uint64

	// share grows when a key that was turned away comes back, and shrinks when one that Ristretto evicted does.
	share             float64
	step              float64
	rejected, evicted ghosts
}

func (w *window) targetLocked(capacity int64) int64 { return int64(w.share * float64(capacity)) }

// pushLocked queues a ticket and returns its serial, which is never zero. If the key
// left the cache a short time ago, it also adapts the window's share.
func (w *window) pushLocked(hash uint64, c cost, capacity int64) uint32 {
	w.serial = max(w.serial+1, 1)
	if t := (ticket{hash, w.serial, c}); int64(c) > w.targetLocked(capacity) {
		w.oversize = append(w.oversize, t)
	} else {
		w.queue = append(w.queue, t)
	}
	if int64(c) > w.largest.Load() {
		w.largest.Store(int64(c))
	}
	if w.rejected.take(hash) {
		w.share = min(w.share+w.step, maxShare)
	} else if w.evicted.take(hash) {
		w.share = max(w.share-w.step, minShare)
	}
	return w.serial
}

func (w *window) popLocked() (t ticket, ok bool) {
	from := &w.queue
	if len(w.oversize) > 0 {
		from = &w.oversize
	}
	if len(*from) == 0 {
		return t, false
	}
	t, *from = (*from)[0], (*from)[1:]
	return t, true
}

func (w *window) lenLocked() int { return len(w.queue) + len(w.oversize) }

// adaptFor sizes the ghosts for a cache of so many entries, unless they are about right.
func (w *window) adaptFor(entries int64) {
	size := int(float64(entries)*ghostShare) + 1
	w.mu.Lock()
	defer w.mu.Unlock()
	if near(size, len(w.evicted)) {
		return
	}
	w.rejected, w.evicted, w.step = make(ghosts, size), make(ghosts, size), adaptStep/float64(entries+1)
}

// ghosts remembers keys that have left the cache, by a part of their hash, until others overwrite them.
type ghosts []uint32

func (g ghosts) add(hash uint64) {
	if len(g) > 0 {
		g[homeOf(hash, len(g))] = uint32(hash >> 32)
	}
}

// take reports whether the key is remembered, and forgets it.
func (g ghosts) take(hash uint64) bool {
	at := homeOf(hash, len(g))
	if len(g) == 0 || g[at] != uint32(hash>>32) {
		return false
	}
	g[at] = 0
	return true
}
