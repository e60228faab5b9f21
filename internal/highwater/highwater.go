// Package highwater keeps the highest of the values that several goroutines bring.
package highwater

// atomicInteger is a pointer to one of package atomic's integers.
type atomicInteger[T int64 | uint64] interface {
	Load() T
	CompareAndSwap(old, to T) bool
}

// Raise sets an atomic integer to the given value, unless it is that high already.
func Raise[T int64 | uint64, A atomicInteger[T]](n A, to T) {
	for old := n.Load(); old < to && !n.CompareAndSwap(old, to); {
		old = n.Load()
	}
}
