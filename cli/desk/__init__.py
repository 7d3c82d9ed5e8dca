"""Runs the services of a project as child processes, for `run` and `demo`."""
