"""A consumer group member: batches, commits and lag."""
