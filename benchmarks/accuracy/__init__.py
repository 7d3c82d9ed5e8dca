"""Accuracy benchmarks of newsdesk and its peers."""
