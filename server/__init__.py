"""The HTTP classification server (`newsdesk serve`)."""
