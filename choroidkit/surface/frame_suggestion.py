"""Suggest the frame of a volume that a grader should annotate next."""

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Estimate
from choroidkit.data.scan import Scan
from choroidkit.surface.gaussian_process import compute_distances_mm
from choroidkit.surface.grid import SurfaceGrid, build_surface_grids, get_approximate_pixel_um

# An annotation constrains the surface with a Gaussian weight of this standard deviation.
_INFLUENCE_SIGMA_MM = 0.3
# An inferred column's uncertainty rises over this range of distances from an observed or drawn one.
_UNCERTAINTY_RAMP_MM = (0.2, 1.2)
_ETDRS_RADIUS_MM = 3.0
# The minimum gain of a suggested frame, as a centre-weighted fraction of the ETDRS grid.
_MIN_GAIN = 0.001


def suggest_next_frame(estimate: Estimate, scan: Scan) -> int | None:
    """Return the frame whose annotation would most reduce the uncertainty in the ETDRS grid.

    Return None if no frame's gain exceeds `_MIN_GAIN`, or the fovea or the frames' positions are
    unknown.
    """
    grid, fovea = next(build_surface_grids(scan, get_approximate_pixel_um(scan)[1])), estimate.fovea
    if len(grid.indices) == 1 or fovea is None:
        return None
    uncertainty = estimate.lost + _compute_inferred_uncertainty(estimate, grid)
    column_count = uncertainty.shape[1]
    fovea_index = fovea.frame * column_count + min(int(fovea.column), column_count - 1)
    # These weights give each ring of the ETDRS grid about the same total, whatever its area.
    radii_mm = np.abs(grid.tile_positions - grid.positions[grid.indices == fovea_index])
    exponent = 1 if grid.pattern == "radial" else 2
    weights = (radii_mm < _ETDRS_RADIUS_MM) / (radii_mm + 0.5) ** exponent
    tile_uncertainty = grid.sum_tiles(uncertainty.ravel()[grid.indices]) * weights
    tile_uncertainty /= (grid.sum_tiles(np.ones(grid.indices.shape)) * weights).sum()

    starts, directions = grid.positions[:, :1], grid.positions[:, -1:] - grid.positions[:, :1]
    offsets_mm = ((grid.tile_positions - starts) * np.abs(directions) / directions).imag
    gains = np.exp(-0.5 * (offsets_mm / _INFLUENCE_SIGMA_MM).clip(-8, 8) ** 2) @ tile_uncertainty
    frames = grid.indices[:, 0] // column_count
    gains[~uncertainty[frames].any(1) | estimate.drawn[frames].any(1)] = 0
    return int(frames[gains.argmax()]) if gains.max() > _MIN_GAIN else None


def _compute_inferred_uncertainty(estimate: Estimate, grid: SurfaceGrid) -> Array:
    """Return (frame, column) scores: 0 to 0.5 where the CSI is hidden and inferred, else 0."""
    uncertainty, lower_bound = np.zeros(estimate.thickness.shape), estimate.thickness_at_least
    is_hidden = estimate.bridged & (lower_bound is None or np.isfinite(lower_bound))
    is_known = (estimate.measured & ~is_hidden).ravel()[grid.indices]
    if is_hidden.any() and is_known.any():
        counts = grid.sum_tiles(is_known * 1.0)
        positions = grid.sum_tiles(grid.positions * is_known)[counts > 0] / counts[counts > 0]
        nearest_mm = grid.upsample_tiles(
            compute_distances_mm(positions, grid.tile_positions).min(0)
        )
        uncertainty.ravel()[grid.indices] = np.interp(nearest_mm, _UNCERTAINTY_RAMP_MM, (0, 0.5))
    return uncertainty * is_hidden
