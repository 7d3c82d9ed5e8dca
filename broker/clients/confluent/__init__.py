"""confluent-kafka, on librdkafka."""
