"""The Kafka worker: poll, parse, classify, publish, commit."""
