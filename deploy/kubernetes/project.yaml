# The project file of every pod. Credentials are in the secrets newsdesk-kafka and newsdesk-store.
# scaling.yaml repeats the brokers, the mechanism, the input topic and the group.
apiVersion: v1
kind: ConfigMap
metadata:
  name: newsdesk
data:
  newsdesk.toml: |
    brokers = "kafka.kafka.svc:9093"
    sasl = "scram-sha-512"
    sasl_password_file = "/run/secrets/kafka/password"
    tls_ca = "/run/secrets/kafka/ca.pem"
    store = "s3://newsdesk/store"

    [facets.section]
    # On the learner's volume. No other pod reads it.
    archive = ["/data/archive.xlsx"]

    [monitor]
    listen = "0.0.0.0:9109"
    token_file = "/run/secrets/monitor/token"
    db = "/data/monitor.db"

    [serve]
    listen = "0.0.0.0:9110"
    token_file = "/run/secrets/serve/token"

    [learn]
    state = "/data/learner.db"
