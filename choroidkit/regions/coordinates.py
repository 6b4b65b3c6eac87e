"""Fovea-centred coordinates of each A-scan, in which different scans can be aligned."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Fovea
from choroidkit.data.geometry import Paths, compute_unit_vector
from choroidkit.data.scan import Scan
from choroidkit.regions.fields import ScanLayout
from choroidkit.regions.placement import build_scan_layout

Shape = Literal["area", "horizontal", "vertical", "circle"]


@dataclass(frozen=True)
class FoveaCoordinates:
    """Positions are (x, y) in mm on the fundus, relative to `origin`, which is the fovea.

    A peripapillary circle has no fovea, so its A-scans are placed on the unit circle.
    """

    shape: Shape
    layout: ScanLayout
    origin: Array

    @classmethod
    def from_scan(cls, scan: Scan, fovea: Fovea | None) -> "FoveaCoordinates | None":
        """Return None if the fovea, the pixel width or the frames' positions are unknown."""
        geometry, columns = scan.geometry, scan.frames.shape[2]
        paths = geometry.paths or Paths.line()
        if geometry.pattern == "circle":
            return cls("circle", ScanLayout("circle", paths, columns, 0), np.zeros(2))
        if fovea is None or geometry.lateral_um is None:
            return None
        layout, shape = build_scan_layout(scan), _get_line_shape(paths)
        if geometry.pattern == "line":
            layout = ScanLayout("line", paths, columns, geometry.lateral_um / 1000)
        if layout is None:
            return None
        origin = layout.compute_position(fovea.frame, fovea.column)
        return cls(shape if layout.pattern == "line" else "area", layout, origin)

    @cached_property
    def positions(self) -> Array:
        """The position of each A-scan, with shape (frames * columns, 2)."""
        layout, paths = self.layout, self.layout.paths
        columns = np.arange(layout.column_count) + 0.5
        if self.shape == "circle":
            return compute_unit_vector(
                paths.angles_deg[0] + columns / layout.column_count * self._full_turn_deg
            )
        frames = np.arange(len(paths.angles_deg))[:, None]
        return (layout.compute_position(frames, columns) - self.origin).reshape(-1, 2)

    def locate(self, points: Array) -> tuple[Array, Array]:
        """Return the two A-scans nearest to each of `points`, an (n, 2) array in mm.

        Returns:
            Flat A-scan indices and their interpolation weights, both of shape (2, n). The weights
            are 0 outside the scan.
        """
        layout, paths = self.layout, self.layout.paths
        if self.shape == "area":
            return layout.locate(points + self.origin)
        if self.shape == "circle":
            bearings = np.degrees(np.arctan2(points[:, 1], points[:, 0])) - paths.angles_deg[0]
            column = bearings / self._full_turn_deg % 1 * layout.column_count
        else:
            along_mm = (points + self.origin - paths.centres_mm[0]) @ compute_unit_vector(
                paths.angles_deg[0]
            )
            column = along_mm / layout.step_mm + layout.column_count / 2
        left_column = np.floor(column - 0.5)
        weight, is_inside = (
            column - 0.5 - left_column,
            (column >= 0) & (column <= layout.column_count),
        )
        indices = (
            np.stack([left_column, left_column + 1]).clip(0, layout.column_count - 1).astype(int)
        )
        return indices, np.stack([1 - weight, weight]) * is_inside

    def sample(self, values: Array, points: Array) -> Array:
        """Interpolate `values` (frames, columns) at `points`, whose last axis is (x, y) in mm."""
        return interpolate_ascans(values, *self.locate(points.reshape(-1, 2))).reshape(
            points.shape[:-1]
        )

    @property
    def _full_turn_deg(self) -> int:
        return -360 if self.layout.paths.clockwise else 360


def _get_line_shape(paths: Paths) -> Shape:
    return "vertical" if round(paths.angles_deg[0] / 90) % 2 else "horizontal"


def interpolate_ascans(values: Array, indices: Array, weights: Array) -> Array:
    """Apply the result of `locate` to `values`. Gives NaN where under half the weight is finite."""
    samples = values.ravel()[indices]
    weights = weights * np.isfinite(samples)
    weight_sums = weights.sum(0)
    return (np.nan_to_num(samples) * weights).sum(0) / np.where(
        weight_sums >= 0.5, weight_sums, np.nan
    )
