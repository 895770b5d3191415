# Prometheus alerts for shmeter. They assume the default metric prefix, `shmeter_`.
# docs/guides/monitor-and-alert.md says what to do about each alert, and alerts.test.yml tests them.
#
# The alerts on rare events do not use increase(), because it misses a counter that is already above 0
# at its first scrape, as can happen on a new host. Instead they fire if the counter is above 0, and
# differs from its value 10 minutes ago.

groups:
  - name: shmeter-traffic
    rules:
      - alert: ShmeterDown
        expr: up{job="shmeter"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot be scraped.
            Check that it runs, and read its log.

      - alert: ShmeterServerErrors
        expr: |
          sum by (job, host, route) (rate(shmeter_http_requests_total{status=~"5.."}[5m]))
          / sum by (job, host, route) (rate(shmeter_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: >-
            Over 5% of the requests to {{ $labels.host }} {{ $labels.route }} fail.
            Check its upstream.

      - alert: ShmeterUpstreamServerDown
        # A dead server shows 1 from the end of its fail_timeout until the next request is sent to it.
        expr: min_over_time(shmeter_upstream_server_up[1m]) == 0 unless shmeter_upstream_server_disabled
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot use {{ $labels.server }} of {{ $labels.upstream }}.
            Mend that server, or take it out of the conf.

      - alert: ShmeterUpstreamServerSlow
        # This compares mean latencies above 0.1 s, among the servers that get over 0.1 requests a second.
        expr: |
          rate(shmeter_upstream_server_duration_seconds_sum[10m])
          / (rate(shmeter_upstream_server_duration_seconds_count[10m]) > 0.1) > 0.1
          > ignoring (server) group_left 3 * min without (server) (
            rate(shmeter_upstream_server_duration_seconds_sum[10m])
            / (rate(shmeter_upstream_server_duration_seconds_count[10m]) > 0.1)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.server }} is over three times as slow as another server of {{ $labels.upstream }}.
            Check its load, or lower its weight.

      - alert: ShmeterIncompleteResponses
        expr: |
          sum by (job, host, route) (rate(shmeter_http_incomplete_responses_total{cause!="client"}[5m]))
          / sum by (job, host, route) (rate(shmeter_http_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Over 1% of the responses from {{ $labels.host }} {{ $labels.route }} are cut short.
            Check its upstream, and proxy_read_timeout.

      - alert: ShmeterRoutesOverflow
        expr: increase(shmeter_http_route_overflows_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} counts requests under the route "other".
            Give the routes fewer values, or raise max_routes.

  - name: shmeter-certificates
    rules:
      - alert: ShmeterCertificateExpiring
        expr: shmeter_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: >-
            The certificate of {{ $labels.subject }} in {{ $labels.file }} has under 14 days left.
            Renew it, and reload.

      - alert: ShmeterCertificateCritical
        expr: shmeter_tls_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: {severity: critical}
        annotations:
          summary: >-
            The certificate of {{ $labels.subject }} in {{ $labels.file }} has under 2 days left, or has expired.
            Renew it, and reload.

  - name: shmeter-limits
    rules:
      - alert: ShmeterLimitZoneFull
        expr: |
          shmeter_limit_overflows_total > 0
          unless shmeter_limit_overflows_total == last_over_time(shmeter_limit_overflows_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            The limit zone {{ $labels.zone }} of {{ $labels.instance }} is full, so new clients share one limit.
            Raise its size, or that of shm_zone.

      - alert: ShmeterQuotaFault
        expr: shmeter_quota_faults == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot keep the quota {{ $labels.quota }} exact ({{ $labels.fault }}).
            Bring Redis back, or enlarge the zone.

      - alert: ShmeterTokensNotMetered
        # Clients that leave cut some replies short on any service, so that reason is left to the dashboard.
        expr: increase(shmeter_metric_errors_total{metric="llm_usage", reason!="cut_short"}[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} could not meter the tokens of some LLM requests ({{ $labels.reason }}).
            Read its log, because those tokens are not billed.

  - name: shmeter-processes
    rules:
      - alert: ShmeterReloadFailed
        expr: shmeter_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} refused a reload, and runs its old conf.
            Mend what its log names, and reload before it restarts.

      - alert: ShmeterWorkerRestarted
        expr: |
          shmeter_worker_restarts_total > 0
          unless shmeter_worker_restarts_total == last_over_time(shmeter_worker_restarts_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            A {{ $labels.role }} of {{ $labels.instance }} died and was replaced.
            Look in its log, and in the kernel's for a lack of memory.

      - alert: ShmeterLogLinesDropped
        expr: |
          shmeter_log_lines_dropped_total > 0
          unless shmeter_log_lines_dropped_total == last_over_time(shmeter_log_lines_dropped_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.log }} log of {{ $labels.instance }} drops lines.
            Check its disk, or the program that reads it.

      - alert: ShmeterWriterStalled
        expr: shmeter_zone_stalled_writers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A stopped writer keeps {{ $labels.instance }} from reusing space.
            Continue or kill the pid that its log names.

      - alert: ShmeterDescriptorsRunningOut
        expr: shmeter_process_fd_usage_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            A {{ $labels.role }} of {{ $labels.instance }} uses over 80% of its file descriptors.
            Raise worker_rlimit_nofile, or add writers.

  - name: shmeter-zone
    rules:
      - alert: ShmeterZoneFilling
        expr: shmeter_zone_used_bytes / shmeter_zone_size_bytes > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The zone of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.
            Give its largest metric an expire, or raise the shm_zone size and restart.

      - alert: ShmeterOverflow
        expr: |
          shmeter_metric_errors_total{reason=~"series_limit|zone_full"} > 0
          unless shmeter_metric_errors_total == last_over_time(shmeter_metric_errors_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.metric }} on {{ $labels.instance }} has no room for new series ({{ $labels.reason }}).
            Drop a label, set expire, or raise the limit.

      - alert: ShmeterWritesDropped
        expr: |
          shmeter_metric_errors_total{reason!~"series_limit|zone_full", metric!="llm_usage"} > 0
          unless shmeter_metric_errors_total == last_over_time(shmeter_metric_errors_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.metric }} on {{ $labels.instance }} drops writes ({{ $labels.reason }}).
            Change what its log says.

  - name: shmeter-store
    rules:
      - alert: ShmeterFlushStalled
        expr: time() - shmeter_flush_last_success_timestamp_seconds > 120
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot flush.
            Bring Redis back, and keep the zone, where the changes wait.

      - alert: ShmeterSinkFailing
        expr: |
          sum by (job, metric) (increase(shmeter_sink_errors_total[15m])) > 0
          unless sum by (job, metric) (increase(shmeter_shipped_rows_total[15m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The sink takes no rows of {{ $labels.metric }}.
            Mend it before they fill the store.

      - alert: ShmeterUsageDrift
        expr: |
          shmeter_usage_drift_corrections_total > 0
          unless shmeter_usage_drift_corrections_total == last_over_time(shmeter_usage_drift_corrections_total[1h] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} corrected the usage ledger.
            Poll again before you invoice, and check whether Redis has lost or evicted keys.

      - alert: ShmeterPushFailing
        expr: shmeter_push_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot push to {{ $labels.target }}.
            Check that target, and read its answer in shmeter's log.

      - alert: ShmeterInstancesMissing
        expr: shmeter_usage_missing_instances > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} expects a host that is not in the usage ledger.
            Start that host, or take it out of expect_instances.
