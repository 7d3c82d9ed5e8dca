"""Speed benchmarks of newsdesk and its peers."""
