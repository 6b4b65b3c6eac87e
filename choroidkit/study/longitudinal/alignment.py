"""Register two scans of one eye by their retinal thickness and retinal vessel shadows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Array
from choroidkit.data.estimate import SCAN_CENTRE
from choroidkit.data.geometry import compute_unit_vector
from choroidkit.data.issue_types import VISITS_MISMATCH
from choroidkit.data.issues import Issue
from choroidkit.regions import Region
from choroidkit.regions.coordinates import FoveaCoordinates, interpolate_ascans
from choroidkit.surface.grid import get_approximate_pixel_um

# The search radius about the offset that aligns the foveas: if both are known, and if either is
# only the scan centre.
_SEARCH_RADIUS_MM, _WIDE_SEARCH_RADIUS_MM = 0.4, 1.5
# Vessel shadows are sampled in the outer retina, between these heights above BM.
_SHADOW_BAND_UM = (6, 72)
# Speckle alone gives correlations below this, so those must not affect the shift.
_MIN_CORRELATION = 0.45
_MAX_ROTATION_DEG = 5.0
_RETINA_MISMATCH = VISITS_MISMATCH.with_message(
    "the retinas do not match, so these may be different eyes or places"
)


@dataclass(frozen=True)
class Landmarks:
    """A scan's registration features, resampled on a regular grid centred on its fovea."""

    analysis: Analysis
    coordinates: FoveaCoordinates

    @property
    def step_mm(self) -> float:
        return 0.04 if self.coordinates.shape == "area" else 0.015

    @cached_property
    def points(self) -> Array:
        """The grid in mm, with shape (row, column, 2). A line has one row."""
        offsets = np.arange(-5, 5, self.step_mm)
        if self.coordinates.shape == "area":
            return np.stack(np.meshgrid(offsets, offsets), axis=-1)
        return offsets[None, :, None] * compute_unit_vector(
            90 * (self.coordinates.shape == "vertical")
        )

    @cached_property
    def thickness(self) -> Array:
        estimate = self.analysis.estimate
        if estimate.bm is None or estimate.ilm is None:
            return np.zeros(self.points.shape[:-1])
        return self._apply_band_pass(estimate.bm - estimate.ilm, 0.8)

    @cached_property
    def shadows(self) -> Array:
        scan, bm = self.analysis.scan, self.analysis.estimate.bm
        if bm is None:
            return np.zeros(self.points.shape[:-1])
        heights = np.linspace(*_SHADOW_BAND_UM, 14)[:, None] / get_approximate_pixel_um(scan)[0]
        columns, intensities = np.arange(bm.shape[1]), []
        for boundary, image in zip(bm, scan.frames, strict=True):
            rows = (np.nan_to_num(boundary) - heights).clip(0, len(image) - 1).astype(int)
            means = image[rows, columns].mean(0)
            intensities.append(np.where(np.isfinite(boundary), means, np.nan))
        return self._apply_band_pass(np.array(intensities), 0.2)

    def _apply_band_pass(self, values: Array, trend_sigma_mm: float) -> Array:
        """Resample `values` (frame, column) on the grid, and remove the noise and the trend.

        The result is zero where there is no value.
        """
        from scipy.ndimage import gaussian_filter

        sampled = self.coordinates.sample(values, self.points)
        is_valid = np.isfinite(sampled)

        def blur_samples(sigma_mm: float) -> Array:
            sigma = [sigma_mm / self.step_mm * (length > 1) for length in is_valid.shape]
            weights = gaussian_filter(is_valid * 1.0, sigma)
            return gaussian_filter(np.nan_to_num(sampled), sigma) / weights.clip(1e-6)

        return (blur_samples(0.02) - blur_samples(trend_sigma_mm)) * is_valid


@dataclass(frozen=True)
class Alignment:
    """The interpolation of a moving scan at the A-scan positions of the reference scan."""

    # Shape (2, reference A-scan): flat A-scan indices of the moving scan, and their weights.
    indices: Array
    weights: Array
    # The distance, in the moving scan, between its fovea and the reference's.
    shift_mm: float
    # Why the scans may show different eyes or positions, or None if they match.
    issue: Issue | None
    # The number of the moving scan's columns per column of the reference.
    column_ratio: float
    # True if the vessel shadows match, which confirms that both scans show one eye.
    is_confirmed: bool = True

    def resample_values(self, values: Array) -> Array:
        """Interpolate the moving scan's `values` (frame, column) at each reference A-scan."""
        return interpolate_ascans(values, self.indices, self.weights)

    def map_region(self, region: Region) -> Region:
        """Map `region` from the reference scan to the moving scan."""
        indices, inverse = np.unique(self.indices[:, region.cells], return_inverse=True)
        weights = self.weights[:, region.cells] * region.weights
        summed_weights = np.bincount(inverse.ravel(), weights.ravel())
        length_px = region.length_px and region.length_px * self.column_ratio
        return replace(region, cells=indices, weights=summed_weights, length_px=length_px)


def align_scans(reference: Landmarks, moving: Landmarks) -> Alignment:
    if reference is moving:
        indices = np.tile(np.arange(len(reference.coordinates.positions)), (2, 1))
        return Alignment(indices, np.full(indices.shape, 0.5), 0.0, None, 1.0)
    layout, moving_layout = reference.coordinates.layout, moving.coordinates.layout
    if layout.pattern in ("line", "raster"):
        shift, issue, is_confirmed = _estimate_shift(reference, moving)
    else:
        shift, issue, is_confirmed = np.zeros(2), None, _has_matching_shadows(reference, moving)
    angle_difference = layout.paths.angles_deg[0] - moving_layout.paths.angles_deg[0]
    rotation_deg = abs((angle_difference + 90) % 180 - 90)
    if layout.pattern == "line" and rotation_deg > _MAX_ROTATION_DEG:
        issue = VISITS_MISMATCH.with_message(
            f"the lines are turned {rotation_deg:.0f} degrees from each other"
        )
    if layout.paths.oriented != moving_layout.paths.oriented:
        issue = VISITS_MISMATCH.with_message("only one of the scans has a known direction")
    indices, weights = moving.coordinates.locate(reference.coordinates.positions + shift)
    column_ratio = (
        layout.step_mm / moving_layout.step_mm
        if layout.step_mm
        else moving_layout.column_count / layout.column_count
    )
    return Alignment(indices, weights, float(np.hypot(*shift)), issue, column_ratio, is_confirmed)


def _estimate_shift(reference: Landmarks, moving: Landmarks) -> tuple[Array, Issue | None, bool]:
    """Return the (x, y) shift in mm, any mismatch, and whether the shadows confirm the shift."""
    foveas = (landmarks.analysis.estimate.fovea for landmarks in (reference, moving))
    is_fovea_assumed = any(fovea and fovea.source == SCAN_CENTRE for fovea in foveas)
    radius_mm = _WIDE_SEARCH_RADIUS_MM if is_fovea_assumed else _SEARCH_RADIUS_MM
    radius = round(radius_mm / reference.step_mm)
    scores = _compute_cross_correlation(reference.thickness, moving.thickness, radius)
    shadow_scores = _compute_cross_correlation(reference.shadows, moving.shadows, radius)
    scores += shadow_scores * (shadow_scores.max() > _MIN_CORRELATION)
    if scores.max() < _MIN_CORRELATION:  # fall back on aligning the foveas
        has_retinas = reference.thickness.any() and moving.thickness.any()
        return np.zeros(2), _RETINA_MISMATCH if has_retinas else None, False
    peak = np.unravel_index(scores.argmax(), scores.shape)
    row_mm, column_mm = (np.array(peak) - np.array(scores.shape) // 2) * reference.step_mm
    is_vertical = reference.coordinates.shape == "vertical"
    shift = np.array([0, column_mm] if is_vertical else [column_mm, row_mm])
    return shift, None, bool(shadow_scores[peak] > _MIN_CORRELATION)


def _has_matching_shadows(reference: Landmarks, moving: Landmarks) -> bool:
    scores = _compute_cross_correlation(reference.shadows, moving.shadows, 2)
    return bool(scores.max() > _MIN_CORRELATION)


def _compute_cross_correlation(first: Array, second: Array, radius: int) -> Array:
    """Return the correlation over the overlap, for each shift of up to `radius` grid steps."""
    from scipy.fft import irfft2, rfft2

    margins = [radius * (length > 1) for length in first.shape]
    size = np.add(first.shape, margins).tolist()

    def sum_products(a: Array, b: Array) -> Array:
        sums = np.roll(irfft2(rfft2(a, size).conj() * rfft2(b, size), size), margins, (0, 1))
        return sums[: 2 * margins[0] + 1, : 2 * margins[1] + 1]

    energies = sum_products(first**2, second != 0) * sum_products(first != 0, second**2)
    return sum_products(first, second) / np.sqrt(energies.clip(1e-9))
