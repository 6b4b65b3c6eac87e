"""A dip in the retina is the fovea only if the inner layers end at it."""

import numpy as np
import pytest

import choroidkit
from choroidkit.testing import phantom


@pytest.mark.parametrize("method", ["resunet", "graph"])
def test_atrophy_is_not_detected_as_the_fovea(method):
    # The first frame is 2 mm from the fovea. BM is at row 180, and the RPE starts at row 174.
    pixels = phantom(pattern="raster", frames=3, slice_um=2000).pixels[0]
    rows, columns = np.ogrid[:400, :560]
    scale = 1 - 0.45 * np.exp(-(((columns - 180) / 30) ** 2))
    source_rows = np.where(rows < 174, 174 + (rows - 174) / scale, rows).clip(0).astype(int)
    analysis = choroidkit.measure(
        pixels[source_rows, columns], axial_um=4, lateral_um=12, method=method
    )
    subfoveal = next(row for row in analysis.rows if row["region"] == "subfoveal")
    assert (subfoveal["fovea_source"], subfoveal["issues"]) == ("scan centre", "fovea_assumed")
