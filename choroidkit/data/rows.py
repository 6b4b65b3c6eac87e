"""The values that a table's row holds."""

import math

import numpy as np

from choroidkit.data.arrays import Row


def normalise_row(row: Row) -> Row:
    """Return `row` with built-in types only, 7 significant digits, and None for NaN and ""."""
    normalised: Row = {}
    for name, value in row.items():
        plain = value.item() if isinstance(value, np.generic) else value
        if isinstance(plain, float):
            plain = float(f"{plain:.7g}") if math.isfinite(plain) else None
        elif isinstance(plain, str):
            plain = str(plain) or None
        normalised[name] = plain
    return normalised


def format_percent(fraction: float) -> str:
    """Round down, so that 89.6% does not look like sufficient coverage, nor 99.6% like all."""
    return f"{math.floor(fraction * 100 + 1e-4)}%"
