"""The luminal fraction of the choroid, over a region and as a map."""

import numpy as np

from choroidkit import Array, Geometry, Region

_MAP_WINDOW_RADIUS_UM = 250.0


def compute_lumen_fraction(region: Region, part: Array, total: Array) -> float | None:
    """Return the ratio of the means of `part` and `total` over `region`, or None if undefined."""
    numerator, denominator = region.mean(part), region.mean(total)
    return numerator / denominator if numerator is not None and denominator else None


def compute_lumen_map(lumen: Array, choroid: Array, geometry: Geometry) -> Array:
    """Return the moving luminal fraction, from pixel counts of shape (frame, column).

    One column mostly crosses a single vessel or none, so its own fraction is too noisy to map.
    """
    radius = round(_MAP_WINDOW_RADIUS_UM / (geometry.lateral_um or 12))
    lumen_sums, choroid_sums = (
        compute_moving_sums(np.nan_to_num(counts), radius) for counts in (lumen, choroid)
    )
    return np.where(choroid > 0, lumen_sums / np.maximum(choroid_sums, 1e-9), np.nan)


def compute_moving_sums(values: Array, radius: int) -> Array:
    """Return zero-padded sums over windows of `2 * radius + 1` along the last axis."""
    # Equivalent to `np.pad`, whose overhead exceeds the cost of the sums for one B-scan.
    padded = np.zeros((*values.shape[:-1], values.shape[-1] + 2 * radius + 1), values.dtype)
    padded[..., radius + 1 : radius + 1 + values.shape[-1]] = values
    sums = padded.cumsum(-1)
    return sums[..., 2 * radius + 1 :] - sums[..., : -2 * radius - 1]
