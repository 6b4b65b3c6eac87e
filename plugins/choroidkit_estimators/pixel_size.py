"""Estimate the pixel size of a scan that does not state one.

The estimate only sets the resampling factor: the results of such scans stay in pixels.
"""

import numpy as np

from choroidkit import Pixels, Scan, block_means
from choroidkit_estimators.white_padding import remove_white_padding

TYPICAL_RETINA_UM = 285.0
TYPICAL_DEPTH_UM = 2000.0
TYPICAL_WIDTH_UM = 8500.0


def resolve_pixel_size_um(
    axial_um: float | None,
    lateral_um: float | None,
    shape: tuple[int, int],
    retina_px: float | None = None,
) -> tuple[float, float]:
    """Return the (axial, lateral) size, estimating each None from `retina_px` and `shape`."""
    if axial_um is None:
        axial_um = TYPICAL_RETINA_UM / retina_px if retina_px else TYPICAL_DEPTH_UM / shape[0]
    if lateral_um is None:
        # Devices and their exports keep pixels one to six times as wide as tall.
        lateral_um = min(max(TYPICAL_WIDTH_UM / shape[1], axial_um), 6 * axial_um)
    return float(axial_um), float(lateral_um)


def estimate_pixel_size_um(scan: Scan, retina_px: float | None = None) -> tuple[float, float]:
    """Return the (axial, lateral) pixel size of `scan`, estimating what it does not state.

    `retina_px` is the retinal thickness in rows. If it is None, the image intensity gives an
    estimate.
    """
    geometry, (_, row_count, column_count) = scan.geometry, scan.frames.shape
    if geometry.axial_um is None and retina_px is None:
        thicknesses_px = [
            _estimate_retina_px(scan.frames[index]) for index in scan.frames.spread(3)
        ]
        retina_px = float(np.median(thicknesses_px))
    # Discard a retinal thickness that implies an implausible image depth.
    if retina_px and not 450 < row_count * TYPICAL_RETINA_UM / retina_px < 4800:
        retina_px = None
    return resolve_pixel_size_um(
        geometry.axial_um, geometry.lateral_um, (row_count, column_count), retina_px
    )


def _estimate_retina_px(image: Pixels) -> float:
    """Return the median row count from a column's first bright row to its deepest peak."""
    block_height = max(1, len(image) // 200)
    strips = block_means(remove_white_padding(image), block_height, max(1, image.shape[1] // 40))
    strips = (strips[:-2] + strips[1:-1] + strips[2:]) / 3
    black_level = np.quantile(strips, 0.15, axis=0)
    level = (strips - black_level) / np.maximum(strips.max(0) - black_level, 1)
    peak = len(level) - (level[::-1] > 0.85).argmax(0)
    onset = (level > 0.25).argmax(0)
    return float(np.median(peak - onset)) * block_height
