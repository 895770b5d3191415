# Checks that each alert in alerts.yml fires when it should, and is quiet otherwise. To run the checks:
#
#   promtool test rules conf/alerts.test.yml
#
# In `values`, `1x4` means five samples of the value 1, and `_x4` means four missing samples.

rule_files:
  - alerts.yml

evaluation_interval: 1m

tests:
  - name: a target of this job that stays down
    interval: 1m
    input_series:
      - series: up{job="shmeter", instance="a"}
        values: 1 0 1 1 0x10
      - series: up{job="other", instance="b"}
        values: 0x14
    alert_rule_test:
      - {alertname: ShmeterDown, eval_time: 1m, exp_alerts: []}
      - alertname: ShmeterDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, job: shmeter, instance: a}
            exp_annotations:
              summary: >-
                a cannot be scraped.
                Check that it runs, and read its log.

  - name: a route on which a tenth of the requests fail, and one with a hundredth and many 404s
    interval: 1m
    input_series:
      - series: shmeter_http_requests_total{host="shop", route="cart", status="200"}
        values: 0+90x20
      - series: shmeter_http_requests_total{host="shop", route="cart", status="502"}
        values: 0+10x20
      - series: shmeter_http_requests_total{host="shop", route="home", status="200"}
        values: 0+49x20
      - series: shmeter_http_requests_total{host="shop", route="home", status="404"}
        values: 0+50x20
      - series: shmeter_http_requests_total{host="shop", route="home", status="500"}
        values: 0+1x20
    alert_rule_test:
      - {alertname: ShmeterServerErrors, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterServerErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, host: shop, route: cart}
            exp_annotations:
              summary: >-
                Over 5% of the requests to shop cart fail.
                Check its upstream.

  - name: a server that blips, and then stays down
    interval: 1m
    input_series:
      - series: shmeter_upstream_server_up{instance="a", upstream="app", server="one"}
        values: 1 0 0 1x6 0x10
    alert_rule_test:
      - {alertname: ShmeterUpstreamServerDown, eval_time: 2m, exp_alerts: []}
      - {alertname: ShmeterUpstreamServerDown, eval_time: 9m, exp_alerts: []}
      - alertname: ShmeterUpstreamServerDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, upstream: app, server: one}
            exp_annotations:
              summary: >-
                a cannot use one of app.
                Mend that server, or take it out of the conf.

  - name: a dead server that shows as up between its trial requests
    interval: 30s
    input_series:
      - series: shmeter_upstream_server_up{instance="a", upstream="app", server="one"}
        values: 0 0 1 0 0 1 0 0 1 0 0 1 0 0
    alert_rule_test:
      - alertname: ShmeterUpstreamServerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, upstream: app, server: one}
            exp_annotations:
              summary: >-
                a cannot use one of app.
                Mend that server, or take it out of the conf.

  - name: a reload that fails, until one succeeds
    interval: 1m
    input_series:
      - series: shmeter_config_last_reload_successful{instance="a"}
        values: 1 0x9 1x9
    alert_rule_test:
      - {alertname: ShmeterReloadFailed, eval_time: 3m, exp_alerts: []}
      - alertname: ShmeterReloadFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                a refused a reload, and runs its old conf.
                Mend what its log names, and reload before it restarts.
      - {alertname: ShmeterReloadFailed, eval_time: 19m, exp_alerts: []}

  - name: a worker that dies once
    interval: 1m
    input_series:
      - series: shmeter_worker_restarts_total{instance="a", role="writer"}
        values: 0x14 1x20
    alert_rule_test:
      - {alertname: ShmeterWorkerRestarted, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterWorkerRestarted
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, role: writer}
            exp_annotations:
              summary: >-
                A writer of a died and was replaced.
                Look in its log, and in the kernel's for a lack of memory.
      - {alertname: ShmeterWorkerRestarted, eval_time: 26m, exp_alerts: []}

  - name: an access log that drops lines once
    interval: 1m
    input_series:
      - series: shmeter_log_lines_dropped_total{instance="a", log="access"}
        values: 0x14 500x20
    alert_rule_test:
      - {alertname: ShmeterLogLinesDropped, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterLogLinesDropped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, log: access}
            exp_annotations:
              summary: >-
                The access log of a drops lines.
                Check its disk, or the program that reads it.
      - {alertname: ShmeterLogLinesDropped, eval_time: 26m, exp_alerts: []}

  - name: a writer that stays stopped
    interval: 1m
    input_series:
      - series: shmeter_zone_stalled_writers{instance="a"}
        values: 0x9 1x10
    alert_rule_test:
      - {alertname: ShmeterWriterStalled, eval_time: 9m, exp_alerts: []}
      - {alertname: ShmeterWriterStalled, eval_time: 12m, exp_alerts: []}
      - alertname: ShmeterWriterStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                A stopped writer keeps a from reusing space.
                Continue or kill the pid that its log names.

  - name: a zone that passes four fifths
    interval: 1m
    input_series:
      - series: shmeter_zone_size_bytes{instance="a"}
        values: 100x40
      - series: shmeter_zone_used_bytes{instance="a"}
        values: 79x19 85x20
    alert_rule_test:
      - {alertname: ShmeterZoneFilling, eval_time: 19m, exp_alerts: []}
      - {alertname: ShmeterZoneFilling, eval_time: 25m, exp_alerts: []}
      - alertname: ShmeterZoneFilling
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                The zone of a is 85% full.
                Give its largest metric an expire, or raise the shm_zone size and restart.

  - name: a metric that overflows for a while
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="hits", reason="series_limit"}
        values: 0x14 3 7x20
      - series: shmeter_metric_errors_total{instance="a", metric="hits", reason="bad_value"}
        values: 0x35
    alert_rule_test:
      - {alertname: ShmeterOverflow, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterOverflow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, metric: hits, reason: series_limit}
            exp_annotations:
              summary: >-
                hits on a has no room for new series (series_limit).
                Drop a label, set expire, or raise the limit.
      - {alertname: ShmeterWritesDropped, eval_time: 16m, exp_alerts: []}
      - {alertname: ShmeterOverflow, eval_time: 27m, exp_alerts: []}

  - name: a zone that was full before the first scrape
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="hits", reason="zone_full"}
        values: _x15 9x20
    alert_rule_test:
      - alertname: ShmeterOverflow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, metric: hits, reason: zone_full}
            exp_annotations:
              summary: >-
                hits on a has no room for new series (zone_full).
                Drop a label, set expire, or raise the limit.
      - {alertname: ShmeterOverflow, eval_time: 26m, exp_alerts: []}

  - name: an old count that comes back unchanged after downtime
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="hits", reason="zone_full"}
        values: 9x14 _x30 9x10
    alert_rule_test:
      - {alertname: ShmeterOverflow, eval_time: 47m, exp_alerts: []}

  - name: a bad value, in a new zone whose count is below the old one's
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="hits", reason="bad_value"}
        values: 50x14 2x20
    alert_rule_test:
      - {alertname: ShmeterWritesDropped, eval_time: 14m, exp_alerts: []}
      - alertname: ShmeterWritesDropped
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, metric: hits, reason: bad_value}
            exp_annotations:
              summary: >-
                hits on a drops writes (bad_value).
                Change what its log says.
      - {alertname: ShmeterOverflow, eval_time: 16m, exp_alerts: []}

  - name: a flush that stops, and catches up
    interval: 1m
    input_series:
      - series: shmeter_flush_last_success_timestamp_seconds{instance="a"}
        values: 0+60x9 540x9 1200+60x5
    alert_rule_test:
      - {alertname: ShmeterFlushStalled, eval_time: 9m, exp_alerts: []}
      - {alertname: ShmeterFlushStalled, eval_time: 13m, exp_alerts: []}
      - alertname: ShmeterFlushStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: >-
                a cannot flush.
                Bring Redis back, and keep the zone, where the changes wait.
      - {alertname: ShmeterFlushStalled, eval_time: 21m, exp_alerts: []}

  - name: a store that has never been reached
    interval: 1m
    input_series:
      - series: shmeter_flush_last_success_timestamp_seconds{instance="a"}
        values: 0x10
    alert_rule_test:
      - alertname: ShmeterFlushStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: >-
                a cannot flush.
                Bring Redis back, and keep the zone, where the changes wait.

  - name: a sink that fails on one host while another ships, and then on all
    interval: 1m
    input_series:
      - series: shmeter_sink_errors_total{instance="a", metric="hits"}
        values: 0+1x50
      - series: shmeter_shipped_rows_total{instance="a", metric="hits"}
        values: 0x50
      - series: shmeter_shipped_rows_total{instance="b", metric="hits"}
        values: 0+5x20 100x29
    alert_rule_test:
      - {alertname: ShmeterSinkFailing, eval_time: 20m, exp_alerts: []}
      - alertname: ShmeterSinkFailing
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: critical, metric: hits}
            exp_annotations:
              summary: >-
                The sink takes no rows of hits.
                Mend it before they fill the store.

  - name: a sink with nothing to take
    interval: 1m
    input_series:
      - series: shmeter_sink_errors_total{instance="a", metric="hits"}
        values: 4x30
      - series: shmeter_shipped_rows_total{instance="a", metric="hits"}
        values: 9x30
    alert_rule_test:
      - {alertname: ShmeterSinkFailing, eval_time: 30m, exp_alerts: []}

  - name: drift on one host, and on a new one before its first scrape
    interval: 1m
    input_series:
      - series: shmeter_usage_drift_corrections_total{instance="a"}
        values: 0x14 1x20
      - series: shmeter_usage_drift_corrections_total{instance="b"}
        values: _x15 2x20
    alert_rule_test:
      - {alertname: ShmeterUsageDrift, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterUsageDrift
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                a corrected the usage ledger.
                Poll again before you invoice, and check whether Redis has lost or evicted keys.
          - exp_labels: {severity: warning, instance: b}
            exp_annotations:
              summary: >-
                b corrected the usage ledger.
                Poll again before you invoice, and check whether Redis has lost or evicted keys.
      - {alertname: ShmeterUsageDrift, eval_time: 26m, exp_alerts: []}

  - name: of four servers, one is slow, one is a little slower than the best, and one is slow but hardly used
    interval: 1m
    input_series:
      - series: shmeter_upstream_server_duration_seconds_count{instance="a", upstream="app", server="fast"}
        values: 0+100x20
      - series: shmeter_upstream_server_duration_seconds_sum{instance="a", upstream="app", server="fast"}
        values: 0+10x20
      - series: shmeter_upstream_server_duration_seconds_count{instance="a", upstream="app", server="fair"}
        values: 0+100x20
      - series: shmeter_upstream_server_duration_seconds_sum{instance="a", upstream="app", server="fair"}
        values: 0+20x20
      - series: shmeter_upstream_server_duration_seconds_count{instance="a", upstream="app", server="slow"}
        values: 0+100x20
      - series: shmeter_upstream_server_duration_seconds_sum{instance="a", upstream="app", server="slow"}
        values: 0+90x20
      - series: shmeter_upstream_server_duration_seconds_count{instance="a", upstream="app", server="rare"}
        values: 0+1x20
      - series: shmeter_upstream_server_duration_seconds_sum{instance="a", upstream="app", server="rare"}
        values: 0+5x20
    alert_rule_test:
      - {alertname: ShmeterUpstreamServerSlow, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterUpstreamServerSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, upstream: app, server: slow}
            exp_annotations:
              summary: >-
                slow is over three times as slow as another server of app.
                Check its load, or lower its weight.

  - name: responses that the upstream cuts short, and others whose clients leave
    interval: 1m
    input_series:
      - series: shmeter_http_requests_total{host="shop", route="chat"}
        values: 0+100x20
      - series: shmeter_http_incomplete_responses_total{host="shop", route="chat", cause="upstream"}
        values: 0+5x20
      - series: shmeter_http_requests_total{host="shop", route="video"}
        values: 0+100x20
      - series: shmeter_http_incomplete_responses_total{host="shop", route="video", cause="client"}
        values: 0+50x20
    alert_rule_test:
      - {alertname: ShmeterIncompleteResponses, eval_time: 5m, exp_alerts: []}
      - alertname: ShmeterIncompleteResponses
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, host: shop, route: chat}
            exp_annotations:
              summary: >-
                Over 1% of the responses from shop chat are cut short.
                Check its upstream, and proxy_read_timeout.

  - name: routes that overflow once, and later all the time
    interval: 1m
    input_series:
      - series: shmeter_http_route_overflows_total{instance="a"}
        values: 0 5x40 6+1x40
    alert_rule_test:
      - {alertname: ShmeterRoutesOverflow, eval_time: 35m, exp_alerts: []}
      - alertname: ShmeterRoutesOverflow
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                a counts requests under the route "other".
                Give the routes fewer values, or raise max_routes.

  - name: a certificate that comes within 14 days of its end, and is renewed
    interval: 1m
    input_series:
      - series: shmeter_tls_certificate_expiry_timestamp_seconds{instance="a", file="shop.pem", subject="shop"}
        values: 1209900x10 7776000x10
    alert_rule_test:
      - {alertname: ShmeterCertificateExpiring, eval_time: 4m, exp_alerts: []}
      - {alertname: ShmeterCertificateExpiring, eval_time: 15m, exp_alerts: []}
      - alertname: ShmeterCertificateExpiring
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, file: shop.pem, subject: shop}
            exp_annotations:
              summary: >-
                The certificate of shop in shop.pem has under 14 days left.
                Renew it, and reload.

  - name: a certificate that comes within 2 days of its end
    interval: 1m
    input_series:
      - series: shmeter_tls_certificate_expiry_timestamp_seconds{instance="a", file="shop.pem", subject="shop"}
        values: 173100x10
    alert_rule_test:
      - {alertname: ShmeterCertificateCritical, eval_time: 4m, exp_alerts: []}
      - alertname: ShmeterCertificateCritical
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, file: shop.pem, subject: shop}
            exp_annotations:
              summary: >-
                The certificate of shop in shop.pem has under 2 days left, or has expired.
                Renew it, and reload.

  - name: a writer whose descriptors peak, and later stay high
    interval: 1m
    input_series:
      - series: shmeter_process_fd_usage_ratio{instance="a", role="writer"}
        values: 0.1 0.9 0.1 0.5x5 0.85x10
    alert_rule_test:
      - {alertname: ShmeterDescriptorsRunningOut, eval_time: 7m, exp_alerts: []}
      - alertname: ShmeterDescriptorsRunningOut
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, role: writer}
            exp_annotations:
              summary: >-
                A writer of a uses over 80% of its file descriptors.
                Raise worker_rlimit_nofile, or add writers.

  - name: a limit zone that is full for a moment
    interval: 1m
    input_series:
      - series: shmeter_limit_overflows_total{instance="a", zone="clients"}
        values: 0x15 3x20
    alert_rule_test:
      - {alertname: ShmeterLimitZoneFull, eval_time: 10m, exp_alerts: []}
      - {alertname: ShmeterLimitZoneFull, eval_time: 30m, exp_alerts: []}
      - alertname: ShmeterLimitZoneFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, zone: clients}
            exp_annotations:
              summary: >-
                The limit zone clients of a is full, so new clients share one limit.
                Raise its size, or that of shm_zone.

  - name: a quota whose totals are stale for a moment, and later for long
    interval: 1m
    input_series:
      - series: shmeter_quota_faults{instance="a", quota="calls", fault="stale"}
        values: 0 1 0x5 1x10
    alert_rule_test:
      - {alertname: ShmeterQuotaFault, eval_time: 6m, exp_alerts: []}
      - alertname: ShmeterQuotaFault
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, quota: calls, fault: stale}
            exp_annotations:
              summary: >-
                a cannot keep the quota calls exact (stale).
                Bring Redis back, or enlarge the zone.

  - name: LLM replies that clients cut short, and later replies without usage
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="llm_usage", reason="cut_short"}
        values: 0+1x30
      - series: shmeter_metric_errors_total{instance="a", metric="llm_usage", reason="no_usage"}
        values: 0x15 1+1x14
    alert_rule_test:
      - {alertname: ShmeterTokensNotMetered, eval_time: 14m, exp_alerts: []}
      - alertname: ShmeterTokensNotMetered
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, metric: llm_usage, reason: no_usage}
            exp_annotations:
              summary: >-
                a could not meter the tokens of some LLM requests (no_usage).
                Read its log, because those tokens are not billed.

  - name: a push target that fails once, and later stays down
    interval: 1m
    input_series:
      - series: shmeter_push_up{instance="a", target="collector:4318"}
        values: 1 0 1x5 0x10
    alert_rule_test:
      - {alertname: ShmeterPushFailing, eval_time: 6m, exp_alerts: []}
      - alertname: ShmeterPushFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, target: "collector:4318"}
            exp_annotations:
              summary: >-
                a cannot push to collector:4318.
                Check that target, and read its answer in shmeter's log.

  - name: an expected host that never comes
    interval: 1m
    input_series:
      - series: shmeter_usage_missing_instances{instance="a"}
        values: 1x20
    alert_rule_test:
      - {alertname: ShmeterInstancesMissing, eval_time: 10m, exp_alerts: []}
      - alertname: ShmeterInstancesMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: >-
                a expects a host that is not in the usage ledger.
                Start that host, or take it out of expect_instances.

  - name: a server that the conf marks down
    interval: 1m
    input_series:
      - series: shmeter_upstream_server_up{instance="a", upstream="app", server="one"}
        values: 0x10
      - series: shmeter_upstream_server_disabled{instance="a", upstream="app", server="one"}
        values: 1x10
    alert_rule_test:
      - {alertname: ShmeterUpstreamServerDown, eval_time: 10m, exp_alerts: []}

  - name: LLM requests that are not metered, which have an alert of their own
    interval: 1m
    input_series:
      - series: shmeter_metric_errors_total{instance="a", metric="llm_usage", reason="cut_short"}
        values: 0+1x10
    alert_rule_test:
      - {alertname: ShmeterWritesDropped, eval_time: 10m, exp_alerts: []}
