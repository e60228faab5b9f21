// Package metrics exports a group's statistics to Prometheus.
//
// The collector takes one snapshot for each scrape, so it adds nothing to a
// read. Alert rules (alerts.yml) and a Grafana dashboard (dashboard.json) lie
// beside this package's source.
//
// The manual's docs/runbook.md has a section for each alert. The level alerts watch the automatic level, so setting a
// level by hand neither pages anyone nor hides a fault. Each stays on at the higher levels; an Alertmanager inhibition
// on job and group leaves only the highest. After changing the rules, run "promtool check rules metrics/alerts.yml".
//
// Only this package links the Prometheus client. Each instance reports its own figures, and no label holds a key, a
// tenant's name or a switch's reason.
//
// # Metrics of a group
//
//   - tiercache_level: the level in force: 0 normal, 1 warning, 2 error, 3 severe.
//   - tiercache_automatic_level: what it would be if it were not set by hand.
//   - tiercache_switch_on, by switch (level, rate, bypass-redis, static, pass-through): 1 while on; for the last two, on
//     any cache.
//   - tiercache_switches_unshared: switches that are on here and have yet to reach Redis.
//   - tiercache_budget_fleet_loads_per_second: Rate; 0 is no limit.
//   - tiercache_budget_share_loads_per_second: this instance's share of it.
//   - tiercache_budget_instances: what Rate is divided by.
//   - tiercache_budget_slots: MaxConcurrent.
//   - tiercache_loads_limit: how many loads may run at once at present; below MaxConcurrent while the database is
//     overloaded.
//   - tiercache_loads_running, tiercache_loads_waiting: slots taken, and loads waiting for one.
//   - tiercache_tenant_breakers_open: tenants whose own breakers are open; the admin page names the worst.
//   - tiercache_invalidated_tags_total, with the label "by" (self, others): invalidated tags.
//   - tiercache_pending_tags_total: own tags that went to the outbox.
//
// # Metrics of a cache
//
// These also have the label "cache". Only a cache with a Bloom filter has the filter's.
//
//   - tiercache_answers_total, by tier (l1, l2, source, fallback): reads, key by key; a tier's not-found is an answer.
//   - tiercache_stale_answers_total: the part of the answers that was stale.
//   - tiercache_early_renewals_total: entries in use that were replaced before they expired.
//   - tiercache_cache_lag_seconds: for how long writes to the cache may have gone unheard; 0 while all is well.
//   - tiercache_checks_total, by outcome (same, changed, failed, no_loader): entries in use that were due to be loaded
//     again for that reason, key by key.
//   - tiercache_checks_waiting: keys that are due for a check, and wait for the database to have room.
//   - tiercache_reads_past_max_lag_total: reads that nothing cached could answer because of MaxLag.
//   - tiercache_read_errors_total: reads that ended with another error than not-found, cancellations included.
//   - tiercache_shared_reads_total: reads that joined another's fetch or load.
//   - tiercache_soft_timeouts_total: stale answers that SoftTimeout caused.
//   - tiercache_unshared_reads_total: reads that loaded for themselves, as under NoStore.
//   - tiercache_misses_total: calls of GetIfPresent that found nothing.
//   - tiercache_invalid_keys_total: reads that ValidKey turned away.
//   - tiercache_loads_total, by outcome (found, not_found, failed, timed_out, panicked): calls of the loaders; a batch
//     is one.
//   - tiercache_load_duration_seconds: histogram of those calls, 100 µs to 10 s.
//   - tiercache_load_refusals_total, by reason (rate, concurrency, abandoned, breaker, level, static, lease_wait,
//     backoff, backlog): loads that were not made; tiered.RefusalStats explains the reasons, and the read may still
//     have had a stale or fallback answer.
//   - tiercache_keys_backing_off: keys that are not loaded at present, because their loads fail while others succeed.
//   - tiercache_breaker_state, by state (closed, open, half-open): 1 for the state of the database's breaker.
//   - tiercache_cache_optional, tiercache_cache_static: 1 if the cache is Optional, and while it is static.
//   - tiercache_writes_total, by kind (set, delete, clear): this instance's writes.
//   - tiercache_pending_writes_total: the part of them that went to the outbox.
//   - tiercache_dropped_by_tag_total, by tier (l1, l2): entries found with an invalidated tag.
//   - tiercache_rejected_values_total, by reason (undecodable, unstorable, outdated): entries in Redis that were
//     damaged or of another schema; values that were too long or too deep; older versions.
//   - tiercache_warnings_total, by kind: warnings about the cache; a kind appears with its first.
//   - tiercache_audited_answers_total, by verdict (right, wrong, skipped): with Audit, sampled answers; the share of
//     right ones is right / (right + wrong).
//   - tiercache_l1_entries, tiercache_l1_size_bytes: L1's contents; the size is 0 under MaxEntries.
//   - tiercache_l1_fill_ratio: the share of L1's capacity in use.
//   - tiercache_l1_evictions_total: entries evicted or refused for lack of room.
//   - tiercache_l1_capacity, by unit (bytes, entries): L1's budget.
//   - tiercache_l1_evicted_age_seconds: the typical age of the entries evicted within the last minute, or 0.
//   - tiercache_l1_too_small: 1 while many misses are of keys that L1 keeps evicting before they expire.
//   - tiercache_filter_state, by state (ready, unbuilt, incomplete, cut-off, too-old): 1 for its state; only a ready
//     filter turns keys away.
//   - tiercache_filter_keys, tiercache_filter_fill_ratio: an estimate of its keys, and their share of its capacity.
//   - tiercache_filter_rejections_total: reads that it turned away.
//   - tiercache_filter_building, tiercache_filter_builds_total: 1 during a build, and builds finished.
//
// # Metrics of Redis
//
// A group without Redis has none of these.
//
//   - tiercache_redis_up: 1 while Redis is in use with all of its shards, also under bypass-redis.
//   - tiercache_redis_shard_up, by address: 1 while that master is in use; a Cluster has several.
//   - tiercache_redis_shard_slow, by address: 1 while that master is in use, but slow.
//   - tiercache_redis_shard_ping_seconds, by address: the median of its recent pings; 0 while it is out of use.
//   - tiercache_redis_shard_failures_total, by address: timeouts and broken connections of that master.
//   - tiercache_redis_round_trip_duration_seconds: histogram of round trips; one may carry many callers' commands.
//   - tiercache_redis_failures_total: timeouts and broken connections.
//   - tiercache_redis_refusals_total: requests turned down, for an ACL or for lack of memory.
//   - tiercache_redis_losses_total: times that Redis came back empty, or lost writes that could not be replayed.
//   - tiercache_redis_replays_total: times that Redis lost writes and the fleet replayed them.
//   - tiercache_redis_replayed_writes_total: keys and Clears that this instance replayed.
//   - tiercache_outbox_bytes: memory taken by the writes that Redis has yet to get.
//   - tiercache_outbox_writes: writes that Redis has yet to get.
//   - tiercache_invalidations_total, by direction (sent, received): entries of the invalidation log.
//   - tiercache_log_following: 1 while this instance hears of the others' writes.
//   - tiercache_log_lag_seconds: for how long the writes in the log may have gone unheard; 0 while all is well.
//   - tiercache_log_gaps_total: times that this instance missed part of the log.
//
// # Metrics of a feed
//
// These come from [NewFeedCollector].
//
//   - tiercache_feed_active, tiercache_feed_fault: 1 on the instance that reads the slot, and during a fault.
//   - tiercache_feed_lag_seconds: for how long the feed may have missed writes to any of its caches; 0 while all is
//     well.
//   - tiercache_feed_held_wal_bytes: WAL that the slot holds back.
//   - tiercache_feed_rows_total, tiercache_feed_unmapped_rows_total: changed rows read, and those that could not be
//     read or on which a rule failed.
//   - tiercache_feed_clears_total: caches that the feed cleared.
//
// # Source files
//
// families.go lists a group's metrics and feed.go a feed's, so a new metric is a line in one of them. table.go turns
// such a list into Prometheus series, and collector.go takes the snapshots.
package metrics
