"""Users' masks: matching to scans, validation and artefact removal."""

from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit.testing import phantom


def test_exported_mask_reproduces_measurements(cli):
    raster_phantom = phantom(
        lambda x, y: 250 + 10 * x + 20 * y, pattern="raster", frames=5, slice_um=400, tilt_deg=2
    )
    path = builders.write_dicom(
        "a.dcm",
        raster_phantom.pixels,
        frames=[builders.build_position_group(-0.4 * index) for index in range(5)],
    )
    original_rows = cli.json(
        "quantify", path, "--cvi", "--export-masks", "--pictures"
    ).rows_by_region
    [mask_path] = Path("choroidkit-out/scans").glob("*/resunet.choroid.tif")
    [mask_info] = choroidkit.info(mask_path)
    assert [
        mask_info[name] for name in ("frames", "axial_um", "lateral_um", "slice_um")
    ] == pytest.approx([5, 4, 12, 400])
    assert {"resunet.lumen.tif", "resunet.map-cvi.png", "resunet.frame-2.png"} <= {
        file_path.name for file_path in mask_path.parent.iterdir()
    }
    reimported_rows = cli.json("quantify", path, "--cvi", "--mask", mask_path).rows_by_region
    for region in ("whole", "central", "1.5mm"):
        assert reimported_rows[region]["thickness_um"] == pytest.approx(
            original_rows[region]["thickness_um"], abs=1
        )
        assert reimported_rows[region]["cvi"] == original_rows[region]["cvi"]


def test_masks_are_matched_by_filename_and_validated(cli, line_phantom):
    for name in ("a", "b", "c"):
        builders.write_image(f"scans/{name}.png", line_phantom.pixels[0])
    builders.write_image("masks/a_mask.png", line_phantom.mask[0])
    builders.write_image("masks/b.png", line_phantom.mask[0, :-1])
    row_a, row_b, row_c = (
        row
        for row in cli.json("quantify", "scans", "--mask", "masks", "--fovea-column", 9).rows
        if row["region"] == "whole"
    )
    assert (
        row_a["thickness_px"] == 70
        and "has size" in row_b["reason"]
        and "no mask named c" in row_c["reason"]
    )


def test_anomalous_mask_has_review_or_failed_status(cli, line_phantom):
    mask = line_phantom.mask[0] * np.uint8(255)
    with_artefact, layered = mask.copy(), mask.copy()
    with_artefact[20], layered[150:180] = 255, 100
    on_white = np.dstack([np.full_like(mask, 255), ~mask, ~mask])
    builders.write_image("a.png", line_phantom.pixels[0])
    for pixels, expected_status in (
        (~mask, "failed"),
        (on_white, "failed"),
        (with_artefact, "review"),
        (layered, "review"),
    ):
        outcome = cli.json(
            "quantify",
            "a.png",
            "--mask",
            builders.write_image("m.png", pixels),
            "--fovea-column",
            9,
        )
        assert outcome.rows[0]["status"] == expected_status
    assert cli.json("quantify", "--mask-label", 255).rows[0]["thickness_px"] == 70


def test_mask_matching_two_scans_is_rejected(cli, line_phantom):
    for patient in ("p1", "p2"):
        builders.write_image(f"scans/{patient}/OD.png", line_phantom.pixels[0])
    builders.write_image("masks/OD.png", line_phantom.mask[0])
    arguments = ("quantify", "scans", "--mask", "masks", "--fovea-column", 9)
    assert "would both take" in cli(*arguments).stderr
    builders.write_image("masks/p2/OD.png", phantom(160).mask[0])
    assert [
        row["thickness_px"] for row in cli.json(*arguments).rows if row["region"] == "whole"
    ] == [
        70,
        40,
    ]
