"""Diagnose why an estimator detected no choroid in a scan."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from choroidkit import Array, DeclinedError, Pixels, Scan, block_means, issue_types
from choroidkit_estimators.white_padding import remove_white_padding

NOT_A_BSCAN = issue_types.NO_BSCAN.with_message(
    "no retinal B-scan was found: the picture may be blank, noise, a photograph or turned sideways"
)
UPSIDE_DOWN = issue_types.UPSIDE_DOWN.create()
CUT_OFF = issue_types.CSI_BELOW_IMAGE.create().with_context(
    after=", within or just below the retina"
)
FOLDED = issue_types.RETINA_CUT_OFF.create().with_context(
    after=", and is cut off or folded back there"
)


def diagnose_rejection(scan: Scan, detect_choroid: Callable[[Scan], Array]) -> DeclinedError:
    """Return the error for a scan in which no choroid was detected.

    `detect_choroid` returns a boolean array. It runs on up to 3 vertically flipped frames, to test
    whether the scan is upside down.
    """
    sample = scan.select(scan.frames.spread(3))
    # test this first: a folded retina also resembles an upside-down one
    if _has_tissue_at_top(sample.frames[0], 0.7):
        return DeclinedError(FOLDED)
    flipped = replace(sample, frames=sample.frames.changed(np.flipud))
    if detect_choroid(flipped).any():
        return DeclinedError(UPSIDE_DOWN)
    return DeclinedError(CUT_OFF if _has_tissue_at_top(flipped.frames[0], 0.35) else NOT_A_BSCAN)


def _has_tissue_at_top(image: Pixels, threshold: float) -> bool:
    """Return True if the top rows exceed `threshold` and the bottom rows are dark.

    `threshold` is a fraction of each column's intensity range.
    """
    block_height, block_width = max(1, len(image) // 50), max(1, image.shape[1] // 24)
    blocks = block_means(remove_white_padding(image), block_height, block_width)
    black_level, white_level = blocks.min(0), blocks.max(0)
    levels = (blocks - black_level) / np.maximum(white_level - black_level, 40)
    return bool(
        (levels[:2].max(0) > threshold).mean() > 0.4 and levels[-len(levels) // 4 :].mean() < 0.25
    )
