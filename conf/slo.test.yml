# Checks the burn rates and the alerts in slo.yml. To run the checks:
#
#   promtool test rules conf/slo.test.yml
#
# In `values`, `0+10x4` means five samples that start at 0 and rise by 10.

rule_files:
  - slo.yml

evaluation_interval: 1m

tests:
  - name: after two good hours, a tenth of the requests fail for 15 minutes
    interval: 1m
    input_series:
      - series: shmeter_http_requests_total{job="edge", host="shop", status="200"}
        values: 0+900x200
      - series: shmeter_http_requests_total{job="edge", host="shop", status="503"}
        values: 0x120 100+100x14 1500x65
      - series: shmeter_http_requests_total{job="edge", host="blog", status="200"}
        values: 0+500x200
      - series: shmeter_http_requests_total{job="edge", host="blog", status="404"}
        values: 0+500x200
      - series: shmeter_http_requests_total{job="edge", host="idle", status="200"}
        values: 7x200
    promql_expr_test:
      - expr: round(job_host:shmeter_slo_burn_rate:5m)
        eval_time: 130m
        exp_samples:
          - {labels: '{job="edge", host="shop", slo="availability"}', value: 100}
          - {labels: '{job="edge", host="blog", slo="availability"}', value: 0}
    alert_rule_test:
      - {alertname: ShmeterSloFastBurn, eval_time: 125m, exp_alerts: []}
      - alertname: ShmeterSloFastBurn
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: critical, job: edge, host: shop, slo: availability}
            exp_annotations:
              summary: >-
                shop is on course to spend its availability budget within 5 days.
                Find the route, and check its upstream.
      # The last hour is still bad, but the short windows show that the trouble is over.
      - {alertname: ShmeterSloFastBurn, eval_time: 170m, exp_alerts: []}

  - name: 1% of the requests fail all the time, which only the 6-hour window catches
    interval: 1m
    input_series:
      - series: shmeter_http_requests_total{job="edge", host="shop", status="200"}
        values: 0+990x30
      - series: shmeter_http_requests_total{job="edge", host="shop", status="500"}
        values: 0+10x30
    alert_rule_test:
      - alertname: ShmeterSloFastBurn
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: edge, host: shop, slo: availability}
            exp_annotations:
              summary: >-
                shop is on course to spend its availability budget within 5 days.
                Find the route, and check its upstream.

  - name: one host fails twice as often as it may, and another half as often
    interval: 1m
    input_series:
      - series: shmeter_http_requests_total{job="edge", host="shop", status="200"}
        values: 0+1996x70
      - series: shmeter_http_requests_total{job="edge", host="shop", status="500"}
        values: 0+4x70
      - series: shmeter_http_requests_total{job="edge", host="blog", status="200"}
        values: 0+1999x70
      - series: shmeter_http_requests_total{job="edge", host="blog", status="500"}
        values: 0+1x70
    alert_rule_test:
      - {alertname: ShmeterSloFastBurn, eval_time: 70m, exp_alerts: []}
      - {alertname: ShmeterSloSlowBurn, eval_time: 30m, exp_alerts: []}
      - alertname: ShmeterSloSlowBurn
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: edge, host: shop, slo: availability}
            exp_annotations:
              summary: >-
                shop is on course to miss its availability objective.
                Find the route, and plan a repair.

  - name: a fifth of the requests to one host are slow, with either spelling of the bound
    interval: 1m
    input_series:
      - series: shmeter_http_request_duration_seconds_count{job="edge", host="shop"}
        values: 0+100x20
      - series: shmeter_http_request_duration_seconds_bucket{job="edge", host="shop", le="1.0"}
        values: 0+80x20
      - series: shmeter_http_request_duration_seconds_bucket{job="edge", host="shop", le="10.0"}
        values: 0+100x20
      - series: shmeter_http_request_duration_seconds_bucket{job="edge", host="shop", le="100"}
        values: 0+100x20
      - series: shmeter_http_request_duration_seconds_count{job="edge", host="blog"}
        values: 0+100x20
      - series: shmeter_http_request_duration_seconds_bucket{job="edge", host="blog", le="1"}
        values: 0+100x20
    alert_rule_test:
      - alertname: ShmeterSloFastBurn
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: edge, host: shop, slo: latency}
            exp_annotations:
              summary: >-
                shop is on course to spend its latency budget within 5 days.
                Find the route, and check its upstream.
      - {alertname: ShmeterSloBucketMissing, eval_time: 20m, exp_alerts: []}

  - name: builtin_buckets without the threshold
    interval: 1m
    input_series:
      - series: shmeter_http_request_duration_seconds_count{job="edge", host="shop"}
        values: 0+100x20
      - series: shmeter_http_request_duration_seconds_bucket{job="edge", host="shop", le="2"}
        values: 0+100x20
    alert_rule_test:
      - alertname: ShmeterSloBucketMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: edge, host: shop, slo: latency}
            exp_annotations:
              summary: >-
                The latency of shop is not being measured.
                Add the threshold in slo.yml to builtin_buckets.
