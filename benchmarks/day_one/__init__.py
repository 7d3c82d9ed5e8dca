"""Accuracy with few labels or none: `python -m benchmarks.day_one`."""
