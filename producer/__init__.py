"""Producers that send archives and feeds to the article topic."""
