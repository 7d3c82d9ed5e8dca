"""The `newsdesk dead-letters` command: list dead letters and retry them."""
