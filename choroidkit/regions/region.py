"""A region: weights over the A-scans of a scan."""

from dataclasses import dataclass, field

import numpy as np

from choroidkit.data.arrays import Array

MIN_COVERAGE = 0.9


@dataclass(frozen=True)
class Region:
    """A weighted set of A-scans. Its methods take arrays of shape (frames, columns).

    Attributes:
        name: The value of the column `region`.
        cells: The A-scans' indices into a flattened (frames, columns) array.
        weights: Their weights. They sum to the fraction of the region that lies inside the scan.
        length_px: The mean length along a B-scan, in columns; 0 for a point.
        area_mm2: The area on the fundus, if known.
        open_ended: True for a whole scan or frame, which consists of the measured A-scans only.
        obstacle: The issue that prevents positioning the region on this scan, or "".
        error_share: The width of the interval of a mean over it, as a fraction of an A-scan's.
    """

    name: str
    cells: Array = field(default_factory=lambda: np.empty(0, int))
    weights: Array = field(default_factory=lambda: np.empty(0))
    length_px: float | None = None
    area_mm2: float | None = None
    open_ended: bool = False
    obstacle: str = ""
    error_share: float = 1.0

    def share(self, mask: Array) -> float:
        """Return the fraction of the region in which the boolean array `mask` is True."""
        return min(1.0, float(self.weights[mask.ravel()[self.cells]].sum()))

    def mean(self, values: Array) -> float | None:
        """Return the weighted mean of the finite `values`, or None if there are none."""
        samples = values.ravel()[self.cells]
        is_finite = np.isfinite(samples)
        weights = self.weights[is_finite]
        weight_sum = weights.sum()
        return float((samples[is_finite] * weights).sum() / weight_sum) if weight_sum > 0 else None

    def section_px(self, heights_px: Array) -> float | None:
        """Return a layer's area in a B-scan, in pixels, or None if it cannot be computed."""
        return self._integrate_heights(heights_px, self.length_px)

    def volume_mm3(self, heights_mm: Array) -> float | None:
        """Return a layer's volume, or None if its heights or the region's area are unknown."""
        return self._integrate_heights(heights_mm, self.area_mm2)

    def _integrate_heights(self, heights: Array, size: float | None) -> float | None:
        mean = self.mean(heights)
        if mean is None or not size:
            return None
        # A fixed region is integrated over its whole extent, so a small gap does not shrink it.
        return mean * size * (self.share(np.isfinite(heights)) if self.open_ended else 1.0)


def find_adjacent_knots(knots: Array, positions: Array) -> tuple[Array, Array, Array]:
    """Return the indices of the sorted `knots` about each position, and the upper one's weight."""
    fractional_indices = np.interp(positions, knots, np.arange(len(knots)))
    lower_indices = fractional_indices.astype(int)
    return (
        lower_indices,
        np.minimum(lower_indices + 1, len(knots) - 1),
        fractional_indices - lower_indices,
    )
