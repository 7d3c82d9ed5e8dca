"""Benchmarks of newsdesk and its peers (alternative tools) on real corpora and Apache Kafka."""
