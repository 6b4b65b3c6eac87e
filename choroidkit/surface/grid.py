"""The grid of A-scans that share one surface, with their fundus positions and their tiling."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.geometry import Pattern
from choroidkit.data.scan import Scan

# The surface is fitted to the means of tiles of this width, which grows if the count would exceed
# the maximum.
MIN_TILE_MM = 0.15
MAX_TILE_COUNT = 700


@dataclass(frozen=True)
class SurfaceGrid:
    """A-scans as (frame, column), with frames in spatial order and columns in one direction."""

    pattern: Pattern
    # Each point's index into the scan's flattened (frame, column) arrays.
    indices: Array
    # Each point's position on the fundus in mm, as the complex number x + iy.
    positions: Array

    @cached_property
    def _tile_starts(self) -> tuple[Array, Array]:
        """The first frame of each row of tiles, and the first column of each column of tiles."""
        frame_count, column_count = self.positions.shape
        column_step_mm = abs(self.positions[0, 1] - self.positions[0, 0])
        frame_step_mm = math.inf
        if self.pattern == "raster":
            frame_step_mm = abs(self.positions[-1, 0] - self.positions[0, 0]) / (frame_count - 1)
        tile_mm = MIN_TILE_MM
        while True:
            height = max(1, round(tile_mm / frame_step_mm))
            width = max(1, round(tile_mm / column_step_mm))
            # A radial scan with very many frames is as dense at its periphery as a raster.
            height = max(height, frame_count // 48)
            if frame_count / height * column_count / width <= MAX_TILE_COUNT:
                return np.arange(0, frame_count, height), np.arange(0, column_count, width)
            tile_mm *= 1.1

    def sum_tiles(self, values: Array) -> Array:
        """Sum (frame, column) `values` over each tile, into a flat array."""
        frame_starts, column_starts = self._tile_starts
        return np.add.reduceat(np.add.reduceat(values, column_starts, 1), frame_starts, 0).ravel()

    @cached_property
    def tile_positions(self) -> Array:
        return self.sum_tiles(self.positions) / self.sum_tiles(np.ones(self.positions.shape))

    def upsample_tiles(self, tile_values: Array) -> Array:
        """Interpolate flat `tile_values` bilinearly between tile centres, to (frame, column)."""
        values = tile_values.reshape([len(starts) for starts in self._tile_starts])
        for starts, size in zip(self._tile_starts, self.positions.shape, strict=True):
            centres = (starts + np.append(starts[1:], size) - 1) / 2
            coordinates = np.interp(np.arange(size), centres, np.arange(len(starts)))
            before, weight = coordinates.astype(int), coordinates[:, None] % 1
            after = np.minimum(before + 1, len(starts) - 1)
            values = (values[before] * (1 - weight) + values[after] * weight).T
        return values

    def select_frame(self, index: int) -> "SurfaceGrid":
        return SurfaceGrid("line", self.indices[index, None], self.positions[index, None])


def build_surface_grids(scan: Scan, lateral_um: float) -> Iterator[SurfaceGrid]:
    """Yield one grid for a raster, radial or circle scan, or else one for each frame."""
    geometry, (frame_count, _, column_count) = scan.geometry, scan.frames.shape
    indices = np.arange(frame_count * column_count).reshape(frame_count, column_count)
    offsets_mm = (np.arange(column_count) + 0.5 - column_count / 2) * lateral_um / 1000
    paths = geometry.paths
    is_volume = frame_count > 1 and (geometry.slice_um or geometry.pattern == "radial")
    if geometry.pattern == "circle":
        radius_mm = column_count * lateral_um / 1000 / (2 * math.pi)
        yield SurfaceGrid("circle", indices, radius_mm * np.exp(1j * offsets_mm / radius_mm)[None])
    elif paths is not None and is_volume:
        rotations_deg = (paths.angles_deg - paths.angles_deg[0] + 2) % 360
        is_reversed = rotations_deg >= 180
        indices[is_reversed] = indices[is_reversed, ::-1]
        directions = np.exp(1j * np.radians(paths.angles_deg)) * np.where(is_reversed, -1, 1)
        positions = (paths.centres_mm @ [1, 1j])[:, None] + directions[:, None] * offsets_mm
        order = np.argsort(paths.compute_offsets_mm() if geometry.slice_um else rotations_deg % 180)
        yield SurfaceGrid(geometry.pattern, indices[order], positions[order])
    else:
        for frame_indices in indices:
            yield SurfaceGrid("line", frame_indices[None], offsets_mm[None] + 0j)


def get_approximate_pixel_um(scan: Scan) -> tuple[float, float]:
    """Return the pixel height and width in um. If unknown, assume 4 um and a 6 mm wide scan.

    Graders' stored edits are replayed with these defaults, so a change alters accepted results.

    Args:
        scan: The scan, whose stated pixel sizes take precedence.

    Returns:
        `(axial_um, lateral_um)`, for sizing filters. They are not for reporting a length.
    """
    geometry = scan.geometry
    return geometry.axial_um or 4.0, geometry.lateral_um or 6000 / scan.frames.shape[2]
