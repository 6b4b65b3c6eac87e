"""Locate the fovea in a map of fovea scores, and reject a dip that is only atrophy."""

from dataclasses import replace

import numpy as np

from choroidkit import Array, Estimate, Fovea, Scan

_PIT_RADIUS_UM = 400.0
# The ranges of distance from a candidate fovea in which its floor and its sides are sampled.
_FLOOR_RANGE_UM, _SIDE_RANGE_UM = (0.0, 150.0), (500.0, 900.0)
# The sampled depths, as fractions of the retina's thickness. They exclude the bright outer bands.
_LAYER_DEPTHS = np.linspace(0.06, 0.7, 33)
# A candidate is atrophy if its floor is thinner than this fraction of its sides, and their layers
# correlate by more than this.
_MAX_ATROPHY_THICKNESS, _MIN_ATROPHY_CORRELATION = 0.87, 0.75


def locate_fovea(
    scores: Array, threshold: float, scan: Scan, lateral_um: float, max_peak_ratio: float = 1.0
) -> Fovea | None:
    """Return the centroid of the highest peak in `scores` (frame, column bin).

    Return None for a circular scan, if the peak is below `threshold`, or if a secondary peak in its
    frame exceeds `max_peak_ratio` times its height. `lateral_um` is the A-scan spacing.
    """
    geometry, column_count = scan.geometry, scan.frames.shape[2]
    if geometry.pattern == "circle":
        return None
    frame_indices = np.arange(len(scores))
    if geometry.pattern == "raster" and geometry.paths is not None:
        frame_offsets_um = geometry.paths.compute_offsets_mm() * 1000
    else:
        frame_offsets_um = frame_indices * np.float64(1e6)
    # Smooth across frames: a foveal pit spans adjacent frames, but an outlier score does not.
    frame_weights = np.exp(
        -0.5 * np.minimum(((frame_offsets_um[:, None] - frame_offsets_um) / 80) ** 2, 60)
    )
    scores = frame_weights @ scores / frame_weights.sum(1, keepdims=True)
    peak_frame, peak_bin = np.unravel_index(scores.argmax(), scores.shape)
    if scores[peak_frame, peak_bin] < threshold:
        return None
    bin_centres = (np.arange(scores.shape[1]) + 0.5) * column_count / scores.shape[1]
    distance_um = np.hypot(
        (frame_offsets_um - frame_offsets_um[peak_frame])[:, None],
        (bin_centres - bin_centres[peak_bin]) * lateral_um,
    )
    distant_scores = scores[peak_frame, distance_um[peak_frame] > 2 * _PIT_RADIUS_UM]
    if distant_scores.max(initial=0) > max_peak_ratio * scores[peak_frame, peak_bin]:
        return None
    is_in_pit = distance_um < _PIT_RADIUS_UM
    peak_weights = (scores - 0.4 * scores[peak_frame, peak_bin]).clip(0) * is_in_pit
    centroid_um = np.average(frame_offsets_um, weights=peak_weights.sum(1))
    return Fovea(
        int(np.abs(frame_offsets_um - centroid_um).argmin()),
        float(np.average(bin_centres, weights=peak_weights.sum(0))),
    )


def discard_false_fovea(estimate: Estimate, scan: Scan, lateral_um: float) -> Estimate:
    """Return `estimate` without its fovea if all retinal layers continue through that dip.

    The inner layers end at a foveal pit, whereas atrophy only thins them. `lateral_um` is the
    A-scan spacing.
    """
    if estimate.fovea is None or estimate.ilm is None or estimate.bm is None:
        return estimate
    frame, column, _ = estimate.fovea
    ilm, retina_px = estimate.ilm[frame], estimate.bm[frame] - estimate.ilm[frame]
    distance_um = np.abs(np.arange(len(ilm)) + 0.5 - column) * lateral_um
    floor, sides = (
        np.flatnonzero((distance_um >= low) & (distance_um < high) & (retina_px > 0))
        for low, high in (_FLOOR_RANGE_UM, _SIDE_RANGE_UM)
    )
    if not (floor.size and sides.size):
        return estimate
    if retina_px[floor].mean() > _MAX_ATROPHY_THICKNESS * retina_px[sides].mean():
        return estimate
    image = scan.frames[frame]
    profiles = []
    for columns in (floor, sides):
        rows = ilm[columns] + _LAYER_DEPTHS[:, None] * retina_px[columns]
        profiles.append(image[rows.clip(0, len(image) - 1).astype(int), columns].mean(1))
    # The overall fall in intensity with depth can match in a real pit, so the layers' detail must
    # also match after removing a quadratic trend.
    correlation = np.mean(
        [_correlate_residuals(np.transpose(profiles), degree) for degree in (0, 2)]
    )
    return replace(estimate, fovea=None) if correlation > _MIN_ATROPHY_CORRELATION else estimate


def _correlate_residuals(profiles: Array, degree: int) -> float:
    """Return the correlation of two `profiles` (depth, 2), less a polynomial fit of `degree`."""
    trend = np.vander(_LAYER_DEPTHS, degree + 1) @ np.polyfit(_LAYER_DEPTHS, profiles, degree)
    first, second = (profiles - trend).T
    return float(first @ second / max(np.linalg.norm(first) * np.linalg.norm(second), 1e-6))
