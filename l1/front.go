package l1

import "sync/atomic"

// front is a direct-mapped table of often read nodes. It is small enough to stay
// in the CPU's cache, and spares their hits two of the index's memory reads.
// It may lag behind the index, because a node that has left the index has no entry.
type front[K comparable, V any] []atomic.Pointer[node[K, V]]

func (f front[K, V]) slot(hash uint64) *atomic.Pointer[node[K, V]] {
	return &f[hash>>32*uint64(len(f))>>32]
}

// promote lets n take its slot from whichever node has it.
func (f front[K, V]) promote(hash uint64, n *node[K, V]) {
	if slot := f.slot(hash); slot.Load() != n {
		slot.Store(n)
		if n.entry.Load() == nil { // it left meanwhile, and was dropped too early
			f.drop(hash, n)
		}
	}
}

// drop lets go of a node that has left the cache, whose key no budget covers any more.
func (f front[K, V]) drop(hash uint64, n *node[K, V]) {
	if slot := f.slot(hash); slot.Load() == n {
		slot.CompareAndSwap(n, nil)
	}
}
