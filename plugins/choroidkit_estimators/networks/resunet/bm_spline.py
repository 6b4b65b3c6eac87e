"""Fit Bruch's membrane with a smoothing spline, which continues under RPE detachments."""

from functools import lru_cache

import numpy as np

from choroidkit import Array

_KNOT_SPACING_UM = 250.0
# Standard deviation of BM's change in slope between adjacent knots.
_SLOPE_SIGMA = 0.035
# Minimum residual scale: the distance of even a confident bin from the spline.
_MIN_RESIDUAL_UM = 5.0
# The largest true deviation of BM from the spline, which occurs beside the disc.
_MAX_DEVIATION_UM = 40.0


def regularise_bm(bm_um: Array, uncertainty_um: Array, confidence: Array, bin_um: float) -> Array:
    """Blend the depths `bm_um` (frame, bin) with their spline.

    A bin with a low `uncertainty_um` and a small residual keeps its predicted depth.
    """
    spline_um = fit_bm_spline(bm_um, uncertainty_um, confidence, bin_um)
    deviation = (bm_um - spline_um) / _MAX_DEVIATION_UM
    prediction_weight = (
        1 / (1 + (uncertainty_um / (3 * _MIN_RESIDUAL_UM)) ** 2) / (1 + deviation**4)
    )
    blended_um: Array = spline_um + prediction_weight * (bm_um - spline_um)
    return blended_um


def fit_bm_spline(
    bm_um: Array,
    uncertainty_um: Array,
    confidence: Array,
    bin_um: float,
    slope_sigma: float = _SLOPE_SIGMA,
) -> Array:
    """Return the depths (frame, bin) of a robust smoothing spline through `bm_um`.

    `confidence` weights each bin from 0 to 1, and `bin_um` is the bin width. Bins above the spline
    are down-weighted more than those below it, because lesions only raise the RPE.
    """
    basis, roughness = _build_basis(bm_um.shape[1], round(_KNOT_SPACING_UM / bin_um, 2))
    penalty = roughness / (slope_sigma * _KNOT_SPACING_UM) ** 2
    scale = np.hypot(uncertainty_um, _MIN_RESIDUAL_UM)
    weights = precision = (confidence + 1e-4) / scale**2
    for tolerance in (8, 4, 2.5, 2, 2):
        weighted = basis.T * weights[:, None]
        coefficients = np.linalg.solve(weighted @ basis + penalty, weighted @ bm_um[..., None])
        spline_um: Array = (basis @ coefficients)[..., 0]
        residual = (bm_um - spline_um) / (scale * tolerance)
        weights = precision / (1 + np.where(residual < 0, residual, residual / 2) ** 2) ** 2
    return spline_um


@lru_cache(maxsize=8)
def _build_basis(bin_count: int, bins_per_knot: float) -> tuple[Array, Array]:
    """Return the cubic B-spline basis (bin, knot), and its second-difference penalty matrix."""
    position = np.arange(bin_count) / bins_per_knot
    distance = np.abs(position[:, None] - np.arange(-1, int(position[-1]) + 3))
    basis = ((2 - distance).clip(0) ** 3 - 4 * (1 - distance).clip(0) ** 3) / 6
    differences = np.diff(np.eye(basis.shape[1]), 2, axis=0)
    return basis, differences.T @ differences
