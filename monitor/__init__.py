"""Joins editors' corrections to predicted labels, and serves the review page."""
