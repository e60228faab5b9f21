package entry

import "time"

// Age is for how long this instance has had the item: since it came from Redis, or else since it was loaded or written.
// For an item from Redis it starts again from zero after 49 days.
func (it *Item[V]) Age(now time.Duration) time.Duration {
	age := now - it.Loaded
	if it.FromRedis() {
		age = min(age, time.Duration(uint32(now.Milliseconds())-it.fetched())*time.Millisecond)
	}
	return age
}
