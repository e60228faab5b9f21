package entry

import (
	"bytes"
	"cmp"
	"math"
	"unsafe"

	"github.com/tiercache/tiercache/internal/crash"
)

// Values copies and measures one cache's values. Its functions are those of tiered.Config, and may be nil.
type Values[V any] struct {
	*Encoding[V]
	Immutable bool
	Clone     func(V) V
	Cost      func(V) int64
}

// Copier returns the function that gives a caller its own copy of a stored value, or nil if assignment is enough.
func (v *Values[V]) Copier() func(V) V {
	if v.Clone == nil && !v.Immutable && v.plan.Mutable() {
		return v.plan.Copy
	}
	return v.Clone
}

// Keep returns the value to store: a copy that later changes to the original cannot reach, unless values are immutable.
func (v *Values[V]) Keep(value V) V {
	switch {
	case v.Immutable:
		return value
	case v.Clone != nil:
		return v.Clone(value)
	}
	return v.plan.Keep(value)
}

func (v *Values[V]) keepMeasured(value V) (kept V, size int64) {
	if !v.Immutable && v.Clone == nil && v.Cost == nil {
		return v.plan.KeepMeasured(value)
	}
	kept = v.Keep(value)
	return kept, v.sizeOf(kept)
}

func (v *Values[V]) sizeOf(value V) int64 {
	if v.Cost != nil {
		return min(max(v.Cost(value), 0), math.MaxInt64/2)
	}
	return v.plan.HeapBytes(value)
}

// Bytes estimates the memory that a value takes, its own bytes included.
func (v *Values[V]) Bytes(value V) int64 { return int64(unsafe.Sizeof(value)) + v.sizeOf(value) }

// unmeasured returns how much to add to a value's estimated size to make it at least the length of its encoding. A
// custom codec may encode data that the estimate does not follow, such as that behind unexported pointers.
func (v *Values[V]) unmeasured(size int64, encoded []byte) int64 {
	if v.Cost != nil || v.checked() {
		return 0
	}
	return max(int64(len(encoded))-size, 0)
}

// Same reports whether two stored values are the same row.
func (v *Values[V]) Same(a, b V) (same bool) {
	defer crash.Catch(new(error))
	if same = v.plan.Difference(a, b) == ""; same || v.checked() {
		return same
	}
	// The values may differ only in parts that a custom codec leaves out on purpose, so compare their encodings. The
	// codec gets copies because it may write to a value, as protocol buffers do.
	first, errA := v.marshal(v.Keep(a))
	second, errB := v.marshal(v.Keep(b))
	return errA == nil && errB == nil && bytes.Equal(first, second)
}

// Difference names the first field in which two values differ, or returns "" if they are the same row.
func (v *Values[V]) Difference(a, b V) (field string) {
	if v.Same(a, b) {
		return ""
	}
	_ = crash.Contain(func() error { field = v.plan.Difference(a, b); return nil }) // the value's Equal method may panic
	return cmp.Or(field, "value")
}
