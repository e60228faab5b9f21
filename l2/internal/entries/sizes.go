package entries

import (
	"cmp"
	"math/bits"
	"sync/atomic"

	"github.com/tiercache/tiercache/l2/internal/transport"
)

// largeRun large values in a row have a cache's next reads ask for the whole value at once.
const largeRun = 8

// valueSizes is what a cache's recent values were like, which Redis does not tell before it sends them.
type valueSizes struct {
	small, large atomic.Int64 // the last of each kind, rounded up to a power of two
	run          atomic.Int64 // large ones since the last small one
}

// observe writes only what changes, since all readers share these words.
func (v *valueSizes) observe(size int) {
	last, run := &v.small, int64(0)
	if size > transport.LargeValue {
		last, run = &v.large, min(v.run.Load()+1, largeRun)
	}
	if rounded := int64(1) << bits.Len(uint(max(size, 1)-1)); last.Load() != rounded {
		last.Store(rounded)
	}
	if v.run.Load() != run {
		v.run.Store(run)
	}
}

func (v *valueSizes) usuallyLarge() bool { return v.run.Load() == largeRun }

// expected is the size of a reply that has a whole large value, or no more than the start of one.
func (v *valueSizes) expected(whole bool) int {
	switch {
	case whole:
		return cmp.Or(int(v.large.Load()), transport.PipelineBytes)
	case v.run.Load() > 0:
		return transport.LargeValue
	}
	return int(v.small.Load())
}
