package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
)

func groupFamilies() []family[tiered.GroupStats] {
	type stats = tiered.GroupStats
	switches := []string{"level", "rate", "bypass-redis", "static", "pass-through"}
	return []family[stats]{
		gauge("level", "The level in force: 0 normal, 1 warning, 2 error, 3 severe.",
			func(s *stats) degrade.Level { return s.Guard.Level }),
		gauge("automatic_level", "What the level would be if it were not set by hand.",
			func(s *stats) degrade.Level { return s.Guard.Automatic }),
		states("switch_on", "switch", "1 while a manual switch is on; for static and pass-through, on any cache.", switches,
			func(s *stats) (on []string) {
				for _, sw := range s.Switches {
					// A name that came from Redis may be anything, so only known ones become labels.
					if slices.Contains(switches, sw.Name) {
						on = append(on, sw.Name)
					}
				}
				return on
			}),
		gauge("switches_unshared", "Switches that are on here and have yet to reach Redis.",
			func(s *stats) (n int) {
				for _, sw := range s.Switches {
					n += oneIf(s.Redis != nil && !sw.Shared)
				}
				return n
			}),
		gauge("budget_fleet_loads_per_second", "The whole fleet's rate limit; 0 is none.",
			func(s *stats) float64 { return s.Guard.Rate }),
		gauge("budget_share_loads_per_second", "This instance's share of the rate limit; 0 is none.",
			func(s *stats) float64 { return s.Guard.Share }),
		gauge("budget_instances", "The number of instances that the rate limit is divided by for an equal share.",
			func(s *stats) int { return s.Guard.Instances }),
		gauge("budget_slots", "The most loads that this instance may ever run at once.",
			func(s *stats) int { return s.Guard.MaxConcurrent }),
		gauge("loads_limit", "Loads that it may run at once at present; fewer than its slots while the database is overloaded.",
			func(s *stats) int { return s.Guard.Limit }),
		gauge("loads_running", "Slots that are taken.",
			func(s *stats) int { return s.Guard.Running }),
		gauge("loads_waiting", "Loads that are waiting for a slot.",
			func(s *stats) int { return s.Guard.Waiting }),
		gauge("tenant_breakers_open", "Tenants whose own breakers are open.",
			func(s *stats) int { return s.Guard.TenantBreakers }),
		counters("invalidated_tags_total", "by", "Tags invalidated by this instance, and by others as it heard them.",
			func(s *stats) counts { return counts{"self": s.Tags.Invalidated, "others": s.Tags.Heard} }),
		counter("pending_tags_total", "The part of this instance's tags that went to the outbox.",
			func(s *stats) uint64 { return s.Tags.Pending }),
	}
}

func byShard[N number](kind prometheus.ValueType, name, help string, value func(tiered.ShardStats) N) family[tiered.RedisStats] {
	return split(kind, name, "address", help, func(s *tiered.RedisStats) map[string]N {
		values := map[string]N{}
		for _, shard := range s.Shards {
			values[shard.Address] = value(shard)
		}
		return values
	})
}

func redisFamilies() []family[tiered.RedisStats] {
	type stats = tiered.RedisStats
	return []family[stats]{
		flag("redis_up", "1 while Redis is in use, with all of its shards.",
			func(s *stats) bool { return s.Up }),
		byShard(prometheus.GaugeValue, "redis_shard_up", "1 while this master is in use.",
			func(s tiered.ShardStats) int { return oneIf(s.Up) }),
		byShard(prometheus.GaugeValue, "redis_shard_slow", "1 while this master is in use, but slow.",
			func(s tiered.ShardStats) int { return oneIf(s.Slow) }),
		byShard(prometheus.GaugeValue, "redis_shard_ping_seconds", "The median of this master's recent pings; 0 while it is out of use.",
			func(s tiered.ShardStats) float64 { return s.RoundTrip.Seconds() }),
		byShard(prometheus.CounterValue, "redis_shard_failures_total", "Timeouts and broken connections of this master.",
			func(s tiered.ShardStats) uint64 { return s.Failures }),
		histogram("redis_round_trip_duration_seconds", "Round trips to Redis, each of which may carry many callers' commands.",
			func(s *stats) tiered.Histogram { return s.Latency }),
		counter("redis_failures_total", "Timeouts and broken connections.",
			func(s *stats) uint64 { return s.Failures }),
		counter("redis_refusals_total", "Requests that Redis turned down, for an ACL or for lack of memory.",
			func(s *stats) uint64 { return s.Refusals }),
		counter("redis_losses_total", "Times that Redis came back empty, or lost writes that could not be replayed.",
			func(s *stats) uint64 { return s.Losses }),
		counter("redis_replays_total", "Times that Redis lost writes and the fleet replayed them.",
			func(s *stats) uint64 { return s.Replays }),
		counter("redis_replayed_writes_total", "Keys and Clears that this instance replayed.",
			func(s *stats) uint64 { return s.Replayed }),
		gauge("outbox_bytes", "Memory taken by the writes that Redis has yet to get.",
			func(s *stats) int64 { return s.OutboxBytes }),
		gauge("outbox_writes", "Writes that Redis has yet to get.",
			func(s *stats) int { return s.Outbox }),
		flag("log_following", "1 while this instance hears of the others' writes.",
			func(s *stats) bool { return s.Following }),
		gauge("log_lag_seconds", "For how long the writes in the invalidation log may have gone unheard; 0 while all is well.",
			func(s *stats) float64 { return s.LogLag.Seconds() }),
		counter("log_gaps_total", "Times that this instance missed part of the invalidation log.",
			func(s *stats) uint64 { return s.Gaps }),
		counters("invalidations_total", "direction", "Invalidations sent to the log and received from it.",
			func(s *stats) counts { return counts{"sent": s.Sent, "received": s.Received} }),
	}
}

func cacheFamilies() []family[tiered.CacheStats] {
	type stats = tiered.CacheStats
	return []family[stats]{
		counters("answers_total", "tier", "Reads, key by key, by the tier that answered; not-found is an answer.",
			func(s *stats) counts {
				return counts{"l1": s.Answers.L1, "l2": s.Answers.L2, "source": s.Answers.Source, "fallback": s.Answers.Fallback}
			}),
		counter("early_renewals_total", "Entries in use that were replaced before they expired.",
			func(s *stats) uint64 { return s.RenewedAhead }),
		gauge("cache_lag_seconds", "For how long writes to the cache may have gone unheard; 0 while all is well.",
			func(s *stats) float64 { return s.Lag.Seconds() }),
		counters("checks_total", "outcome", "Entries in use that were due to be loaded again because writes went unheard.",
			func(s *stats) counts {
				return counts{"same": s.Checks.Same, "changed": s.Checks.Changed, "failed": s.Checks.Failed, "no_loader": s.Checks.NoLoader}
			}),
		gauge("checks_waiting", "Keys that are due for a check, and wait for the database to have room.",
			func(s *stats) int { return s.Checks.Waiting }),
		counter("reads_past_max_lag_total", "Reads that nothing cached could answer because of MaxLag.",
			func(s *stats) uint64 { return s.Answers.PastMaxLag }),
		counter("stale_answers_total", "The part of the answers that was stale.",
			func(s *stats) uint64 { return s.Answers.Stale }),
		counter("read_errors_total", "Reads that ended with an error other than not-found.",
			func(s *stats) uint64 { return s.Answers.Errors }),
		counter("shared_reads_total", "Reads that joined another's fetch or load.",
			func(s *stats) uint64 { return s.Answers.Shared }),
		counter("soft_timeouts_total", "The part of the stale answers that SoftTimeout caused.",
			func(s *stats) uint64 { return s.Answers.SoftTimeouts }),
		counter("unshared_reads_total", "Reads that loaded for themselves, as under NoStore.",
			func(s *stats) uint64 { return s.Answers.Unshared }),
		counter("misses_total", "Calls of GetIfPresent that found nothing.",
			func(s *stats) uint64 { return s.Answers.Misses }),
		counter("invalid_keys_total", "Reads that ValidKey turned away.",
			func(s *stats) uint64 { return s.Answers.Invalid }),
		counters("loads_total", "outcome", "Calls of the loaders by outcome; a batch is one call.",
			func(s *stats) counts {
				n := s.Loads
				return counts{"found": n.Found, "not_found": n.NotFound, "failed": n.Failed, "timed_out": n.TimedOut, "panicked": n.Panicked}
			}),
		histogram("load_duration_seconds", "How long the loaders took, without the wait for the guard.",
			func(s *stats) tiered.Histogram { return s.Loads.Latency }),
		counters("load_refusals_total", "reason", "Loads that were not made, by reason.",
			func(s *stats) counts {
				n := s.Refusals
				return counts{
					"rate": n.Rate, "concurrency": n.Concurrency, "abandoned": n.Abandoned, "breaker": n.Breaker,
					"level": n.Level, "static": n.Static, "lease_wait": n.LeaseWait, "backoff": n.Backoff, "backlog": n.Backlog,
				}
			}),
		gauge("keys_backing_off", "Keys that are not loaded at present, because their loads fail while others succeed.",
			func(s *stats) int { return s.BackingOff }),
		states("breaker_state", "state", "1 for the state that the database's breaker is in.", []string{"closed", "open", "half-open"},
			func(s *stats) []string { return []string{s.Breaker} }),
		flag("cache_optional", "1 for a cache that is the first to lose the database.",
			func(s *stats) bool { return s.Optional }),
		flag("cache_static", "1 while only the cache's fallback answers.",
			func(s *stats) bool { return s.Static }),
		counters("writes_total", "kind", "This instance's writes.",
			func(s *stats) counts {
				return counts{"set": s.Writes.Sets, "delete": s.Writes.Deletes, "clear": s.Writes.Clears}
			}),
		counter("pending_writes_total", "The part of the writes that went to the outbox.",
			func(s *stats) uint64 { return s.Writes.Pending }),
		counters("dropped_by_tag_total", "tier", "Reads that found an entry with an invalidated tag, by the tier that had it.",
			func(s *stats) counts { return counts{"l1": s.DroppedByTag.L1, "l2": s.DroppedByTag.L2} }),
		counters("rejected_values_total", "reason", "Values that could not be decoded or stored, or were older than the version known.",
			func(s *stats) counts {
				return counts{"undecodable": s.Undecodable, "unstorable": s.Unstorable, "outdated": s.Outdated}
			}),
		counters("warnings_total", "kind", "Times that the cache did less than its settings suggest.",
			func(s *stats) counts { return countsOf(s.Warnings) }),
		counters("audited_answers_total", "verdict", "Sampled answers, by how they compared with the database.",
			func(s *stats) counts {
				if s.Audit == nil {
					return nil
				}
				return counts{"right": s.Audit.Right, "wrong": s.Audit.Wrong, "skipped": s.Audit.Skipped}
			}),
		gauge("l1_entries", "Entries in L1.",
			func(s *stats) int64 { return s.L1.Entries }),
		gauge("l1_size_bytes", "The size of L1's entries with their overhead; 0 under MaxEntries.",
			func(s *stats) int64 { return s.L1.Bytes }),
		gauge("l1_fill_ratio", "The share of L1's capacity that is in use.",
			func(s *stats) float64 { return s.L1.Fill }),
		split(prometheus.GaugeValue, "l1_capacity", "unit", "L1's budget: MaxBytes or MaxEntries, or what Resize was last given.",
			func(s *stats) map[string]int64 { return map[string]int64{s.L1.Unit: s.L1.Capacity} }),
		gauge("l1_evicted_age_seconds", "The typical age of the entries that L1 has evicted within the last minute; 0 if there were none.",
			func(s *stats) float64 { return s.L1.EvictedAge.Seconds() }),
		flag("l1_too_small", "1 while many of L1's misses are of keys that it keeps evicting before they expire.",
			func(s *stats) bool { return s.L1.TooSmall }),
		counter("l1_evictions_total", "Entries that L1 evicted or refused for lack of room.",
			func(s *stats) uint64 { return s.L1.Evictions }),
	}
}

func filterFamilies() []family[tiered.FilterStats] {
	type stats = tiered.FilterStats
	return []family[stats]{
		states("filter_state", "state", "1 for the state that the Bloom filter is in; only a ready one turns keys away.",
			[]string{"ready", "unbuilt", "incomplete", "cut-off", "too-old"},
			func(s *stats) []string { return []string{s.State} }),
		flag("filter_building", "1 while the Bloom filter is being built.",
			func(s *stats) bool { return s.Building }),
		gauge("filter_keys", "An estimate of the keys in the Bloom filter.",
			func(s *stats) int { return s.Keys }),
		gauge("filter_fill_ratio", "The Bloom filter's keys as a share of its Capacity.",
			func(s *stats) float64 { return s.Fill }),
		counter("filter_rejections_total", "Reads that the Bloom filter turned away.",
			func(s *stats) uint64 { return s.Rejections }),
		counter("filter_builds_total", "Builds of the Bloom filter that were finished.",
			func(s *stats) uint64 { return s.Builds }),
	}
}

func countsOf(warnings []tiered.Warning) counts {
	byKind := counts{}
	for _, w := range warnings {
		byKind[w.Kind] = w.Count
	}
	return byKind
}
