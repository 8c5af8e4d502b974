# A pipeline to look at, with Grafana on http://127.0.0.1:3000. Its passwords are no secret.
name: txtrail

x-txtrail: &txtrail
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  stop_grace_period: 30s
  environment:
    TXTRAIL_LISTEN: 0.0.0.0:9464
  volumes:
    - ./compose/txtrail.toml:/etc/txtrail/txtrail.toml:ro

services:
  producer:
    <<: *txtrail
    command: [produce]
    depends_on: [source, kafka]

  sink:
    <<: *txtrail
    command: [sink]
    depends_on: [target, kafka]

  source:
    image: postgres:18
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_DB: shop
      POSTGRES_PASSWORD: txtrail
    volumes:
      - ./scripts/lib/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro
    ports: ["127.0.0.1:5433:5432"]

  target:
    image: postgres:18
    environment:
      POSTGRES_DB: warehouse
      POSTGRES_PASSWORD: txtrail
    ports: ["127.0.0.1:5434:5432"]

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./compose/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./helm/txtrail/alerts:/etc/prometheus/alerts:ro
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/txtrail.json
    volumes:
      - ./compose/grafana-datasource.yaml:/etc/grafana/provisioning/datasources/txtrail.yaml:ro
      - ./compose/grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/txtrail.yaml:ro
      - ./helm/txtrail/dashboards:/etc/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
