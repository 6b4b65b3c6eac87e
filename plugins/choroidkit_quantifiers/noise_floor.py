"""Detection of the columns in which the choroid's signal is at the noise floor."""

import numpy as np

from choroidkit import Array, BScan, signal_levels
from choroidkit_quantifiers.lumen_fraction import compute_moving_sums

# Thresholded noise has a plausible CVI of 58%, so the choroid's intensity must exceed the
# background by this 8-bit offset plus this multiple of the background's noise.
MIN_SIGNAL_OFFSET = 2.0
MIN_SIGNAL_NOISE_FACTOR = 0.6


def find_noise_floor_columns(bscan: BScan) -> Array:
    """Return a mask of the columns whose middle and deep choroid is at the background's level."""
    image, bm, thickness = bscan.image, bscan.curve("bm"), bscan.curve("thickness")
    is_valid = np.isfinite(bm + thickness)
    rows = np.nan_to_num(bm + thickness * np.linspace(0.25, 0.95, 12)[:, None])
    column_means = image[rows.clip(0, len(image) - 1).astype(int), np.arange(len(bm))].mean(0)
    intensity_sums, valid_counts = compute_moving_sums(
        np.stack([column_means * is_valid, is_valid]), max(4, len(bm) // 20)
    )
    levels = signal_levels(image)
    threshold = (
        levels.background + MIN_SIGNAL_OFFSET + MIN_SIGNAL_NOISE_FACTOR * levels.background_noise
    )
    is_at_noise_floor: Array = intensity_sums < threshold * valid_counts
    return is_at_noise_floor
