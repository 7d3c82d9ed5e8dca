apiVersion: 1
providers:
  - name: newsdesk
    type: file
    options:
      path: /etc/grafana/dashboards
