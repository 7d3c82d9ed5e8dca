"""Adapters for scikit-learn and Spark."""
