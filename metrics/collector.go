package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/tiered"
)

type collector struct {
	group  *tiered.Group
	guard  table[tiered.GroupStats]
	redis  table[tiered.RedisStats]
	cache  table[tiered.CacheStats]
	filter table[tiered.FilterStats]
}

// NewCollector returns a collector for the group and all its caches, those that
// are added later too. Every series has the group's name as its label "group",
// so groups on one registry need different names. No label holds a key.
func NewCollector(group *tiered.Group) prometheus.Collector {
	fixed := prometheus.Labels{"group": group.Name()}
	return &collector{
		group:  group,
		guard:  newTable(fixed, groupFamilies()),
		redis:  newTable(fixed, redisFamilies()),
		cache:  newTable(fixed, cacheFamilies(), "cache"),
		filter: newTable(fixed, filterFamilies(), "cache"),
	}
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	c.guard.describe(out)
	c.redis.describe(out)
	c.cache.describe(out)
	c.filter.describe(out)
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	stats := c.group.Stats()
	c.guard.collect(out, &stats)
	c.redis.collect(out, stats.Redis)
	for _, cache := range stats.Caches {
		c.cache.collect(out, &cache, cache.Name)
		c.filter.collect(out, cache.Filter, cache.Name)
	}
}
