# Example alert rules for Trimtab itself. They expect a scrape job named "trimtab"; see docs/monitoring.md.
# Every web process gives the same answer, so the rules take max() or min() and fire once.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabDown
        expr: absent(up{job="trimtab"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process answers, the database is away, or the scrape token has lapsed.

      - alert: TrimtabBlind
        expr: max(trimtab_blind) == 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Trimtab cannot tell what is wrong in the fleet. /healthz/full says why.

      - alert: TrimtabProcessStopped
        expr: max by (process) (trimtab_process_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Trimtab's {{ $labels.process }} has no pulse.

      - alert: TrimtabQueueUnserved
        expr: min by (queue) (trimtab_queue_age_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No worker serves the queue {{ $labels.queue }}.

      - alert: TrimtabAlertingDown
        expr: max(trimtab_alerting_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Trimtab's own alerts reach nobody. Its system page says why.

      - alert: TrimtabWorkWaiting
        expr: max by (queue) (trimtab_queue_oldest_waiting_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Work in the queue {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.

      - alert: TrimtabDeliveryFailed
        expr: max by (channel) (delta(trimtab_deliveries{state="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A delivery by {{ $labels.channel }} was refused for good.

      - alert: TrimtabSyncLagging
        expr: max(trimtab_sync_lag_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An agent has differed from the server for {{ $value | humanizeDuration }}.

      - alert: TrimtabManyHostsSilent
        expr: max(trimtab_hosts{status="silent"}) / sum(max by (status) (trimtab_hosts)) > 0.3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the hosts are silent."

      - alert: TrimtabCriticalFindings
        expr: max by (kind) (trimtab_findings_open{severity="critical"} - trimtab_findings_in_maintenance) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Findings of the kind {{ $labels.kind }} have been open for half an hour.

      - alert: TrimtabRestoreHeld
        expr: max(trimtab_restore_held) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A restored server still holds runs, builds and removals.
