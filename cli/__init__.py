"""The `newsdesk` command-line interface."""
