"""Weak supervision: learn from unlabelled articles, with few true labels or none."""
