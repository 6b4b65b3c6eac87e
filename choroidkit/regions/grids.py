"""Square grids about the fovea: Heidelberg's posterior pole, and N x N for widefield scans."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Fovea
from choroidkit.data.geometry import Eye, compute_unit_vector
from choroidkit.regions.fields import ScanLayout
from choroidkit.regions.region import Region

POSTERIOR_POLE = "posterior-pole"
# Three degrees, as Heidelberg's cells are.
POLE_CELL_MM = 0.86
_SAMPLES_PER_SIDE = 64


@dataclass(frozen=True)
class Grid:
    """Rows count from inferior and columns from temporal, as Heidelberg numbers them."""

    name: str
    cells_per_side: int
    cell_mm: float

    @classmethod
    def from_options(cls, grid: str, cell_mm: float | None, scan_mm: float) -> "Grid":
        """Without `cell_mm`, the grid spans `scan_mm`, rounded. Region names state the size."""
        if grid == POSTERIOR_POLE or (grid == "8" and cell_mm is None):
            return cls("pole", 8, POLE_CELL_MM)
        size = cell_mm or round(max(1, round(scan_mm)) / int(grid), 2)
        return cls(f"grid{grid}-{size:g}mm", int(grid), size)

    @property
    def names(self) -> list[str]:
        indices = itertools.product(range(1, self.cells_per_side + 1), repeat=2)
        return [f"{self.name}-{row}-{column}" for row, column in indices]

    def iter_cell_corners(
        self, layout: ScanLayout, fovea: Fovea, eye: Eye
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each cell's inferior-temporal corner (x, y) and its two edge vectors, in mm."""
        # A posterior pole scan is tilted to run from the fovea to the disc, and its grid with it.
        tilt = (layout.paths.angles_deg[0] + 45) % 90 - 45 if layout.pattern == "raster" else 0
        edges = (
            np.array(
                [compute_unit_vector(tilt + 90), compute_unit_vector(tilt + 180 * (eye == "left"))]
            )
            * self.cell_mm
        )
        centre = layout.compute_position(fovea.frame, fovea.column)
        for offsets in itertools.product(
            np.arange(self.cells_per_side) - self.cells_per_side / 2, repeat=2
        ):
            yield centre + np.array(offsets) @ edges, edges

    def iter_regions(self, layout: ScanLayout, fovea: Fovea, eye: Eye) -> Iterator[Region]:
        steps = (np.arange(_SAMPLES_PER_SIDE) + 0.5) / _SAMPLES_PER_SIDE
        unit_points = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        for name, (corner, edges) in zip(
            self.names, self.iter_cell_corners(layout, fovea, eye), strict=True
        ):
            ascan_indices, point_weights = layout.locate(corner + unit_points @ edges)
            used_indices, inverse = np.unique(ascan_indices[point_weights > 0], return_inverse=True)
            weights = np.bincount(inverse, point_weights[point_weights > 0]) / len(unit_points)
            yield Region(
                name, used_indices, weights, self.cell_mm / layout.step_mm, self.cell_mm**2
            )
