"""The monitor's SQLite database and the queries on it."""
