package tiered

import "time"

// fleet passes what the Redis tier hears on to the group's caches.
type fleet struct{ g *Group }

func (f fleet) Invalidated(cache, key string) {
	if c := f.g.member(cache); c != nil {
		c.invalidated(key)
	}
}

func (f fleet) Cleared(cache string) {
	if c := f.g.member(cache); c != nil {
		c.cleared()
	}
}

func (f fleet) Missed() { f.Lost(time.Time{}) }

func (f fleet) Lost(since time.Time) {
	for _, c := range f.g.members() {
		c.suspect(since)
	}
}

func (f fleet) Switched() { f.g.applySwitches() }

func (f fleet) Counted(instances int) { f.g.guard.SetInstances(instances) }

func (f fleet) Reachable(up bool) {
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	f.g.unreachable = !up
	f.g.reportRedis()
}

// reportRedis needs g.mu.
func (g *Group) reportRedis() { g.guard.SetRedis(!g.unreachable && !g.board.Bypass.Load()) }

func (c *Cache[K, V]) invalidated(text string) {
	c.filter.add(text)
	if key, err := c.ParseKey(text); err == nil {
		c.drop(key, noMark)
	}
}

func (c *Cache[K, V]) cleared() {
	c.filter.distrust()
	c.l1.Clear()
}

// suspect has every entry checked before its next use. Those that came from
// Redis since the given time may be overwritten values, and cannot even stand in.
func (c *Cache[K, V]) suspect(since time.Time) {
	c.filter.distrust()
	c.l1.Suspect()
	if since.IsZero() {
		return
	}
	c.awaitFills()
	from := c.l1.Now() - time.Since(since)
	c.l1.DeleteFunc(func(e *entry[V]) bool { return e.Value.fromRedis && e.Value.stored >= from })
}
