"""Regions with an area, on a raster or a radial set.

A field is sampled on a polar grid, and each sample's area is split between the two nearest
B-scans. So every pattern is weighted by area, however it samples the fundus.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Fovea
from choroidkit.data.geometry import Eye, Paths, Pattern, compute_unit_vector
from choroidkit.regions.directions import get_direction_name, get_horizontal_bearings
from choroidkit.regions.lines import CENTRAL_DIAMETER_MM, RING_RADII_MM
from choroidkit.regions.region import Region, find_adjacent_knots

_RADIAL_STEP_MM = 0.02
_ANGULAR_STEP_DEG = 1.0


@dataclass(frozen=True)
class Field:
    """A sector of an annulus centred on the fovea, `arc_deg` wide about `bearing_deg`."""

    name: str
    inner_mm: float
    outer_mm: float
    bearing_deg: float = 0.0
    arc_deg: float = 360.0


def iter_fields(eye: Eye | None, oriented: bool, widths_mm: Sequence[float]) -> Iterator[Field]:
    for width in widths_mm:
        yield Field(f"{width:g}mm", 0, width / 2)
    yield Field("central", 0, CENTRAL_DIAMETER_MM / 2)
    horizontal_bearings = get_horizontal_bearings(eye) if oriented else ()
    for ring, radii in RING_RADII_MM.items():
        for bearing in (*horizontal_bearings, 90, 270) if oriented else ():
            yield Field(f"{ring}-{get_direction_name(bearing, eye)}", *radii, bearing, 90)
    for ring, radii in RING_RADII_MM.items():
        yield Field(f"{ring}-ring", *radii)
        for bearing in horizontal_bearings:
            yield Field(f"{ring}-{get_direction_name(bearing, eye)}-half", *radii, bearing, 180)


@dataclass(frozen=True)
class ScanLayout:
    """Converts between the columns of a raster or radial set and fundus positions in mm."""

    pattern: Pattern
    paths: Paths
    column_count: int
    step_mm: float

    def compute_position(self, frame: int | Array, column: float | Array) -> Array:
        along_mm = (np.asarray(column) - self.column_count / 2) * self.step_mm
        direction = compute_unit_vector(self.paths.angles_deg[frame])
        position: Array = self.paths.centres_mm[frame] + along_mm[..., None] * direction
        return position

    def compute_area_mm2(self) -> float:
        length = self.column_count * self.step_mm
        if self.pattern == "radial":
            return math.pi * length**2 / 4
        offsets = np.sort(self.paths.compute_offsets_mm())
        return float(length * (np.ptp(offsets) + np.median(np.diff(offsets))))

    def locate(self, points: Array) -> tuple[Array, Array]:
        """Return the two A-scans nearest to each of `points`, an (n, 2) array in mm.

        Returns:
            Flat A-scan indices and their interpolation weights, both of shape (2, n). The weights
            are 0 outside the scan.
        """
        frames, along_mm, weights = (
            self._locate_in_radial(points)
            if self.pattern == "radial"
            else self._locate_in_raster(points)
        )
        column = np.floor(along_mm / self.step_mm + self.column_count / 2).astype(int)
        is_inside = (column >= 0) & (column < self.column_count)
        return frames * self.column_count + column.clip(
            0, self.column_count - 1
        ), weights * is_inside

    def _locate_in_raster(self, points: Array) -> tuple[Array, Array, Array]:
        offsets = self.paths.compute_offsets_mm()
        order = np.argsort(offsets)
        knots = offsets[order]
        across_mm = (points * compute_unit_vector(self.paths.angles_deg[0] - 90)).sum(1)
        first, second, weight = find_adjacent_knots(knots, across_mm)
        margin = np.median(np.diff(knots)) / 2
        is_inside = (across_mm >= knots[0] - margin) & (across_mm <= knots[-1] + margin)
        frames = order[np.stack([first, second])]
        directions = compute_unit_vector(self.paths.angles_deg)
        centres_along_mm = (self.paths.centres_mm * directions).sum(1)
        along_mm = points[:, 0] * directions[frames, 0] + points[:, 1] * directions[frames, 1]
        return (
            frames,
            along_mm - centres_along_mm[frames],
            np.stack([1 - weight, weight]) * is_inside,
        )

    def _locate_in_radial(self, points: Array) -> tuple[Array, Array, Array]:
        count = len(self.paths.angles_deg)
        spokes = np.concatenate([self.paths.angles_deg, self.paths.angles_deg + 180]) % 360
        order = np.argsort(spokes)
        order = np.concatenate([order[-1:], order, order[:1]])
        knots = spokes[order] + np.concatenate([[-360], np.zeros(2 * count), [360]])
        x, y = (points - self.paths.centres_mm.mean(0)).T
        first, second, weight = find_adjacent_knots(knots, np.degrees(np.arctan2(y, x)) % 360)
        spoke = order[np.stack([first, second])]
        along_mm = np.hypot(x, y) * np.where(spoke < count, 1, -1)
        return spoke % count, along_mm, np.stack([1 - weight, weight])

    def iter_regions(self, fields: Sequence[Field], fovea: Fovea) -> Iterator[Region]:
        centre = self.compute_position(fovea.frame, fovea.column)
        frames = np.arange(len(self.paths.angles_deg))
        x, y = np.moveaxis(
            self.compute_position(frames[:, None], np.arange(self.column_count) + 0.5) - centre,
            2,
            0,
        )
        distance, bearing = np.hypot(x, y), np.degrees(np.arctan2(y, x))
        for field in fields:
            points, area_fractions = _sample_field(field)
            indices, point_weights = self.locate(points + centre)
            weights = np.bincount(indices.ravel(), (point_weights * area_fractions).ravel())
            is_inside = (distance >= field.inner_mm) & (distance < field.outer_mm)
            if field.arc_deg < 360:
                offsets_deg = (bearing[is_inside] - field.bearing_deg + 180) % 360 - 180
                is_inside[is_inside] = np.abs(offsets_deg) < field.arc_deg / 2
            column_counts = is_inside.sum(1)
            length = float(column_counts[column_counts > 0].mean()) if column_counts.any() else None
            area = math.radians(field.arc_deg) * (field.outer_mm**2 - field.inner_mm**2) / 2
            used_indices = np.flatnonzero(weights)
            yield Region(field.name, used_indices, weights[used_indices], length, area)


def _sample_field(field: Field) -> tuple[Array, Array]:
    """Return (n, 2) points in mm that cover `field`, and each point's fraction of its area."""

    def compute_midpoints(start: float, stop: float, step: float) -> Array:
        count = math.ceil((stop - start) / step)
        return start + (np.arange(count) + 0.5) * (stop - start) / count

    radii = compute_midpoints(field.inner_mm, field.outer_mm, _RADIAL_STEP_MM)
    half_arc_deg = field.arc_deg / 2
    bearings = field.bearing_deg + compute_midpoints(-half_arc_deg, half_arc_deg, _ANGULAR_STEP_DEG)
    points = (radii[:, None, None] * compute_unit_vector(bearings)).reshape(-1, 2)
    weights = np.repeat(radii, len(bearings))
    return points, weights / weights.sum()
