"""Propagate a grader's boundary annotations to adjacent frames and into nearby gaps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import PROPAGATED, Estimate
from choroidkit.data.scan import Scan
from choroidkit.surface.fitting import build_observations, convert_from_log, is_too_wide
from choroidkit.surface.gaps import MAX_GAP_MM, find_short_gaps
from choroidkit.surface.gaussian_process import compute_distances_mm
from choroidkit.surface.grid import SurfaceGrid, build_surface_grids, get_approximate_pixel_um

# A correction's correlation length, and the range of distances over which it tapers to 0.
_CORRELATION_LENGTH_MM, _TAPER_RANGE_MM = 1.1, (0.6, 1.5)
# A frame is an outlier if the frames at this distance on either side do not have its error.
_NEIGHBOUR_DISTANCE_MM = 0.15
# A column that a correction would shift by less than this is unchanged.
_MIN_SHIFT_UM = 3.0
# The fraction of a correction's variance that is drawing noise.
_NOISE_FRACTION = 0.02
# The interval half-width assumed for a drawn column, and for a method that has no intervals.
_DRAWN_HALF_WIDTH_UM, _DEFAULT_HALF_WIDTH_UM = 5.0, 15.0


class AnnotationMasks(NamedTuple):
    """For each boundary, a (frame, column) mask of the annotations to propagate."""

    bm: Array
    csi: Array


def propagate_corrections(
    automatic: Estimate, edited: Estimate, annotations: AnnotationMasks, scan: Scan
) -> Estimate:
    """Return `automatic`, shifted towards `edited` around the columns in `annotations`."""
    if automatic.bm is None or automatic.csi is None:
        return automatic
    assert edited.bm is not None and edited.csi is not None
    axial_um, lateral_um = get_approximate_pixel_um(scan)
    is_annotated = annotations.bm | annotations.csi
    grids = [
        grid
        for grid in build_surface_grids(scan, lateral_um)
        if is_annotated.ravel()[grid.indices].any()
    ]
    is_observed, shifts = automatic.measured & ~automatic.bridged, np.zeros((2, *edited.bm.shape))
    corrections = (
        np.where(annotations.bm, edited.bm - automatic.bm, np.nan),
        np.where(annotations.csi & is_observed, edited.csi - automatic.csi, np.nan),
    )
    # Eye motion changes BM's row between frames, but not its distance from the ILM or the CSI.
    depths = (
        -automatic.thickness if automatic.ilm is None else automatic.bm - automatic.ilm,
        automatic.thickness,
    )
    for grid in (grid for grid in grids if len(grid.indices) > 1):
        for shift, correction, depth in zip(shifts, corrections, depths, strict=True):
            common_correction = _extract_common_correction(
                grid, correction.ravel()[grid.indices], depth.ravel()[grid.indices]
            )
            shift.ravel()[grid.indices] = _interpolate_corrections(grid, common_correction)
    shifts[np.abs(shifts) * axial_um < _MIN_SHIFT_UM] = 0
    bm = automatic.bm + shifts[0]
    thickness = (automatic.thickness + shifts[1] - shifts[0]).clip(0)
    high = scan.blank() if automatic.thickness_high is None else automatic.thickness_high
    half_width, is_propagated = high - automatic.thickness, shifts.any(0) & automatic.measured

    is_hidden = np.isfinite(bm) & ~is_observed & ~edited.drawn & ~edited.unmeasurable
    observed_thickness = np.where(is_observed & ~edited.unmeasurable, thickness, np.nan)
    known_thickness_um = np.where(edited.drawn, edited.thickness, observed_thickness) * axial_um
    half_width_um = np.nan_to_num(half_width * axial_um, nan=_DEFAULT_HALF_WIDTH_UM)
    half_width_um[edited.drawn] = _DRAWN_HALF_WIDTH_UM
    for grid in grids:
        arrays = (known_thickness_um, half_width_um, is_hidden, is_annotated)
        indices, filled_um = _fill_gaps(grid, *(array.ravel()[grid.indices] for array in arrays))
        filled = filled_um / axial_um
        is_used = bm.ravel()[indices] + filled[0] < scan.frames.shape[1]
        is_used &= ~(np.abs(filled[0] - thickness.ravel()[indices]) * axial_um < _MIN_SHIFT_UM)
        used_indices = indices[is_used]
        thickness.ravel()[used_indices], half_width.ravel()[used_indices] = filled[:, is_used]
        is_propagated.ravel()[used_indices] = True
    if automatic.thickness_high is None:  # a method without intervals gains none
        half_width[:] = np.nan
    return replace(
        automatic,
        bm=bm,
        csi=bm + thickness,
        thickness=thickness,
        thickness_low=(thickness - half_width).clip(0),
        thickness_high=thickness + half_width,
        inferred=np.where(is_propagated, PROPAGATED, automatic.bridged),
    )


def _extract_common_correction(grid: SurfaceGrid, corrections: Array, depths: Array) -> Array:
    """Return the part of `corrections` that also applies to the frames on either side.

    Correcting an outlier frame thus does not shift neighbours that were correct. `depths` are the
    automatic boundary's distances from a reference boundary. Arrays are (frame, column), in pixels.
    """
    frames, last_frame = np.flatnonzero(np.isfinite(corrections).any(1)), len(depths) - 1
    step = max(1, round(_NEIGHBOUR_DISTANCE_MM / np.abs(np.diff(grid.positions[:, 0])).mean()))
    neighbours = [
        np.where((side < 0) | (side > last_frame), 2 * frames - side, side).clip(0, last_frame)
        for side in (frames - step, frames + step)
    ]
    median_depths = np.median([depths[frames], *(depths[side] for side in neighbours)], axis=0)
    drawn, common = corrections[frames], corrections.copy()
    relative_to_median = drawn + np.nan_to_num(depths[frames] - median_depths)
    common[frames] = relative_to_median.clip(np.minimum(drawn, 0), np.maximum(drawn, 0))
    return common


def _interpolate_corrections(grid: SurfaceGrid, corrections: Array) -> Array:
    """Return a smooth surface through the finite `corrections` that tapers to 0 away from them."""
    is_corrected = np.isfinite(corrections)
    counts = grid.sum_tiles(is_corrected * 1.0)
    if not counts.any():
        return np.zeros(is_corrected.shape)
    positions, values = (
        grid.sum_tiles(np.where(is_corrected, array, 0))[counts > 0] / counts[counts > 0]
        for array in (grid.positions, corrections)
    )
    distances_mm = compute_distances_mm(positions, grid.tile_positions)
    covariance = np.exp(-compute_distances_mm(positions, positions) / _CORRELATION_LENGTH_MM)
    covariance += _NOISE_FRACTION * np.eye(len(positions))
    shifts = np.linalg.solve(covariance, values) @ np.exp(-distances_mm / _CORRELATION_LENGTH_MM)
    # Without clipping, the fit would extrapolate the trend between two close annotations.
    nearby_values = values[:, None] * (distances_mm < _TAPER_RANGE_MM[1])
    shifts = shifts.clip(nearby_values.min(0, initial=0), nearby_values.max(0, initial=0))
    return grid.upsample_tiles(shifts * np.interp(distances_mm.min(0), _TAPER_RANGE_MM, (1, 0)))


def _fill_gaps(
    grid: SurfaceGrid,
    thickness_um: Array,
    half_width_um: Array,
    is_hidden: Array,
    is_annotated: Array,
) -> tuple[Array, Array]:
    """Interpolate the hidden points in short gaps within `MAX_GAP_MM` of an annotation.

    Return their n flat indices into the scan, and a (2, n) array of their thicknesses and interval
    half-widths in um.
    """
    annotated_positions = grid.tile_positions[grid.sum_tiles(is_annotated * 1.0) > 0]
    nearest_mm = compute_distances_mm(annotated_positions, grid.tile_positions).min(0)
    is_candidate = is_hidden & (grid.upsample_tiles(nearest_mm) <= MAX_GAP_MM)
    observations = build_observations(grid, thickness_um, half_width_um)
    if not (is_candidate.any() and observations.is_observed.any()):
        return np.empty(0, int), np.empty((2, 0))
    mean, variance = observations.predict_surface()
    # An interpolated point is at least as uncertain as the scan's median observation.
    median_variance = np.median(observations.variances[observations.is_observed])
    thickness_um, half_width_um = convert_from_log(mean, variance + median_variance)
    is_filled = is_candidate & find_short_gaps(grid, observations.is_observed, is_hidden)
    is_filled &= ~is_too_wide(half_width_um, thickness_um)
    return grid.indices[is_filled], np.stack([thickness_um[is_filled], half_width_um[is_filled]])
