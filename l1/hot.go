package l1

import (
	"math"
	"math/rand/v2"

	"github.com/tiercache/tiercache/internal/tally"
)

// frequencySteps is how many steps it takes to double a hot key's frequency, roughly.
const frequencySteps = 256

// Hot is a key and an estimate of its reads, in which each read's weight halves every 30 seconds.
type Hot[K comparable] struct {
	Key  K
	Heat uint32
}

// Hottest returns the most read keys, at most limit and hottest first, among
// the entries that wanted accepts. It visits every entry.
func (c *Cache[K, V]) Hottest(limit int, wanted func(*Entry[V]) bool) (hot []Hot[K]) {
	for _, r := range c.top(limit, wanted, func(n *node[K, V]) int64 { return int64(n.frequency.Load()) }) {
		hot = append(hot, Hot[K]{r.key, uint32(r.score)})
	}
	return hot
}

// countSample counts one sampled hit. The hotter the key, the rarer and larger the
// steps, because each takes the node out of the other cores' caches.
func (n *node[K, V]) countSample() {
	frequency := n.frequency.Load()
	if samples := frequency/(frequencySteps*tally.SampleRate) + 1; frequency < math.MaxInt32 && rand.Uint32N(samples) == 0 {
		n.frequency.Add(samples * tally.SampleRate)
	}
}

// decay halves the frequency, and reports false once it can fall no further. It stays above askedOnce,
// so that a quiet spell neither empties the hot set nor hides that the key was wanted again.
func (n *node[K, V]) decay() bool {
	frequency := n.frequency.Load()
	if frequency <= askedOnce+1 {
		return false
	}
	n.frequency.Store(frequency - frequency/2)
	return true
}
