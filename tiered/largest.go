package tiered

import "unsafe"

// KeySize is a key, as [Cache.FormatKey] writes it, and an estimate of the memory that it and its value take in L1.
type KeySize struct {
	Key   string
	Bytes int64
}

// LargestKeys returns the keys with the largest values in this instance's L1, at most limit
// and largest first. It visits all of L1, so call it seconds apart. It counts as no read.
func (h Handle) LargestKeys(limit int) []KeySize { return h.cache.largestKeys(limit) }

func (c *Cache[K, V]) largestKeys(limit int) (keys []KeySize) {
	var value V
	for _, large := range c.local.Largest(limit) {
		if text, err := c.FormatKey(large.Key); err == nil {
			keys = append(keys, KeySize{text, large.Size + int64(unsafe.Sizeof(large.Key)+unsafe.Sizeof(value))})
		}
	}
	return keys
}
