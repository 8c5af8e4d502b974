global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts/txtrail.yaml]

scrape_configs:
  - job_name: txtrail
    honor_labels: true
    static_configs:
      - targets: ["producer:9464"]
        labels: {pipeline: shop, role: producer}
      - targets: ["sink:9464"]
        labels: {pipeline: shop, role: sink, sink: main}
