"""Estimate a B-scan's signal and noise levels."""

import math
from dataclasses import dataclass

import numpy as np

from choroidkit.data.arrays import Pixels
from choroidkit.data.scan import Scan

_BLOCK_SIZE = 8


@dataclass(frozen=True)
class SignalLevels:
    """The 8-bit intensity and noise of the background, and of the retina's brightest layer."""

    background: float
    background_noise: float
    peak: float
    speckle: float


def signal_levels(image: Pixels) -> SignalLevels:
    """Estimate the intensities of a B-scan's background and retina, and their noise.

    Args:
        image: One 8-bit frame, with shape (row, column).

    Returns:
        `background` and `peak` intensities, and the standard deviation of the noise in each:
        `background_noise` and `speckle`.
    """
    block_row_count = len(image) // _BLOCK_SIZE
    # Sample the frame with 12 vertical strips of 8 x 8 blocks.
    starts = np.linspace(0, image.shape[1] - _BLOCK_SIZE, 12).astype(int)
    strips = image[: block_row_count * _BLOCK_SIZE].take(
        (np.arange(_BLOCK_SIZE)[:, None] + starts).ravel(), 1
    )
    blocks = strips.astype(np.int16).reshape(block_row_count, _BLOCK_SIZE, _BLOCK_SIZE, len(starts))
    means = blocks.sum(1, dtype=np.int16).mean(1) / _BLOCK_SIZE
    # Layers are roughly horizontal, so differences along a row are mostly noise.
    differences = (
        np.abs(blocks[:, :, 2:] - blocks[:, :, :-2]).sum(1, dtype=np.int16).mean(1) / _BLOCK_SIZE
    )
    noise = differences * math.sqrt(math.pi) / 2
    unsaturated = (means > 0) & (means < 255)
    if not unsaturated.any():
        return SignalLevels(float(means.min()), 0.0, float(means.max()), 0.0)
    order = np.argsort(means[unsaturated], kind="stable")
    levels, sorted_noise = means[unsaturated][order], noise[unsaturated][order]
    # Zero intensity is treated as padding, unless it is common enough to be the background.
    dark, bright = slice(max(1, len(order) // 5)), slice(-max(1, len(order) // 8), None)
    has_black_background = (means == 0).mean() > 0.25
    return SignalLevels(
        0.0 if has_black_background else float(levels[dark].mean()),
        0.0 if has_black_background else float(sorted_noise[dark].mean()),
        float(np.median(np.where(unsaturated, means, 0).max(0))),
        float(sorted_noise[bright].mean()),
    )


def compute_signal_quality_db(scan: Scan) -> float:
    """Return the ratio of retinal contrast to speckle in dB, as the median of up to 5 frames."""
    levels = [signal_levels(scan.frames[index]) for index in scan.frames.spread(5)]
    ratios = [(level.peak - level.background) / max(level.speckle, 0.5) for level in levels]
    return round(20 * math.log10(max(1.0, float(np.median(ratios)))), 1)
