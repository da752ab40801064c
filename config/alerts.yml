# Prometheus alert rules for the metrics on Flower's /metrics. Name this file under `rule_files`.
#
# Every Flower of an app reports the same ledger, so `max by` keeps a second one from doubling an alert.
groups:
  - name: onward
    rules:
      - alert: OnwardNotReporting
        expr: absent(onward_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Flower is being scraped, so none of Onward's other alerts can fire

      - alert: OnwardLedgerDown
        expr: max by (app) (onward_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Flower cannot read the Redis of {{ $labels.app }}"

      - alert: OnwardRedisFilling
        expr: min by (app) (onward_redis_full_in_seconds) < 6 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "At this rate the Redis of {{ $labels.app }} is full in {{ $value | humanizeDuration }}"

      - alert: OnwardRedisNearlyFull
        expr: |
          max by (app) (onward_redis_used_bytes / onward_redis_limit_bytes) > 0.9
            or min by (app) (onward_redis_full_in_seconds) < 900
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The Redis of {{ $labels.app }} will soon refuse submits; purge runs, shorten retention or add memory"

      - alert: OnwardRedisEvicted
        expr: max by (app) (onward_redis_evicted) == 1
        labels: {severity: critical}
        annotations:
          summary: "The Redis of {{ $labels.app }} has evicted keys, so submits are refused; see `onward doctor`"

      - alert: OnwardQueueUnserved
        expr: max by (app, queue) (onward_queue_depth > 0 and onward_queue_processes == 0)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Work waits in {{ $labels.queue }} of {{ $labels.app }}, and no worker serves that queue"

      - alert: OnwardQueueBehind
        expr: max by (app, queue) (onward_queue_age_seconds > 300 and onward_queue_paused == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The oldest work in {{ $labels.queue }} of {{ $labels.app }} has waited {{ $value | humanizeDuration }}"

      - alert: OnwardRunsFailing
        expr: |
          max by (app, flow) (
            sum without (status) (rate(onward_runs_ended_total{status="FAILED"}[10m]))
              / sum without (status) (rate(onward_runs_ended_total[10m]))
          ) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the runs of {{ $labels.flow }} fail"

      - alert: OnwardDeadLetters
        expr: max by (app, flow) (onward_dead_letters) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.flow }} has {{ $value }} dead letters; replay or discard them at /dead-letters"

      - alert: OnwardLivingOnFallbacks
        expr: |
          max by (app, flow, step) (
            sum without (role) (rate(onward_attempts_total{role="fallback", kind="success"}[15m]))
              / sum without (role) (rate(onward_attempts_total{role=~"run|fallback", kind="success"}[15m]))
          ) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Fallbacks give {{ $value | humanizePercentage }} of the answers of {{ $labels.flow }}.{{ $labels.step }}"

      - alert: OnwardBreakerOpen
        expr: max by (app, flow, step) (onward_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.flow }}.{{ $labels.step }} is open"

      - alert: OnwardDrillFailed
        expr: max by (app, flow, step, fallback) (onward_drill_passed) == 0
        labels: {severity: warning}
        annotations:
          summary: "The fallback {{ $labels.fallback }} of {{ $labels.flow }}.{{ $labels.step }} failed its last drill"
