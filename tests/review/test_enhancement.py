"""The enhanced view of a frame in review."""

import io

import numpy as np
from PIL import Image

import builders
from choroidkit.testing import phantom
from review_client import ReviewClient


def test_enhanced_view_flattens_csi_and_increases_its_contrast(cli):
    raster = phantom(300, pattern="raster", frames=7, slice_um=25, tilt_deg=4)
    depth = (np.arange(400)[:, None] - raster.truth.bm[:, None]).clip(0)
    noise = np.random.default_rng(0).normal(12, 9, depth.shape)
    attenuated = (raster.pixels * np.exp(-depth / 45) + noise).clip(1, 254).astype(np.uint8)
    np.save("mask.npy", raster.mask)
    path = builders.write_tiff_stack("a.tif", attenuated)
    cli("quantify", path, *builders.SCALE_FLAGS, "--slice-um", 25, "--mask", "mask.npy")
    client = ReviewClient()
    curves = client.get_frame(3)
    rows = np.rint(np.subtract(curves["csi"], curves["shifts"])).astype(int)
    assert np.ptp(rows) <= 2 < np.ptp(curves["csi"])

    def measure_contrast(query, rows):
        image = np.asarray(
            Image.open(io.BytesIO(client.get(f"scans/0/3/image{query}").data)), float
        )
        above, below = (image[rows + offset, np.arange(560)] for offset in (-8, 6))
        return below.mean() - above.mean(), (below.mean() - above.mean()) / below.std()

    original, enhanced = (
        measure_contrast("", np.rint(curves["csi"]).astype(int)),
        measure_contrast("?clear", rows),
    )
    assert enhanced[0] > 2 * abs(original[0]) and enhanced[1] > 3 * abs(original[1])
