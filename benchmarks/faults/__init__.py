"""Fault injection for the worker and the monitor."""
