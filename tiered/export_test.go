package tiered

// LoadsUnderWay counts the batches that have yet to end, with their fills.
func LoadsUnderWay[K comparable, V any](c *Cache[K, V]) int { return c.loadsUnderWay() }
