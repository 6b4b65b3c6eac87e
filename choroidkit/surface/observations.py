"""The per-column observations that the surface is fitted to, and the rejection of outliers."""

from dataclasses import dataclass, replace

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.surface.gaussian_process import (
    DETAIL_KERNEL,
    compute_distances_mm,
    predict_mean,
    predict_mean_and_variance,
)
from choroidkit.surface.grid import SurfaceGrid

# An observed segment is dropped unless this fraction of the choroid around it is observed too.
# The fraction is weighted by a Gaussian with this standard deviation.
MIN_SUPPORT_FRACTION = 0.35
SUPPORT_SIGMA_MM = 0.5
# It is also dropped if it lies this many standard deviations from what the rest predicts.
MAX_Z_SCORE = 3.0


@dataclass(frozen=True)
class Observations:
    """Log thicknesses on `grid`. Every array has the grid's shape, (frame, column)."""

    grid: SurfaceGrid
    # The log thickness and its error variance. Both are finite, even where `is_observed` is False.
    values: Array
    variances: Array
    is_observed: Array

    def predict_surface(self) -> tuple[Array, Array]:
        """Return the posterior mean and variance of the log thickness at every grid point."""
        mean, variance = predict_mean_and_variance(*self._average_tiles(), self.grid.tile_positions)
        return self.grid.upsample_tiles(mean), self.grid.upsample_tiles(variance)

    def smooth_values(self, values: Array, variance: float) -> Array:
        """Interpolate the observed points' `values`, each with error `variance`, over the grid."""
        observations = replace(self, values=values, variances=np.full(values.shape, variance))
        mean = predict_mean(*observations._average_tiles(), self.grid.tile_positions)
        return self.grid.upsample_tiles(mean)

    def select(self, mask: Array) -> "Observations":
        return replace(self, is_observed=self.is_observed & mask)

    def drop_outlier_segments(self, has_choroid: Array) -> "Observations":
        """Return a copy without the segments that are isolated, or inconsistent in their frame."""
        grid = self.grid
        if self.is_observed[has_choroid].all():
            return self
        distances_mm = compute_distances_mm(grid.tile_positions, grid.tile_positions)
        weights = np.exp(-0.5 * (distances_mm / SUPPORT_SIGMA_MM).clip(max=8) ** 2)
        observed_weight, choroid_weight = (
            weights @ grid.sum_tiles(mask * 1.0) for mask in (self.is_observed, has_choroid)
        )
        support = grid.upsample_tiles(observed_weight / choroid_weight)
        supported = self.select(support >= MIN_SUPPORT_FRACTION)
        frames = range(len(self.is_observed))
        return supported.select(np.stack([supported._find_inliers(frame) for frame in frames]))

    def _average_tiles(self) -> tuple[Array, Array, Array]:
        """Return the position, value and variance of each tile that has an observation."""
        weights = self.is_observed / self.variances
        tile_weights = self.grid.sum_tiles(weights)
        is_used = tile_weights > 0
        # Adjacent columns' errors are correlated, so a tile's variance is their mean variance.
        positions, values, variances = (
            self.grid.sum_tiles(weights * array)[is_used] / tile_weights[is_used]
            for array in (self.grid.positions, self.values, self.variances)
        )
        return positions, values, variances

    def _find_inliers(self, frame: int) -> Array:
        """Return a column mask of the consistent observed segments of `frame`.

        Segments are tested longest first, each against the prediction from those already accepted.
        """
        is_observed = self.is_observed[frame]
        segments = np.flatnonzero(np.diff(is_observed, prepend=False, append=False)).reshape(-1, 2)
        if len(segments) < 2:
            return is_observed
        arrays = (self.values, self.variances, self.is_observed)
        line = Observations(
            self.grid.select_frame(frame), *(array[frame, None] for array in arrays)
        )
        is_inlier = np.zeros_like(is_observed)
        for start, end in sorted(segments.tolist(), key=lambda bounds: bounds[0] - bounds[1]):
            in_segment = np.zeros_like(is_observed)
            in_segment[start:end] = True
            if is_inlier.any():
                segment = replace(line, is_observed=in_segment[None])
                positions, values, variances = segment._average_tiles()
                inlier_tiles = line.select(is_inlier)._average_tiles()
                mean, variance = predict_mean_and_variance(*inlier_tiles, positions)
                z_scores = (values - mean) / np.sqrt(variance + variances + DETAIL_KERNEL.sd**2)
                if np.abs(z_scores).max() > MAX_Z_SCORE:
                    continue
            is_inlier |= in_segment
        return is_inlier
