"""Maps and scan paths drawn over the fundus image."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import builders
from builders import build_location_group, write_dicom, write_image
from choroidkit.testing import phantom


def write_dicom_with_fundus(pixels):
    write_dicom(
        "in/photograph.dcm", builders.FUNDUS_PIXELS[None], Modality="OP", SOPInstanceUID="1.2.3"
    )
    frames = [
        build_location_group([(row, 15), (row, 75)]) for row in np.linspace(15, 75, len(pixels))
    ]
    for frame in frames:
        frame["OphthalmicFrameLocationSequence"][0].ReferencedSOPInstanceUID = "1.2.3"
    return write_dicom("in/a.dcm", pixels, frames=frames)


FUNDUS_WRITERS = {
    "vol": lambda pixels: builders.write_vol(
        "a.vol", pixels, 3, [(1.5, y, 7.5, y) for y in np.linspace(7.5, 1.5, 5)]
    ),
    "e2e": lambda pixels: builders.write_e2e(
        "a.e2e", [(pixels, "R")], [(-10, y, 10, y, 1) for y in range(-10, 11, 5)]
    ),
    "dicom": write_dicom_with_fundus,
}


@pytest.mark.parametrize("file_format", FUNDUS_WRITERS)
def test_map_is_overlaid_on_fundus_only_with_flag(cli, file_format):
    def read_corner_pixels():
        [path] = Path("choroidkit-out").rglob("*map-thickness_um.png")
        with Image.open(path) as image:
            return [image.convert("L").getpixel((x, y)) for y in (110, 770) for x in (105, 830)]

    path = FUNDUS_WRITERS[file_format](phantom(pattern="raster", frames=5, shape=(330, 500)).pixels)
    cli("quantify", path, "--pictures", "--lateral-um", 12)
    corners_without_fundus = read_corner_pixels()
    cli("quantify", "--fundus")
    assert read_corner_pixels() == [0, 255, 0, 0] != corners_without_fundus
    cli("quantify", "--no-fundus")
    assert read_corner_pixels() == corners_without_fundus


def test_line_is_drawn_on_fundus_and_missing_fundus_is_reported(cli, line_phantom):
    builders.write_xml_export("in", line_phantom.pixels)
    write_image("in/plain.png", line_phantom.pixels[0])
    assert "1 scan(s): the fundus image was not drawn" in cli("quantify", "in", "--fundus").stderr
    assert len(list(Path("choroidkit-out").rglob("*.fundus.png"))) == 1
