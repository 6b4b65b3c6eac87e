"""Square grids centred on the fovea."""

import numpy as np
import pytest

import choroidkit
from choroidkit.testing import phantom


@pytest.mark.parametrize("eye", ["right", "left"])
@pytest.mark.parametrize(
    ("grid", "name", "count", "size"), [("8x8", "pole", 8, 0.86), ("3", "grid3-2.67mm", 3, 2.67)]
)
def test_grid_cells_are_numbered_from_inferior_temporal(eye, grid, name, count, size):
    nasal_sign = 1 if eye == "right" else -1
    raster = phantom(
        lambda x, y: 300 - 20 * x * nasal_sign + 8 * y, pattern="raster", frames=33,
        shape=(400, 200), lateral_um=40, eye=eye,
    )  # fmt: skip
    analysis = choroidkit.measure(
        raster.scan, mask=raster.mask, fovea_column=100, fovea_frame=16, grid=grid
    )
    rows = {row["region"]: row for row in analysis.rows if row["region"].startswith(name)}
    cell_centres_mm = (np.arange(count) - (count - 1) / 2) * size
    thicknesses = [row["thickness_um"] for row in rows.values()]
    assert thicknesses == pytest.approx(
        (300 - 20 * cell_centres_mm + 8 * cell_centres_mm[:, None]).ravel(), abs=1
    )
    corner = rows[f"{name}-1-1"]
    assert corner["volume_mm3"] == pytest.approx(corner["thickness_um"] / 1000 * size**2)
    assert next(choroidkit.pictures(analysis)).name == "map-thickness_um"
