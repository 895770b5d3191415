# Scrapes the proxy of shmeter.conf, and watches it:
#
#   prometheus --config.file=conf/prometheus.yml --storage.tsdb.path=/tmp/prometheus

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # ShmeterDown looks for this job's name.
  - job_name: shmeter
    static_configs:
      - targets: ["127.0.0.1:9145"]

    # For a listener with `ssl` and `auth_token_file`:
    # scheme: https
    # tls_config: {ca_file: ca.pem}
    # authorization: {credentials_file: scrape.token}
