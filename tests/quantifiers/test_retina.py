"""The retina quantifier."""

import numpy as np
import pytest

import choroidkit
from choroidkit.testing import phantom

VITREOUS_INTENSITY = 18


def test_retina_thickness_is_measured_per_region_and_needs_ilm(line_phantom):
    rows = {row["region"]: row for row in choroidkit.measure(line_phantom.scan, retina=True).rows}
    assert rows["subfoveal"]["retina_thickness_um"] == pytest.approx(190, abs=8)
    assert rows["outer-nasal"]["retina_thickness_um"] == pytest.approx(300, abs=8)
    mask_analysis = choroidkit.measure(
        line_phantom.scan, retina=True, mask=line_phantom.mask, fovea_column=280
    )
    assert mask_analysis.rows[0]["retina_thickness_um"] is None


def measure_with_fluid(top_row, bottom_row):
    """Measure a phantom whose central 480 um are fluid from `top_row` to `bottom_row`.

    The ILM is at rows 105 to 132, and BM at row 180.
    """
    pixels = phantom().pixels.copy()
    pixels[..., top_row:bottom_row, 260:300] = VITREOUS_INTENSITY
    return choroidkit.measure(pixels, axial_um=4, lateral_um=12, fovea_column=280, retina=True)


def test_hole_excludes_the_retina_but_not_the_choroid():
    analysis = measure_with_fluid(0, 173)
    rows = {row["region"]: row for row in analysis.rows}
    assert rows["subfoveal"]["retina_thickness_um"] is None
    assert rows["whole"]["retina_status"] == "review"
    for row in (rows["subfoveal"], rows["whole"]):
        assert row["issues"] == "retinal_hole"
        assert row["thickness_um"] == pytest.approx(280, abs=15)
        assert choroidkit.is_usable(row["status"], row["issues"], None)
        assert not choroidkit.is_usable(row["status"], row["issues"], None, "retina_thickness_um")
    assert (rows["outer-left"]["status"], rows["outer-left"]["retina_status"]) == ("ok", "ok")
    assert np.isnan(analysis.maps()["retina_thickness_um"][0, 260:300]).all()


@pytest.mark.parametrize("fluid_rows", [(142, 170), (0, 400)], ids=["cyst", "shadow"])
def test_cyst_or_shadow_is_not_a_hole(fluid_rows):
    whole = measure_with_fluid(*fluid_rows).rows[0]
    assert whole["retina_status"] == "ok"
    assert whole["retina_thickness_um"] == pytest.approx(290, abs=12)
