"""Learning from editors: accuracy beside two alternatives, and the same through Kafka."""
