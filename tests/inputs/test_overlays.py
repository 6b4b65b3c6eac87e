"""White lines that were drawn over a B-scan."""

import numpy as np
import pytest
from PIL import Image

import builders
import choroidkit
from choroidkit.testing import phantom

SCALE = {"axial_um": 4, "lateral_um": 12, "cvi": True}
LINE = phantom(lambda x, y: 280 + 15 * x, tilt_deg=3)


def draw_lines(curves, half_height):
    rows = np.arange(LINE.pixels.shape[1])[:, None] + 0.5
    is_drawn = np.any([np.abs(rows - curve) <= half_height for curve in curves], 0)
    return np.where(is_drawn, 255, LINE.pixels[0]).astype(np.uint8)


@pytest.mark.parametrize(
    ("curves", "half_height", "name", "max_cvi_error"),
    [
        ((LINE.truth.bm, LINE.truth.csi), 0.5, "a.png", 0.02),
        ((LINE.truth.bm, LINE.truth.csi), 1, "a.jpg", 0.04),  # it hides twice as many pixels
        ((LINE.truth.csi - 15,), 0.5, "a.png", 0.02),
    ],
)
def test_white_lines_change_neither_thickness_nor_cvi(curves, half_height, name, max_cvi_error):
    clean_path = builders.write_image(f"clean-{name}", LINE.pixels[0], quality=95)
    [expected, *_] = choroidkit.quantify(clean_path, **SCALE)
    path = builders.write_image(name, draw_lines(curves, half_height), quality=95)
    [row, *_] = choroidkit.quantify(path, **SCALE)
    assert "white lines" in row["notes"]
    assert row["thickness_um"] == pytest.approx(expected["thickness_um"], abs=5)
    assert row["cvi"] == pytest.approx(expected["cvi"], abs=max_cvi_error)


def test_saturated_layers_and_white_borders_are_not_filled_in():
    pixels = (LINE.pixels[0] * 1.4).clip(0, 255).astype(np.uint8)
    pixels[3, 20:-20] = 255
    [scan] = choroidkit.read(builders.write_image("a.png", pixels))
    assert not scan.notes and np.array_equal(scan.frames[0], Image.open("a.png"))
