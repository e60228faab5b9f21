package entry

import (
	"bytes"
	"math"

	"github.com/tiercache/tiercache/internal/crash"
)

// Values copies and measures one cache's values. Its functions are those of tiered.Config, and may be nil.
type Values[V any] struct {
	*Encoding[V]
	Immutable bool
	Clone     func(V) V
	Cost      func(V) int64
}

// Copier returns what gives a caller its own copy of a stored value, or nil if assignment does.
func (v *Values[V]) Copier() func(V) V {
	if v.Clone == nil && !v.Immutable && v.plan.Mutable() {
		return v.plan.Copy
	}
	return v.Clone
}

// Keep returns the value to store, which whoever gave the original cannot change.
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

// unmeasured is the least by which a value's estimated size falls short. The user's codec may reach what the estimate cannot.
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
	// A trusted codec may leave out what does not matter. It gets copies, since it may write to them, as protocol buffers do.
	first, errA := v.marshal(v.Keep(a))
	second, errB := v.marshal(v.Keep(b))
	return errA == nil && errB == nil && bytes.Equal(first, second)
}
