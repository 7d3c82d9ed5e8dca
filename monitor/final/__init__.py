"""The final topic: its messages, their publication, and recovery of the database from it."""
