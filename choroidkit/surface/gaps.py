"""Find the hidden columns that lie in a short gap between observed ones."""

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.surface.grid import SurfaceGrid

MAX_GAP_MM = 3.0


def find_short_gaps(grid: SurfaceGrid, is_observed: Array, is_hidden: Array) -> Array:
    """Return a (frame, column) mask of the hidden points in gaps of at most `MAX_GAP_MM`.

    A gap runs along a frame or across frames, and needs an observed point at both ends. A point
    that is neither observed nor hidden has no choroid, as at the optic disc, and ends no gap.
    """
    arrays = (is_observed, is_hidden, grid.positions)
    frame_count, column_count = is_observed.shape
    if grid.pattern == "circle":
        wrapped = [np.tile(array, 3) for array in arrays]
        return _find_gaps_in_rows(*wrapped)[:, column_count:-column_count]
    in_gap = _find_gaps_in_rows(*arrays)
    if grid.pattern == "raster":
        in_gap |= _find_gaps_in_rows(*(array.T for array in arrays)).T
    elif grid.pattern == "radial":  # the last frame is adjacent to the first one reversed
        wrapped = [np.concatenate([array[:, ::-1], array, array[:, ::-1]]).T for array in arrays]
        in_gap |= _find_gaps_in_rows(*wrapped).T[frame_count:-frame_count]
    return in_gap


def _find_gaps_in_rows(is_observed: Array, is_hidden: Array, positions: Array) -> Array:
    length = is_observed.shape[1]
    indices = np.arange(length)
    before = np.maximum.accumulate(np.where(is_hidden, 0, indices), 1)
    after = np.minimum.accumulate(np.where(is_hidden, length - 1, indices)[:, ::-1], 1)[:, ::-1]
    arc_length_mm = np.abs(np.diff(positions, axis=1, prepend=positions[:, :1])).cumsum(1)
    rows = np.arange(len(is_observed))[:, None]
    is_short = arc_length_mm[rows, after] - arc_length_mm[rows, before] <= MAX_GAP_MM
    return is_hidden & is_observed[rows, before] & is_observed[rows, after] & is_short
