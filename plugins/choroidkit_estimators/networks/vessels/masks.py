"""Threshold the vessel network's probabilities, and mask the columns that it cannot classify."""

import numpy as np

from choroidkit import Array
from choroidkit_estimators.networks.vessels.choroid_roi import ChoroidROI
from choroidkit_estimators.resampling import compute_running_mean, resample_columns

# Minimum fraction of the lumen/stroma variance that the probabilities must explain. It is measured
# in this range of relative choroidal depth, and within this lateral radius.
_MIN_EXPLAINED_VARIANCE = 0.14
_VARIANCE_DEPTH_RANGE = (0.45, 0.85)
_VARIANCE_RADIUS_UM = 500.0
_TILE_WIDTH_UM = 700.0
_HISTOGRAM_BINS = 128


def compute_lumen_mask(
    probabilities: Array, roi: ChoroidROI, frame_shape: tuple[int, int], lateral_um: float
) -> Array:
    """Convert `probabilities` (ROI row, column) to a masked array of `frame_shape`."""
    inside = roi.inside
    bm_rows = inside.argmax(0).astype(np.float32)
    rows_below_bm = np.arange(len(inside), dtype=np.float32)[:, None] - bm_rows
    depth = (rows_below_bm + 0.5) / inside.sum(0, dtype=np.float32).clip(1)
    in_depth_range = (
        inside & (depth > _VARIANCE_DEPTH_RANGE[0]) & (depth < _VARIANCE_DEPTH_RANGE[1])
    )
    # A choroid one or two pixels thick has no pixel in the depth range.
    is_unreliable = (
        _compute_explained_variance(probabilities, in_depth_range, lateral_um)
        < _MIN_EXPLAINED_VARIANCE
    ) | ~in_depth_range.any(0)
    lumen = (
        inside
        & ~is_unreliable
        & (probabilities > _compute_thresholds(probabilities, inside, depth, lateral_um))
    )
    mask = np.zeros(frame_shape, bool)
    mask.ravel()[(roi.rows * frame_shape[1] + np.arange(frame_shape[1]))[lumen]] = True
    return np.ma.MaskedArray(mask, np.broadcast_to(is_unreliable, frame_shape))


def _compute_thresholds(
    probabilities: Array, inside: Array, depth: Array, lateral_um: float
) -> Array:
    """Return per-pixel thresholds at which the lumen count equals the sum of `probabilities`.

    They are computed for each third of the depth and each lateral tile. A fixed threshold of 0.5
    would lose the small vessels as noise increases.
    """
    column_count = probabilities.shape[1]
    tile_count = max(1, round(column_count * lateral_um / _TILE_WIDTH_UM))
    depth_thirds = (depth * 3).astype(np.int32).clip(0, 2)
    tile_indices = (
        depth_thirds * tile_count
        + np.arange(column_count, dtype=np.int32) * tile_count // column_count
    )
    probability_bins = (probabilities * (_HISTOGRAM_BINS - 0.01)).astype(np.int32)
    bins = tile_indices * _HISTOGRAM_BINS + probability_bins
    counts = np.bincount(bins[inside], minlength=3 * tile_count * _HISTOGRAM_BINS)
    histograms = counts.reshape(3, tile_count, _HISTOGRAM_BINS)
    edges = np.linspace(0, 1, _HISTOGRAM_BINS + 1)
    stroma_counts = histograms @ (1 - (edges[1:] + edges[:-1]) / 2)
    # The threshold is the quantile of the probabilities at the expected stroma fraction.
    counts_below = histograms.cumsum(2) - histograms
    bin_fractions = (stroma_counts[..., None] - counts_below) / (histograms + 1e-6)
    thresholds = np.where(stroma_counts > 0, bin_fractions.clip(0, 1).mean(2), 0.5).clip(0.2, 0.8)
    return np.take_along_axis(
        resample_columns(thresholds.astype(np.float32), column_count), depth_thirds, 0
    )


def _compute_explained_variance(probabilities: Array, mask: Array, lateral_um: float) -> Array:
    """Return the explained variance near each column, over the pixels of `mask`.

    It is 1 if every probability is 0 or 1, and 0 if all are equal.
    """
    values = probabilities * mask
    sums = np.stack([mask.sum(0), values.sum(0), (values * values).sum(0)])
    count, total, squares = compute_running_mean(sums, round(_VARIANCE_RADIUS_UM / lateral_um))
    mean = total / count.clip(1e-6)
    explained: Array = (squares / count.clip(1e-6) - mean**2) / (mean * (1 - mean)).clip(1e-3)
    return explained
