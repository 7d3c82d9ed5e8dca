global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  # One job per consumer group, because the rules sum by job. Give a candidate model a separate
  # job, such as newsdesk-worker-candidate.
  - job_name: newsdesk-worker
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 9108

  - job_name: newsdesk-monitor
    authorization:
      credentials_file: /run/secrets/monitor-token
    static_configs:
      - targets: ["monitor:9109"]

  # The next three are optional: a name that does not resolve gives no target.
  - job_name: newsdesk-serve
    authorization:
      credentials_file: /run/secrets/serve-token
    dns_sd_configs:
      - names: [serve]
        type: A
        port: 9110

  - job_name: newsdesk-feed
    dns_sd_configs:
      - names: [feed]
        type: A
        port: 9108

  - job_name: newsdesk-learn
    dns_sd_configs:
      - names: [learn]
        type: A
        port: 9108
