"""The two Kafka clients, each behind the interface in `client.py`."""
