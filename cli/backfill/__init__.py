"""Parallel classification of files, with the output in input order."""
