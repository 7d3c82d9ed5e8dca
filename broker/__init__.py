"""The only code that imports a Kafka client, and a local broker for the demo and tests."""
