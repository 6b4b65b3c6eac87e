"""Enhance a faint CSI: flatten to BM, average adjacent frames, and normalise by depth."""

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Array, Pixels
from choroidkit.surface.grid import get_approximate_pixel_um

# Frames within this distance show the same vessels and the same CSI.
_AVERAGING_RADIUS_UM = 70.0
_MAX_AVERAGING_RADIUS = 3
# Flattening moves BM to this fraction of the image height.
_BM_HEIGHT_FRACTION = 0.3
# The (axial, lateral) sigma of the Gaussian filter that reduces speckle.
_SPECKLE_SIGMA_UM = (5.0, 14.0)
# The axial sigma of the depth normalisation. A smaller one would also remove the CSI's edge.
_DEPTH_SIGMA_UM = 160.0


def compute_flattening_shifts(analysis: Analysis, frame: int) -> Array | None:
    """Return the upward shift in rows of each column, or None if `frame` has no BM.

    The automatic BM takes precedence, so editing BM does not change the shifts.
    """
    for estimate in (analysis.automatic, analysis.estimate):
        if estimate.bm is not None and (is_valid := np.isfinite(estimate.bm[frame])).any():
            bm = np.interp(
                np.arange(len(is_valid)), np.flatnonzero(is_valid), estimate.bm[frame, is_valid]
            )
            return bm - _get_flattened_bm_row(analysis)
    return None


def flatten_image(image: Array, shifts: Array, fill_value: float = 0) -> Array:
    rows = np.arange(len(image))[:, None] + np.rint(shifts).astype(int)
    shifted = np.take_along_axis(image, rows.clip(0, len(image) - 1), 0)
    return np.where((rows >= 0) & (rows < len(image)), shifted, fill_value)


def enhance_frame(analysis: Analysis, frame: int) -> Pixels:
    from scipy.ndimage import gaussian_filter

    scan, pixel_um = analysis.scan, np.array(get_approximate_pixel_um(analysis.scan))
    if compute_flattening_shifts(analysis, frame) is None:
        return scan.frames[frame]
    radius = min(
        _MAX_AVERAGING_RADIUS, int(_AVERAGING_RADIUS_UM / (scan.geometry.slice_um or np.inf))
    )
    totals = np.zeros((2, *scan.frames.shape[1:]), np.float32)
    for adjacent_frame in range(max(0, frame - radius), min(len(scan.frames), frame + radius + 1)):
        if (shifts := compute_flattening_shifts(analysis, adjacent_frame)) is not None:
            # Pure white is padding.
            image = flatten_image(scan.frames[adjacent_frame], shifts, 255)
            totals += [image * (image < 255), image < 255]
    sums, counts = (gaussian_filter(total, _SPECKLE_SIGMA_UM / pixel_um) for total in totals)
    normalised = _normalise_by_depth(
        sums / counts.clip(1e-3), counts > 0.2, _get_flattened_bm_row(analysis), pixel_um[0]
    )
    return (normalised * 255).clip(0, 255).astype(np.uint8)


def _get_flattened_bm_row(analysis: Analysis) -> int:
    return round(_BM_HEIGHT_FRACTION * analysis.scan.frames.shape[1])


def _normalise_by_depth(image: Array, valid_mask: Array, bm_row: int, axial_um: float) -> Array:
    """Equalise the mean and contrast of each depth below `bm_row`. The output scale is 0 to 1."""
    from scipy.ndimage import gaussian_filter1d

    start_row = bm_row + 2
    below_bm, is_valid = image[start_row:], valid_mask[start_row:]

    def compute_depth_mean(values: Array) -> Array:
        sums, counts = (
            gaussian_filter1d(array.sum(1, dtype=float), _DEPTH_SIGMA_UM / axial_um, mode="nearest")
            for array in (values * is_valid, is_valid)
        )
        return (sums / counts.clip(1e-3))[:, None]

    residual = below_bm - compute_depth_mean(below_bm)
    standard_deviation = np.sqrt(compute_depth_mean(residual**2))
    # Limit the gain, so that depths with only noise are not amplified to resemble tissue.
    normalised = image / 255
    normalised[start_row:] = 0.45 + 0.2 * residual / standard_deviation.clip(
        max(0.4 * standard_deviation.max(), 1e-3)
    )
    return normalised * valid_mask
