"""Peers: tuned alternatives to newsdesk, built from other libraries. None imports newsdesk."""
