"""Regions along a single B-scan: a straight line, or a circle round the disc."""

from collections.abc import Iterator, Sequence

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.geometry import Eye, Geometry, Paths
from choroidkit.regions.directions import get_direction_name, get_horizontal_bearings
from choroidkit.regions.region import Region

RING_RADII_MM = {"inner": (0.5, 1.5), "outer": (1.5, 3.0)}
CENTRAL_DIAMETER_MM = 1.0


def iter_line_spans(
    geometry: Geometry, widths_mm: Sequence[float], points_mm: Sequence[float]
) -> Iterator[tuple[str, float, float]]:
    """Yield each region's name, start and end, in mm from the fovea along the columns."""
    for width in widths_mm:
        yield f"{width:g}mm", -width / 2, width / 2
    yield "central", -CENTRAL_DIAMETER_MM / 2, CENTRAL_DIAMETER_MM / 2
    paths = geometry.paths or Paths.line()
    if paths.oriented:
        sides = {
            get_direction_name(paths.angles_deg[0] + offset_deg, geometry.eye): offset_deg
            for offset_deg in (0, 180)
        }
    else:
        sides = {"left": 180, "right": 0}
    spans = [(f"{ring}-{{}}", near_mm, far_mm) for ring, (near_mm, far_mm) in RING_RADII_MM.items()]
    spans += [(f"{{}}-{distance:g}mm", distance, distance) for distance in points_mm]
    for name_template, near_mm, far_mm in spans:
        for side, offset_deg in sorted(sides.items()):
            yield (
                name_template.format(side),
                *((-far_mm, -near_mm) if offset_deg else (near_mm, far_mm)),
            )


def build_span_region(name: str, start: float, end: float, frame: int, column_count: int) -> Region:
    """Return the region from column `start` to `end`. If they are equal, it is one column wide."""
    length = end - start
    if length == 0:
        start, end = start - 0.5, end + 0.5
    overlaps = _compute_overlaps(start, end, column_count)
    indices = np.flatnonzero(overlaps)
    return Region(name, frame * column_count + indices, overlaps[indices] / (end - start), length)


def iter_circle_sectors(paths: Paths, eye: Eye | None, column_count: int) -> Iterator[Region]:
    """Yield the four quadrants, then the two halves of the superior and of the inferior one."""
    sectors: list[tuple[str, float, float]] = [
        (get_direction_name(bearing, eye), bearing, 90)
        for bearing in (*get_horizontal_bearings(eye), 90, 270)
    ]
    for pole in (90, 270):
        for side in get_horizontal_bearings(eye):
            offset_deg = 22.5 if (side - pole) % 360 == 90 else -22.5
            sectors.append(
                (
                    f"{get_direction_name(pole, eye)}-{get_direction_name(side, eye)}",
                    pole + offset_deg,
                    45,
                )
            )
    for name, bearing, degrees in sectors:
        from_start_deg = (bearing - paths.angles_deg[0]) * (-1 if paths.clockwise else 1) % 360
        middle, length = from_start_deg / 360 * column_count, degrees / 360 * column_count
        overlaps: Array = np.sum(
            [
                _compute_overlaps(
                    middle + wrap_offset - length / 2,
                    middle + wrap_offset + length / 2,
                    column_count,
                )
                for wrap_offset in (-column_count, 0, column_count)
            ],
            axis=0,
        )
        indices = np.flatnonzero(overlaps)
        yield Region(f"peripapillary-{name}", indices, overlaps[indices] / length, length)


def _compute_overlaps(start: float, end: float, column_count: int) -> Array:
    """Return the fraction of each column that lies between `start` and `end`."""
    overlap: Array = np.diff(np.arange(column_count + 1).clip(start, end))
    return overlap
