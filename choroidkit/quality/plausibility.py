"""Check the stated pixel size, laterality and direction against the anatomy in the image."""

import math
from collections.abc import Iterator

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Pixels
from choroidkit.data.estimate import SCAN_CENTRE, Estimate, Fovea
from choroidkit.data.geometry import Geometry, ScaleOrigin, compute_unit_vector, is_same_pixel_size
from choroidkit.data.issues import Issue
from choroidkit.data.scan import Scan

# Nearly every retina is thicker than the first limit somewhere, and thinner than the second
# somewhere.
RETINA_RANGE_UM = (210.0, 400.0)
# Oedema leaves the bright outer bands (RPE and photoreceptors) under this height above BM, whereas
# a pixel height that is too large stretches them with the rest of the retina.
_MAX_OUTER_BANDS_UM = 77.0
# Their upper edge is at this intensity, where the outer nuclear layer is 0 and the RPE is 1.
_BAND_EDGE_INTENSITY = 0.35
_BAND_FRAME_COUNT, _BAND_STRIP_COUNT = 5, 12
# Distance ranges from the fovea in which to compare nerve fibres, and to search for the disc.
_FIBRE_RANGE_MM = (1.6, 3.2)
_DISC_RANGE_MM = (2.5, 6.0)
_MIN_SEGMENT_MM = 0.6
# As fractions of the retina's contrast: the minimum brightness difference between the sides, and
# the minimum brightness of a thick nerve fibre layer.
_MIN_SIDE_DIFFERENCE, _MIN_THICK_FIBRE_BRIGHTNESS = 0.18, 0.3
# The assumed length of a line whose pixel width is unknown.
_DEFAULT_LENGTH_MM = 8.0


def find_anatomy_issues(
    scan: Scan, estimate: Estimate, fovea: Fovea | None, file_geometry: Geometry
) -> Iterator[Issue]:
    """Yield the contradictions between `scan.geometry` and the anatomy.

    `file_geometry` is the reader's geometry, before the user's values were applied.
    """
    if estimate.ilm is None or estimate.bm is None:
        return
    retina_px = (estimate.bm - estimate.ilm)[np.isfinite(estimate.bm - estimate.ilm)]
    if retina_px.size and (axial_um := scan.geometry.axial_um):
        low_um, median_um, high_um = np.quantile(retina_px, [0.15, 0.5, 0.85]) * axial_um
        is_device_scale = file_geometry.scale_origin == ScaleOrigin.FILE and is_same_pixel_size(
            axial_um, file_geometry.axial_um or np.nan, 0.01
        )
        is_stretched = (
            low_um > RETINA_RANGE_UM[1]
            and not is_device_scale
            and _measure_outer_bands_px(scan, estimate.bm, low_um / axial_um) * axial_um
            > _MAX_OUTER_BANDS_UM
        )
        if high_um < RETINA_RANGE_UM[0] or is_stretched:
            yield issue_types.RETINA_IMPLAUSIBLE.create(thickness_um=median_um)
    paths, eye = scan.geometry.paths, scan.geometry.eye
    if not (fovea and fovea.source != SCAN_CENTRE and eye and paths and paths.oriented):
        return
    nasal_component = compute_unit_vector(paths.angles_deg)[:, 0] * (1 if eye == "right" else -1)
    is_radial = scan.geometry.pattern == "radial"
    frame = int(np.abs(nasal_component).argmax()) if is_radial else fovea.frame
    nasal_end = _detect_nasal_end(
        scan, estimate.ilm[frame], estimate.bm[frame], frame, fovea.column
    )
    if nasal_end is None:
        return
    if nasal_end and nasal_end * nasal_component[frame] < -0.7:
        yield issue_types.ORIENTATION_MISMATCH.with_message(
            f"the nerve fibres or the disc say that this is no {eye} eye, or that it is mirrored"
        )
    elif nasal_end and abs(nasal_component[frame]) < 0.1:
        yield issue_types.ORIENTATION_MISMATCH.with_message(
            "the nerve fibres or the disc say that this B-scan is not vertical, as was stated"
        )
    elif not nasal_end and abs(nasal_component[frame]) > 0.9:
        yield issue_types.ORIENTATION_MISMATCH.with_message(
            "the nerve fibres are thick on both sides, as on a vertical line; check its direction"
        )


def _measure_outer_bands_px(scan: Scan, bm: Array, retina_px: float) -> float:
    """Return the height of the bright outer bands above `bm` (frame, column), in rows.

    It is the upper quartile over strips of A-scans, because disease can erase the photoreceptors'
    bands. The search covers the outer half of `retina_px`.
    """
    frames = np.flatnonzero(np.isfinite(bm).any(1))
    heights_px = np.arange(0, 0.55 * retina_px, 0.5)
    edge_heights_px = [
        heights_px[_find_band_edge(scan.frames[frame], bm[frame] - heights_px[:, None], columns)]
        for frame in frames[:: math.ceil(len(frames) / _BAND_FRAME_COUNT)].tolist()
        for columns in np.array_split(np.flatnonzero(np.isfinite(bm[frame])), _BAND_STRIP_COUNT)
        if columns.size
    ]
    return float(np.quantile(edge_heights_px, 0.75))


def _find_band_edge(image: Pixels, rows: Array, columns: Array) -> int:
    """Return the index in `rows` (height, column) of the outer bands' upper edge in `columns`."""
    profile = image[rows[:, columns].clip(0, len(image) - 1).astype(int), columns].mean(1)
    peak = profile[: len(profile) // 2].argmax()
    trough = peak + profile[peak:].argmin()
    level = profile[trough] + _BAND_EDGE_INTENSITY * (profile[peak] - profile[trough])
    return int(np.flatnonzero(profile[: trough + 1] >= level)[-1])


def _detect_nasal_end(
    scan: Scan, ilm: Array, bm: Array, frame: int, fovea_column: float
) -> int | None:
    """Return the nasal end of `frame`: 1 (last column), -1 (first), 0 (neither), None (unknown).

    `ilm` and `bm` are the frame's boundary rows, with shape (column,).
    """
    step_mm = (scan.geometry.lateral_um or _DEFAULT_LENGTH_MM * 1000 / len(bm)) / 1000
    offset_mm = (np.arange(len(bm)) + 0.5 - fovea_column) * step_mm
    brightness, has_disc = [], []
    for distance_mm in (-offset_mm, offset_mm):
        in_range = (
            (distance_mm > _FIBRE_RANGE_MM[0])
            & (distance_mm < _FIBRE_RANGE_MM[1])
            & np.isfinite(bm - ilm)
        )
        is_long_enough = in_range.sum() * step_mm > _MIN_SEGMENT_MM
        brightness.append(
            _measure_fibre_brightness(scan.frames[frame], ilm, bm, in_range)
            if is_long_enough
            else np.nan
        )
        no_choroid = (
            (distance_mm > _DISC_RANGE_MM[0])
            & (distance_mm < _DISC_RANGE_MM[1])
            & np.isfinite(ilm)
            & np.isnan(bm)
        )
        has_disc.append(int(no_choroid.sum() * step_mm > _MIN_SEGMENT_MM))
    difference, disc_side = brightness[1] - brightness[0], has_disc[1] - has_disc[0]
    if abs(difference) > _MIN_SIDE_DIFFERENCE:
        return int(np.sign(difference)) if difference * disc_side >= 0 else None
    if disc_side:
        return None if difference * disc_side < 0 else disc_side
    return 0 if all(value > _MIN_THICK_FIBRE_BRIGHTNESS for value in brightness) else None


def _measure_fibre_brightness(image: Array, ilm: Array, bm: Array, column_mask: Array) -> float:
    """Return the brightness of the retina's top sixth over the layers below, in `column_mask`.

    The value is a fraction of the retina's contrast, or NaN if that contrast is too low.
    """
    columns = np.flatnonzero(column_mask)
    rows = ilm[columns] + np.linspace(0, 1, 41)[:, None] * (bm - ilm)[columns]
    intensities = image[rows.clip(0, len(image) - 1).astype(int), columns].mean(1)
    contrast = intensities[33:].max() - np.quantile(intensities[8:30], 0.1)
    return (
        float((intensities[2:7].mean() - intensities[8:16].mean()) / contrast)
        if contrast > 15
        else np.nan
    )
