"""Gaussian process regression of log thickness over fundus positions, which are x + iy in mm."""

import math
from typing import NamedTuple

import numpy as np

from choroidkit.data.arrays import Array


class Kernel(NamedTuple):
    """The standard deviation and the length scale of one term of the prior covariance."""

    sd: float
    length_mm: float


# The choroid's large-scale shape, and its local variation.
TREND_KERNEL = Kernel(0.45, 3.2)
DETAIL_KERNEL = Kernel(0.035, 0.45)


def compute_distances_mm(first: Array, second: Array) -> Array:
    """Return the pairwise distances between positions, with shape (len(first), len(second))."""
    return np.abs(first[:, None] - second)


def predict_mean_and_variance(
    positions: Array, values: Array, variances: Array, query_positions: Array
) -> tuple[Array, Array]:
    """Return the posterior at `query_positions`, given `values` with these error `variances`."""
    prior_mean, covariance, cross_covariance = _build_system(
        positions, values, variances, query_positions
    )
    weights = np.linalg.solve(covariance, cross_covariance)
    variance = _compute_covariance(np.zeros(1)) - (weights * cross_covariance).sum(0)
    return prior_mean + (values - prior_mean) @ weights, variance.clip(0)


def predict_mean(
    positions: Array, values: Array, variances: Array, query_positions: Array
) -> Array:
    """Return only the posterior mean, several times faster than `predict_mean_and_variance`."""
    prior_mean, covariance, cross_covariance = _build_system(
        positions, values, variances, query_positions
    )
    return prior_mean + np.linalg.solve(covariance, values - prior_mean) @ cross_covariance


def _compute_matern_3_2(distances_mm: Array, length_mm: float) -> Array:
    scaled = distances_mm * (-math.sqrt(3) / length_mm)
    correlation = np.exp(scaled)
    scaled *= correlation  # in place, since these are the fit's largest arrays
    correlation -= scaled
    return correlation


def _build_system(
    positions: Array, values: Array, variances: Array, query_positions: Array
) -> tuple[float, Array, Array]:
    """Return the weighted mean of `values`, their covariance, and that with `query_positions`."""
    prior_mean = float(np.average(values, weights=1 / (variances + DETAIL_KERNEL.sd**2)))
    covariance = _compute_covariance(compute_distances_mm(positions, positions)) + np.diag(
        variances
    )
    cross_covariance = _compute_covariance(compute_distances_mm(positions, query_positions))
    return prior_mean, covariance, cross_covariance


def _compute_covariance(distances_mm: Array) -> Array:
    """Sum a Matern 5/2 kernel for the trend and a Matern 3/2 kernel for the detail."""
    scaled = distances_mm * (-math.sqrt(5) / TREND_KERNEL.length_mm)
    covariance = np.polyval(TREND_KERNEL.sd**2 * np.array([1 / 3, -1, 1]), scaled)
    covariance *= np.exp(scaled, out=scaled)
    covariance += DETAIL_KERNEL.sd**2 * _compute_matern_3_2(distances_mm, DETAIL_KERNEL.length_mm)
    return covariance
