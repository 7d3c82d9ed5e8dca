"""The queries and derived tables behind the review page."""
