"""A local broker for the demo and the tests."""
