"""The same scan and settings give the same rows through every entry point."""

from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit.results.results import unwrap_results
from choroidkit.review.session import ReviewSession
from choroidkit.testing import phantom

PHANTOM = phantom(
    lambda x, y: 260 + 20 * x, shape=(300, 330), axial_um=5, lateral_um=20, tilt_deg=2
)
PADDING = ((21, 9), (13, 30))


def add_artefact(mask):
    with_artefact = mask.copy()
    with_artefact[20:26, 100:160] = True
    return with_artefact


CASES = {
    "resunet": {"cvi": True, "point_mm": 1, "eye": "left"},
    "direct with a given fovea": {"method": "direct", "fovea_column": 150},
    "direct with a borrowed fovea": {"method": "direct"},
    "a mask with an artefact": {"mask": "mask.png", "cvi": True},
    "graph, cropped and corrected": {
        "method": "graph", "crop": "30,10,300,300", "axial_length_mm": 26,
        "reference_length_mm": 24,
    },
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_command_function_measure_and_review_agree(cli, case):
    pixels = np.pad(PHANTOM.pixels[0], PADDING)
    mask = np.pad(add_artefact(PHANTOM.mask[0]), PADDING)
    builders.write_image("a.png", pixels)
    builders.write_image("mask.png", mask)
    settings = {"axial_um": 5, "lateral_um": 20, **CASES[case]}
    flags = [
        part
        for name, value in settings.items()
        for part in (f"--{name.replace('_', '-')}", value)
        if part is not True
    ]
    cli_rows = cli.json("quantify", "a.png", *flags).rows
    assert cli_rows[1]["region"] == "subfoveal" and cli_rows[1]["thickness_um"]
    assert list(choroidkit.quantify("a.png", out="other", **settings)) == cli_rows
    stored_results = choroidkit.open_results()
    assert list(stored_results) == cli_rows

    in_memory = choroidkit.measure(
        pixels, **settings | ({"mask": mask} if "mask" in settings else {})
    )
    in_review = (
        ReviewSession(unwrap_results(stored_results), "ann", blind=False).open_scan(0).analysis
    )
    measured = [
        {name: value for name, value in row.items() if name not in ("scan", "source", "method")}
        for row in cli_rows
    ]
    assert (
        in_memory.rows == in_review.rows == next(stored_results.scans()).analysis().rows == measured
    )


def test_evaluate_scores_what_quantify_reports():
    builders.write_image("a.png", np.pad(PHANTOM.pixels[0], PADDING))
    builders.write_image("mask.png", np.pad(PHANTOM.mask[0], PADDING))
    Path("manifest.csv").write_text("image,mask,axial_um,lateral_um\na.png,mask.png,5,20\n")
    choroidkit.evaluate("manifest.csv", out="scores")
    [score_row] = builders.read_table("scores/b-scans.csv")
    whole = next(iter(choroidkit.quantify("a.png", axial_um=5, lateral_um=20, cvi=True)))
    assert (float(score_row["thickness_um"]), float(score_row["cvi"])) == (
        whole["thickness_um"],
        whole["cvi"],
    )


def test_mask_artefacts_are_removed_and_two_bands_are_rejected():
    def measure_whole(mask):
        return choroidkit.measure(PHANTOM.scan, mask=mask, fovea_column=165).rows[0]

    gapped = PHANTOM.mask[0].copy()
    gapped[:, 250:310] = False
    clean = measure_whole(gapped)
    with_artefact = add_artefact(gapped)
    with_artefact[280:284, 270:274] = True
    assert clean["status"] == "ok" and clean["coverage"] == pytest.approx(270 / 330)
    assert measure_whole(with_artefact)["thickness_um"] == clean["thickness_um"]
    assert "stray marks" in measure_whole(with_artefact)["reason"]
    with pytest.raises(choroidkit.ScanError, match="two large parts"):
        measure_whole(gapped | np.roll(gapped, -90, 0))


def test_one_mask_is_rejected_for_two_scans_and_colour_label_matches_greyscale(cli, line_phantom):
    builders.write_dicom("scans/a.dcm", line_phantom.pixels)
    builders.write_dicom("scans/b.dcm", line_phantom.pixels)
    mask = ("--mask", builders.write_image("mask.png", line_phantom.mask[0] * np.uint8(255)))
    assert "one mask cannot serve 2" in cli("quantify", "scans", *mask).stderr
    rows = cli.json("quantify", "scans/a.dcm", *mask, "--mask-label", "#ffffff").rows
    assert rows[0]["thickness_um"] == 280


def test_lines_drawn_over_another_method_are_not_exported_as_a_masks_corrections(cli, line_phantom):
    cli("quantify", builders.write_dicom("a.dcm", line_phantom.pixels), "--method", "graph")
    builders.save_action(
        "a.dcm", {"kind": "draw", "frame": 0, "boundary": "csi", "points": [(0, 300), (99, 300)]}
    )
    assert cli("export-labels").exit_code == 0
    cli("quantify", "a.dcm", "--mask", builders.write_image("mask.png", line_phantom.mask[0]))
    assert "no accepted or corrected" in cli("export-labels").stderr


def test_measure_rejects_a_path_and_suggests_quantify():
    with pytest.raises(choroidkit.UsageError, match=r"a\.png: .* pass a path to `quantify`"):
        choroidkit.measure("a.png")
