apiVersion: 1
providers:
  - name: txtrail
    options: {path: /etc/grafana/dashboards}
