"""Resample and smooth arrays along their last axis."""

import numpy as np

from choroidkit import Array


def resample_columns(values: Array, column_count: int) -> Array:
    """Resample the last axis linearly to `column_count` values, extrapolating at both ends."""
    bin_count = values.shape[-1]
    position = (np.arange(column_count) + 0.5) * bin_count / column_count - 0.5
    left = np.floor(position).astype(int).clip(0, max(0, bin_count - 2))
    weight = (position - left).astype(np.float32)
    right = np.minimum(left + 1, bin_count - 1)
    resampled: Array = values[..., left] * (1 - weight) + values[..., right] * weight
    return resampled


def map_columns_to_bins(bin_count: int, column_count: int) -> Array:
    """Return, for each column, the index of the equal-width bin that contains its centre."""
    return ((np.arange(column_count) + 0.5) * bin_count / column_count).astype(int)


def compute_running_mean(values: Array, radius: int) -> Array:
    """Average `2 * radius + 1` values along the last axis, with edge padding."""
    padded = values.take(np.arange(-radius - 1, values.shape[-1] + radius), -1, mode="clip")
    sums = padded.cumsum(-1, dtype=np.float64)
    means: Array = (sums[..., 2 * radius + 1 :] - sums[..., : -2 * radius - 1]) / (2 * radius + 1)
    return means.astype(np.float32)
