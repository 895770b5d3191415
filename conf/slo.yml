# Prometheus rules for two service-level objectives (SLOs) for each host, with alerts on how fast each error
# budget is being spent. They assume the default metric prefix, `shmeter_`.
# docs/guides/monitor-and-alert.md explains them, and slo.test.yml tests them.
#
# The *error budget* is the share of requests that may be bad, such as 0.1% for an objective of 99.9%. The *burn
# rate* is the share that is bad, divided by that budget. At a burn rate of 1, the budget lasts exactly 30 days.

groups:
  - name: shmeter-slo
    rules:
      # The objectives. Change these two numbers to your own.
      - record: slo:shmeter_objective:ratio
        expr: vector(0.999)
        labels: {slo: availability}
      - record: slo:shmeter_objective:ratio
        expr: vector(0.99)
        labels: {slo: latency}

      # Availability: a request is bad if its status is a 5xx.
      - record: job_host:shmeter_slo_requests:rate5m
        expr: sum by (job, host) (rate(shmeter_http_requests_total[5m]))
        labels: {slo: availability}
      - record: job_host:shmeter_slo_bad_requests:rate5m
        expr: |
          sum by (job, host) (rate(shmeter_http_requests_total{status=~"5.."}[5m]))
          or 0 * sum by (job, host) (rate(shmeter_http_requests_total[5m]))
        labels: {slo: availability}

      # Latency: a request is bad if it takes longer than 1 second. Another threshold must be one of the
      # histogram's bounds. Prometheus 2 may store this bound as "1", and Prometheus 3 stores it as "1.0".
      - record: job_host:shmeter_slo_requests:rate5m
        expr: sum by (job, host) (rate(shmeter_http_request_duration_seconds_count[5m]))
        labels: {slo: latency}
      - record: job_host:shmeter_slo_bad_requests:rate5m
        expr: |
          sum by (job, host) (rate(shmeter_http_request_duration_seconds_count[5m]))
          - sum by (job, host) (rate(shmeter_http_request_duration_seconds_bucket{le=~`1|1\.0`}[5m]))
        labels: {slo: latency}

      # The burn rates. The longer windows add up the rates above, which is much cheaper than reading days of
      # every series, and still gives each request the same weight.
      - record: job_host:shmeter_slo_burn_rate:5m
        expr: |
          job_host:shmeter_slo_bad_requests:rate5m
          / (job_host:shmeter_slo_requests:rate5m > 0)
          / on (slo) group_left () (1 - slo:shmeter_objective:ratio)
      - record: job_host:shmeter_slo_burn_rate:30m
        expr: |
          sum_over_time(job_host:shmeter_slo_bad_requests:rate5m[30m])
          / (sum_over_time(job_host:shmeter_slo_requests:rate5m[30m]) > 0)
          / on (slo) group_left () (1 - slo:shmeter_objective:ratio)
      - record: job_host:shmeter_slo_burn_rate:1h
        expr: |
          sum_over_time(job_host:shmeter_slo_bad_requests:rate5m[1h])
          / (sum_over_time(job_host:shmeter_slo_requests:rate5m[1h]) > 0)
          / on (slo) group_left () (1 - slo:shmeter_objective:ratio)
      - record: job_host:shmeter_slo_burn_rate:6h
        expr: |
          sum_over_time(job_host:shmeter_slo_bad_requests:rate5m[6h])
          / (sum_over_time(job_host:shmeter_slo_requests:rate5m[6h]) > 0)
          / on (slo) group_left () (1 - slo:shmeter_objective:ratio)
      - record: job_host:shmeter_slo_burn_rate:3d
        expr: |
          sum_over_time(job_host:shmeter_slo_bad_requests:rate5m[3d])
          / (sum_over_time(job_host:shmeter_slo_requests:rate5m[3d]) > 0)
          / on (slo) group_left () (1 - slo:shmeter_objective:ratio)

      # Each alert needs a long window, which shows that the loss matters, and a short one, which shows that it
      # is still going on. Over 30 days, the three pairs stand for 2%, 5% and 10% of the budget.
      - alert: ShmeterSloFastBurn
        expr: |
          job_host:shmeter_slo_burn_rate:1h > 14.4 and job_host:shmeter_slo_burn_rate:5m > 14.4
          or job_host:shmeter_slo_burn_rate:6h > 6 and job_host:shmeter_slo_burn_rate:30m > 6
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.host }} is on course to spend its {{ $labels.slo }} budget within 5 days.
            Find the route, and check its upstream.

      - alert: ShmeterSloSlowBurn
        expr: job_host:shmeter_slo_burn_rate:3d > 1 and job_host:shmeter_slo_burn_rate:6h > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.host }} is on course to miss its {{ $labels.slo }} objective.
            Find the route, and plan a repair.

      - alert: ShmeterSloBucketMissing
        expr: job_host:shmeter_slo_requests:rate5m unless job_host:shmeter_slo_bad_requests:rate5m
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.slo }} of {{ $labels.host }} is not being measured.
            Add the threshold in slo.yml to builtin_buckets.
