"""Shift image columns vertically so that BM is level, and undo the shift on row probabilities.

A low-contrast CSI is detectable only by integrating along it, and it is nearly level once BM is.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_estimators.networks.preprocessing import normalise_intensity
from choroidkit_estimators.networks.specs import CSI_WINDOW_ROWS, ROWS_ABOVE_BM

# Smooth BM first, or flattening would transfer its noise to the choroid.
_SMOOTHING_SIGMA_BINS = 1.2
# A Gaussian kernel in NumPy, because importing SciPy would slow every start.
_OFFSETS = np.arange(-5, 6)
_KERNEL = np.exp(-0.5 * (_OFFSETS / _SMOOTHING_SIGMA_BINS) ** 2)


def compute_window_tops(bm: Tensor) -> Tensor:
    """Return the top row (frame, bin) of the flattened window. `bm` is NaN where unknown."""
    curves, bins = bm.cpu().numpy().copy(), np.arange(bm.shape[1])
    for curve in curves:
        is_known = np.isfinite(curve)
        curve[:] = (
            np.interp(bins, bins[is_known], curve[is_known]) if is_known.any() else ROWS_ABOVE_BM
        )
    smoothed = curves.take(bins[:, None] + _OFFSETS, 1, mode="clip") @ (_KERNEL / _KERNEL.sum())
    return bm.new_tensor(smoothed - ROWS_ABOVE_BM)


def flatten_images(images: Tensor, tops: Tensor) -> Tensor:
    """Return the normalised window (frame, row, column) below `tops`, zero-padded."""
    column_tops = functional.interpolate(tops[:, None], images.shape[2], mode="linear")[:, 0]
    return normalise_intensity(
        _sample_rows(images.transpose(1, 2), column_tops, CSI_WINDOW_ROWS).transpose(1, 2)
    )


def unflatten_probabilities(probabilities: Tensor, tops: Tensor, row_count: int) -> Tensor:
    """Shift `probabilities` (frame, bin, row) back to an image of `row_count` rows.

    The window's last row represents every deeper row, so its probability is dropped.
    """
    return _sample_rows(probabilities[..., :-1], -tops, row_count)


def _sample_rows(columns: Tensor, starts: Tensor, row_count: int) -> Tensor:
    """Sample `row_count` rows of each column from the fractional rows `starts`."""
    padded = functional.pad(columns, (1, 1))
    rows = starts.floor().long()[..., None] + torch.arange(1, row_count + 2, device=columns.device)
    samples = padded.gather(2, rows.clamp_(0, padded.shape[2] - 1))
    return torch.lerp(samples[..., :-1], samples[..., 1:], starts.remainder(1)[..., None])
