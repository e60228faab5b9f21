# Prometheus alert rules for tiercache. Each alert has a section in docs/runbook.md.
groups:
  - name: tiercache
    rules:
      - alert: TiercacheLevelWarning
        # Over a minute, so that a level that keeps rising and falling counts as raised.
        expr: max by (job, group) (max_over_time(tiercache_automatic_level[1m])) >= 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: loads fail or exceed the budget, or Redis is not in use"
      - alert: TiercacheLevelError
        expr: max by (job, group) (tiercache_automatic_level) >= 2
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }}: the database is failing or overloaded"
      - alert: TiercacheLevelSevere
        expr: max by (job, group) (tiercache_automatic_level) == 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }}: Redis and the database are both down"
      - alert: TiercacheReadsFailing
        expr: |
          sum by (job, group, cache) (rate(tiercache_read_errors_total[5m]))
            > 0.01 * sum by (job, group, cache) (rate(tiercache_answers_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.cache }}: reads end in errors"
      - alert: TiercacheBreakerOpen
        expr: min by (job, group, cache) (tiercache_breaker_state{state="closed"}) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.cache }}: the database's breaker is open"
      - alert: TiercacheBudgetExhausted
        expr: sum by (job, group, reason) (rate(tiercache_load_refusals_total{reason=~"rate|concurrency"}[2m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: loads are refused by the {{ $labels.reason }} limit"
      - alert: TiercacheDatabaseOverloaded
        # Over a minute, since the limit rises now and then to find out whether the database can take more.
        expr: min by (job, group) (min_over_time(tiercache_loads_limit[1m]) < tiercache_budget_slots)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: the database is overloaded, so an instance runs only {{ $value }} loads at once"
      - alert: TiercacheTenantFailing
        expr: max by (job, group) (max_over_time(tiercache_tenant_breakers_open[1m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: the loads of {{ $value }} tenants keep failing; the admin page names them"
      - alert: TiercacheRedisSlow
        expr: max by (job, group, address) (tiercache_redis_shard_ping_seconds and tiercache_redis_shard_slow == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: Redis at {{ $labels.address }} takes {{ $value | humanizeDuration }} to answer"
      - alert: TiercacheRedisDown
        expr: min by (job, group) (tiercache_redis_up) == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: an instance cannot use Redis"
      - alert: TiercacheRedisRefusing
        expr: sum by (job, group) (increase(tiercache_redis_refusals_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: Redis turns commands down"
      - alert: TiercacheRedisLostData
        expr: sum by (job, group) (increase(tiercache_redis_losses_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: Redis came back empty or with an older history"
      - alert: TiercacheLogBehind
        expr: tiercache_log_following == 0 and tiercache_redis_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.instance }} does not hear of the others' writes"
      - alert: TiercacheLogGaps
        expr: increase(tiercache_log_gaps_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.instance }} keeps missing part of the invalidation log"
      - alert: TiercacheOutboxStuck
        expr: tiercache_outbox_writes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: {{ $labels.instance }} has {{ $value }} writes that Redis has yet to get"
      - alert: TiercacheValuesUnstorable
        expr: sum by (job, group, cache) (increase(tiercache_rejected_values_total{reason="unstorable"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.cache }}: some values cannot be cached"
      - alert: TiercacheWarning
        # A kind's series begins at 1, which increase alone would not see.
        expr: >
          increase(tiercache_warnings_total[1h]) > 0
          or (tiercache_warnings_total unless tiercache_warnings_total offset 1h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.cache }}: {{ $labels.kind }}"
      - alert: TiercacheFilterNotReady
        expr: min by (job, group, cache) (tiercache_filter_state{state="ready"}) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}/{{ $labels.cache }}: the Bloom filter lets every read through"
      - alert: TiercacheSwitchLeftOn
        expr: max by (job, group, switch) (tiercache_switch_on) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.group }}: the {{ $labels.switch }} switch has been on for an hour"
      - alert: TiercacheFeedBehind
        # The least, because an instance that is cut off from Redis reports a growing lag.
        expr: |
          min by (job, group, slot) (tiercache_feed_lag_seconds) > 30
            or max by (job, group, slot) (tiercache_feed_held_wal_bytes) > 4 * 2^30
            or max by (job, group, slot) (tiercache_feed_fault) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }}: the feed on slot {{ $labels.slot }} is behind or has a fault"
