# Everything on one machine, with every port on loopback. See docs/deploying.md.
name: newsdesk

# The directory and not the file, so that services also see its archives, rules and tag lists.
x-project: &project "${PROJECT:?set it to the directory of newsdesk.toml}:/project:ro"

x-project-variables: &project-variables
  NEWSDESK_CONFIG: /project/newsdesk.toml
  NEWSDESK_STORE: /store

x-newsdesk: &newsdesk
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    <<: *project-variables
    NEWSDESK_BROKERS: kafka:19092
  depends_on:
    kafka: {condition: service_healthy}
  restart: unless-stopped
  cap_drop: [ALL]

services:
  kafka:
    image: apache/kafka:4.2.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: CONTAINERS
      KAFKA_LISTENERS: HOST://:9092,CONTAINERS://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,CONTAINERS://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,CONTAINERS:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 6
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 1m
      start_period: 2m
    restart: unless-stopped

  worker:
    <<: *newsdesk
    command: [worker]
    volumes: [*project, "store:/store:ro"]
    deploy: {replicas: 2}

  monitor:
    <<: *newsdesk
    command: [monitor, --listen, "0.0.0.0:9109", --db, /data/monitor.db, --token-file, /run/secrets/monitor-token]
    ports: ["127.0.0.1:9109:9109"]
    volumes: [*project, "store:/store", "monitor:/data"]
    secrets: [monitor-token]

  learn:
    <<: *newsdesk
    command: [learn, --state, /data/learner.db]
    volumes: [*project, "store:/store", "learn:/data"]

  serve:
    <<: *newsdesk
    command: [serve, --listen, "0.0.0.0:9110", --token-file, /run/secrets/serve-token]
    environment: *project-variables
    depends_on: {}
    ports: ["127.0.0.1:9110:9110"]
    volumes: [*project, "store:/store:ro"]
    secrets: [serve-token]

  feed:
    <<: *newsdesk
    profiles: [feed]
    command: [feed, --state, /data]
    environment:
      <<: *project-variables
      NEWSDESK_BROKERS: kafka:19092
      NEWSDESK_URLS: ${NEWSDESK_URLS:-}
    volumes: [*project, "feed:/data"]

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    secrets: [monitor-token, serve-token]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/newsdesk.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasources.yml:/etc/grafana/provisioning/datasources/newsdesk.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/newsdesk.yml:ro
      - ./grafana/newsdesk.json:/etc/grafana/dashboards/newsdesk.json:ro
    restart: unless-stopped

secrets:
  monitor-token: {environment: NEWSDESK_TOKEN}
  serve-token: {environment: SERVE_TOKEN}

volumes:
  feed:
  kafka:
  learn:
  monitor:
  prometheus:
  store:
