"""Flags and a table reader shared by the tests of stored results."""

from pathlib import Path

GRAPH_FLAGS = ("--method", "graph")
SMALL_SCALE_FLAGS = ("--axial-um", 8, "--lateral-um", 30)


def read_measurements_bytes(directory="choroidkit-out"):
    return Path(directory, "measurements.csv").read_bytes()
