"""Fit the thickness surface to an estimate."""

from dataclasses import replace

import numpy as np

from choroidkit.data.arrays import Array, Pixels
from choroidkit.data.estimate import Estimate
from choroidkit.data.scan import Scan
from choroidkit.surface.gaps import find_short_gaps
from choroidkit.surface.grid import SurfaceGrid, build_surface_grids
from choroidkit.surface.observations import MAX_Z_SCORE, Observations

# A column has no value if its interval's half-width exceeds this offset plus this fraction of
# its thickness.
_MAX_HALF_WIDTH_OFFSET_UM, _MAX_HALF_WIDTH_FRACTION = 75.0, 0.2
# The half-width of a 90% interval, in standard deviations.
_Z_90 = 1.645
# Added before taking the logarithm, which would otherwise vary steeply as thickness approaches 0.
_LOG_OFFSET_UM = 40.0
# The standard deviation of a column's true thickness about the surface, as a fraction of it.
_ROUGHNESS_SD = 0.05
# At this interval half-width, a column's value and the surface have equal weight.
_EQUAL_WEIGHT_HALF_WIDTH_UM = 50.0


def fit_surface(estimate: Estimate, scan: Scan, pixel_um: tuple[float, float]) -> Estimate:
    """Smooth the thickness, drop the CSI where it is unsupported, and interpolate short gaps.

    Args:
        estimate: Has boundaries, intervals, and `thickness_at_least` wherever there is choroid.
            Columns that are already inferred are inferred again.
        scan: The scan that was estimated.
        pixel_um: The pixel height and width in um. Approximate sizes suffice if `scan` has none.

    Returns:
        A copy of `estimate` with the fitted thickness, CSI and intervals. Interpolated columns
        are True in `inferred`, and dropped ones have a NaN thickness.

    Raises:
        ValueError: If `estimate` lacks `bm`, `thickness_high` or `thickness_at_least`.
    """
    estimate = remove_inferred(estimate)
    bm, high, lower_bound = estimate.bm, estimate.thickness_high, estimate.thickness_at_least
    if bm is None or high is None or lower_bound is None:
        raise ValueError("a surface needs bm, thickness_high and thickness_at_least")
    axial_um, lateral_um = pixel_um
    raw_thickness = (
        estimate.thickness if estimate.thickness_declined is None else estimate.thickness_declined
    )
    lengths_um = np.stack([estimate.thickness, high - estimate.thickness, lower_bound]) * axial_um
    fitted = np.empty((3, bm.size))
    for grid in build_surface_grids(scan, lateral_um):
        fitted[:, grid.indices] = _fit_grid(grid, *lengths_um.reshape(3, -1)[:, grid.indices])
    thickness, half_width, inferred = fitted.reshape(3, *bm.shape)
    thickness, half_width, inferred = thickness / axial_um, half_width / axial_um, inferred > 0

    for frame in np.flatnonzero(inferred.any(1)).tolist():
        below_image = (bm + thickness + half_width)[frame] > _find_bottom_edge(scan.frames[frame])
        thickness[frame, inferred[frame] & below_image] = np.nan
    inferred &= np.isfinite(thickness)
    # A dropped column's lower bound is 0, since any other would rest on the rejected prediction.
    lower_bound = np.where(np.isfinite(lower_bound) | ~estimate.measured, lower_bound, 0.0)
    return replace(
        estimate,
        thickness=thickness,
        csi=bm + thickness,
        thickness_low=(thickness - half_width).clip(0),
        thickness_high=thickness + half_width,
        thickness_at_least=np.where(np.isnan(thickness) | inferred, lower_bound, np.nan),
        inferred=inferred,
        thickness_declined=np.where(np.isnan(thickness) | inferred, raw_thickness, np.nan),
    )


def remove_inferred(estimate: Estimate) -> Estimate:
    """Return `estimate` with NaN for the thickness, interval and CSI of interpolated columns."""
    if not estimate.bridged.any():
        return estimate
    masked_arrays = {
        name: np.where(estimate.bridged, np.nan, values)
        for name, values in estimate.arrays().items()
        if name in ("thickness", "thickness_low", "thickness_high", "csi")
    }
    return replace(estimate, inferred=None, **masked_arrays)  # type: ignore[arg-type]


def is_too_wide(reach_um: Array, thickness_um: Array) -> Array:
    """Test whether an interval is so wide that its thickness counts as unknown.

    Args:
        reach_um: The half-width of the 90% interval, in um.
        thickness_um: The thickness at the interval's centre, in um.

    Returns:
        Booleans, True where `reach_um` exceeds 75 um plus 20% of `thickness_um`.
    """
    return reach_um > _MAX_HALF_WIDTH_OFFSET_UM + _MAX_HALF_WIDTH_FRACTION * thickness_um


def _fit_grid(
    grid: SurfaceGrid, thickness_um: Array, half_width_um: Array, lower_bound_um: Array
) -> tuple[Array, Array, Array]:
    """Return the fitted thickness and interval half-width in um, and the mask of inferred points.

    All arrays have the shape of `grid`, (frame, column).
    """
    has_choroid = np.isfinite(thickness_um) | np.isfinite(lower_bound_um)
    observations = build_observations(grid, thickness_um, half_width_um)
    observations = observations.drop_outlier_segments(has_choroid)
    log_values, variances = observations.values, observations.variances
    all_nan = np.full(thickness_um.shape, np.nan)
    if not observations.is_observed.any():
        return all_nan, all_nan, all_nan
    mean, variance = observations.predict_surface()
    max_residual = MAX_Z_SCORE * np.sqrt(variances + (2 * _ROUGHNESS_SD) ** 2)
    is_inlier = np.abs(log_values - mean) < max_residual
    if not is_inlier[observations.is_observed].all() and is_inlier[observations.is_observed].any():
        observations = observations.select(is_inlier)
        mean, variance = observations.predict_surface()
    is_observed = observations.is_observed

    weights = np.where(is_observed, 1 / (1 + (half_width_um / _EQUAL_WEIGHT_HALF_WIDTH_UM) ** 2), 0)
    thickness_um = (np.exp(mean + weights * (log_values - mean)) - _LOG_OFFSET_UM).clip(0)
    if is_observed[has_choroid].all():
        return np.where(is_observed, thickness_um, np.nan), half_width_um, all_nan
    # A gap inherits the error of the columns beside it, which is correlated and never averages out.
    inherited_variance = np.exp(observations.smooth_values(np.log(variances), _ROUGHNESS_SD**2))
    _, gap_half_width_um = convert_from_log(mean, variance + inherited_variance)
    inferred = find_short_gaps(grid, is_observed, has_choroid & ~is_observed)
    inferred &= ~is_too_wide(gap_half_width_um, thickness_um)
    inferred &= thickness_um + gap_half_width_um >= np.nan_to_num(lower_bound_um)
    half_width_um = np.where(is_observed, half_width_um, gap_half_width_um)
    return np.where(is_observed | inferred, thickness_um, np.nan), half_width_um, inferred


def build_observations(
    grid: SurfaceGrid, thickness_um: Array, half_width_um: Array
) -> Observations:
    """Convert thicknesses and the half-widths of their 90% intervals to the log scale."""
    is_observed = np.isfinite(thickness_um) & ~is_too_wide(half_width_um, thickness_um)
    shifted_um = np.nan_to_num(thickness_um) + _LOG_OFFSET_UM
    variances = (np.nan_to_num(half_width_um, nan=1).clip(0.5) / shifted_um / _Z_90) ** 2
    return Observations(grid, np.log(shifted_um), variances, is_observed)


def convert_from_log(mean: Array, variance: Array) -> tuple[Array, Array]:
    """Return the thickness and its 90% interval's half-width, in um, from the log scale."""
    shifted_um = np.exp(mean)
    return (shifted_um - _LOG_OFFSET_UM).clip(0), _Z_90 * np.sqrt(variance) * shifted_um


def _find_bottom_edge(image: Pixels) -> int:
    """Return the row at which `image` ends, excluding any padding of pure black or white."""
    content_rows = np.flatnonzero(((image > 0) & (image < 254)).any(1))
    return int(content_rows[-1]) + 1 if content_rows.size else 0
