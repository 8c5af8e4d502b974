# Through Kafka with SASL and TLS to two sinks, watched by Prometheus and Grafana: three Deployments.
config:
  pipeline: shop
  kafka:
    brokers: ${KAFKA_BROKERS}
    properties:
      security.protocol: SASL_SSL
      ssl.ca.location: /mnt/kafka/ca.pem
      sasl.mechanism: SCRAM-SHA-256
      sasl.username: txtrail
      sasl.password: ${KAFKA_PASSWORD}
      socket.receive.buffer.bytes: 2000000
  topics:
    partitions: 2
  source:
    url: ${SOURCE_URL}
    table:
      - name: public.orders
        exclude_columns: [card_number]
  sink:
    - name: warehouse
      url: ${WAREHOUSE_URL}
      write: [replica]
    - name: Audit_EU.v2
      url: ${AUDIT_URL}
      write: [ct, acd]
      ct:
        before_images: false

secrets:
  KAFKA_BROKERS: {name: kafka, key: brokers}
  KAFKA_PASSWORD: {name: kafka, key: password}
  SOURCE_URL: {name: shop, key: url}
  WAREHOUSE_URL: {name: warehouse, key: url}
  AUDIT_URL: {name: audit, key: url}

pods:
  env:
    TXTRAIL_LOG_FORMAT: json
  mounts:
    kafka: {secret: {secretName: kafka-ca}}

sinks:
  warehouse:
    resources:
      limits: {memory: 2Gi}

serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboard: {enabled: true}

networkPolicy:
  enabled: true
  from:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - ports: [{port: 5432}, {port: 9093}]
