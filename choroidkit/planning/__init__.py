"""Determine the tasks of a run, and which stored results are stale."""
