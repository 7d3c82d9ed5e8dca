"""Encode label records in each output format."""
