# Prometheus settings that scrape the demo in shmeter.conf, and load the alerts and the SLO rules. To use them:
#
#   prometheus --config.file=conf/prometheus.yml --storage.tsdb.path=/tmp/prometheus

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml
  - slo.yml

scrape_configs:
  # Keep this job name, because the ShmeterDown alert looks for it.
  - job_name: shmeter
    static_configs:
      - targets: ["127.0.0.1:9145"]

    # Uncomment these lines if the conf's metrics block has `listen ... ssl` and `auth_token_file`:
    # scheme: https
    # tls_config: {ca_file: ca.pem}
    # authorization: {credentials_file: scrape.token}
