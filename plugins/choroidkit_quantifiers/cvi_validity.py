"""Per-column checks of what Niblack's CVI assumes: visible vessels, below a bright RPE."""

import numpy as np

from choroidkit import Array, BScan, IssueType, get_approximate_pixel_um
from choroidkit_quantifiers.low_signal import CVI_LOW_SIGNAL
from choroidkit_quantifiers.lumen_fraction import compute_moving_sums

CVI_RPE_DISPLACED = IssueType(
    "cvi_rpe_displaced",
    name="CVI may read low, as the RPE is lifted, lost or shadowed",
    advice="The thickness still counts. Compare CVI in a region clear of the lesion, or accept "
    "the scan in `choroidkit review` to count it.",
    template="CVI may read low: no bright RPE lies on Bruch's membrane in {fraction:.0%} of the "
    "region",
    measures=CVI_LOW_SIGNAL.measures,
)

# Columns are sampled at this pitch, and paired at this (axial, lateral) lag. The lag is longer than
# speckle and shorter than a vessel. It spans at least 2 rows, since interpolation and compression
# correlate the noise of adjacent ones.
_LAG_UM = (12.0, 24.0)
_MIN_AXIAL_LAG_PX = 2
# A vessel's texture is uncorrelated at this axial lag, but a shadow's is not.
_SHADOW_LAG_UM = 100.0
_TEXTURE_DEPTH_FRACTIONS = np.linspace(0.25, 0.85, 10)[:, None]
_TEXTURE_RADIUS_UM = 300.0

# Depths below BM, 8 um apart. The RPE is the brightest 3 consecutive samples of its range.
_RPE_DEPTHS_UM = np.arange(-44, 5, 8)[:, None]
_INNER_CHOROID_DEPTHS_UM = np.arange(20, 53, 8)[:, None]
# About the half-width of Niblack's window, which reaches past a retinal vessel's shadow.
_RPE_RADIUS_UM = 180.0
# Minimum excess of the RPE's intensity over the inner choroid's, as a fraction of the excess of
# the B-scan's brightest layer. As a ratio of differences, it is invariant to gain and offset.
_MIN_RPE_CONTRAST = 0.4
# The brightest layer is searched at these depths, in strips of `_STRIP_WIDTH` sampled columns.
_RETINA_DEPTHS_UM = np.arange(-476, 5, 8)
_STRIP_COUNT, _STRIP_WIDTH = 11, 4


class ColumnSampler:
    """Runs the checks on regularly spaced columns of a B-scan that has at least one choroid column.

    Each check returns an array of shape (column,), which is NaN where there is no choroid.
    """

    def __init__(self, bscan: BScan) -> None:
        self._axial_um, lateral_um = get_approximate_pixel_um(bscan.scan)
        stride = max(1, round(_LAG_UM[1] / lateral_um))
        bm, csi = bscan.curve("bm"), bscan.curve("csi")
        self._valid_columns = np.flatnonzero(np.isfinite(csi - bm))
        self._columns = self._valid_columns[::stride]
        self._bm, self._thickness = bm[self._columns], (csi - bm)[self._columns]
        self._image = np.ascontiguousarray(bscan.image)  # or each `take` would copy it
        self._stride, self._pitch_um = stride, stride * lateral_um

    def compute_texture_correlation(self) -> Array:
        """Return the local autocorrelation of the middle and deep choroid at `_LAG_UM`.

        It estimates the fraction of the variance that is due to vessels: 0 for noise of any
        brightness, and about 0.4 in a clear scan. The covariance at `_SHADOW_LAG_UM` is subtracted,
        so that vertical shadows do not count.
        """
        lag_px = max(_MIN_AXIAL_LAG_PX, round(_LAG_UM[0] / self._axial_um))
        rows = (self._bm - lag_px / 2 + self._thickness * _TEXTURE_DEPTH_FRACTIONS).astype(np.int32)
        lags_px = np.array([0, lag_px, round(_SHADOW_LAG_UM / self._axial_um)], np.int32)
        samples = self._sample(rows + lags_px[:, None, None], self._columns)
        samples[1] -= samples[2]
        # Subtracting each row's moving mean removes attenuation with depth and broad shading.
        upper, lower = samples[:2] - self._smooth(samples[:2], _TEXTURE_RADIUS_UM)
        moments = np.zeros((2, len(self._columns)), np.float32)
        moments[0, 1:] = (upper[:, 1:] * lower[:, :-1] + upper[:, :-1] * lower[:, 1:]).sum(0) / 2
        moments[1] = (upper * upper).sum(0)
        covariance, variance = self._smooth(moments, _TEXTURE_RADIUS_UM)
        return self._upsample((covariance / np.maximum(variance, 1)).clip(-1, 1))

    def find_displaced_rpe(self) -> Array:
        """Return 1 in the columns with no bright layer directly above BM, and 0 in the others."""
        depths_um = np.concatenate([_RPE_DEPTHS_UM, _INNER_CHOROID_DEPTHS_UM])
        rows = self._bm + depths_um / self._axial_um
        samples = self._smooth(self._sample(rows, self._columns), _RPE_RADIUS_UM)
        above, choroid = samples[: len(_RPE_DEPTHS_UM)], samples[len(_RPE_DEPTHS_UM) :].mean(0)
        rpe = (above[:-2] + above[1:-1] + above[2:]).max(0) / 3
        peak_excess = np.maximum(self._compute_peak_intensity() - choroid, 1)
        return self._upsample(rpe - choroid < _MIN_RPE_CONTRAST * peak_excess)

    def _compute_peak_intensity(self) -> float:
        """Return the median over vertical strips of the retina's brightest 32 um.

        `signal_levels` averages blocks of 8 pixels, so its peak depends on the pixel size.
        """
        starts = np.arange(_STRIP_COUNT) * len(self._columns) // _STRIP_COUNT
        indices = np.minimum(starts + np.arange(_STRIP_WIDTH)[:, None], len(self._columns) - 1)
        rows = self._bm[indices] + _RETINA_DEPTHS_UM[:, None, None] / self._axial_um
        strips = self._sample(rows, self._columns[indices]).mean(1)
        peaks = (strips[:-3] + strips[1:-2] + strips[2:-1] + strips[3:]).max(0) / 4
        return float(np.sort(peaks)[_STRIP_COUNT // 2])

    def _sample(self, rows: Array, columns: Array) -> Array:
        """Return the intensities at `rows` and `columns`, which broadcast. Rows are clamped."""
        row_count, column_count = self._image.shape
        indices = rows.clip(0, row_count - 1).astype(np.int32) * column_count + columns
        intensities: Array = self._image.take(indices).astype(np.float32)
        return intensities

    def _smooth(self, values: Array, radius_um: float) -> Array:
        """Return the moving mean along the last axis, over a window that shrinks at the ends."""
        radius = max(1, round(radius_um / self._pitch_um))
        indices = np.arange(values.shape[-1])
        counts = np.minimum(indices, radius) + np.minimum(indices[::-1], radius) + 1
        means: Array = compute_moving_sums(values, radius) / counts.astype(np.float32)
        return means

    def _upsample(self, values: Array) -> Array:
        profile = np.full(self._image.shape[1], np.nan)
        profile[self._valid_columns] = values.repeat(self._stride)[: len(self._valid_columns)]
        return profile
