"""A scan has one status and one name in all outputs. A failure has an image, cause and advice."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import builders
from choroidkit.testing import phantom
from review_client import ReviewClient

REPORT_DIRECTORY = Path("choroidkit-out/report")


def test_failed_main_region_fails_scan_in_every_output(cli, line_phantom, read_output_table):
    mask = line_phantom.mask[0].copy()
    mask[:, 270:290] = False
    builders.write_dicom("a.dcm", line_phantom.pixels)
    result = cli(
        "quantify", "a.dcm", "--mask", builders.write_image("m.png", mask), "--fovea-column", 280
    )
    [wide_row] = read_output_table("measurements-wide")
    assert (result.exit_code, wide_row["status"], wide_row["status_whole"]) == (1, "failed", "ok")
    assert "a.dcm: failed: subfoveal: " in result.stderr and "1 failed" in result.stderr
    assert re.search(r"subfoveal +failed", result.stdout)
    assert wide_row["failed_regions"] == "subfoveal, 1.5mm, central"
    assert ReviewClient().queue[0]["status"] == ReviewClient().scan["status"] == "failed"
    cli("report")
    index_html = (REPORT_DIRECTORY / "index.html").read_text("utf-8")
    assert re.findall(r'class="status (\w+)"', index_html) == ["failed"]
    assert "No figure for subfoveal, 1.5mm, central." in index_html


def test_display_name_is_subject_eye_and_visit_or_unique_path_suffix(cli, line_phantom):
    paths = ["P01/OD.png", "P02/OD.png", "P02/OS.png", "x/1.png", "x/2.png", "x/3.png"]
    list_values = [",,", ",,", ",,", "S1,OD,V1", "S1,OS,V1", "S1,OS,V1"]
    for path in paths:
        builders.write_image(path, line_phantom.pixels[0])
    rows = map(",".join, zip(paths, list_values, strict=True))
    Path("list.csv").write_text("\n".join(["path,Subject,eye,visit", *rows]))
    stdout = cli("quantify", "list.csv", *builders.SCALE_FLAGS, "--method", "graph").stdout
    cli("report")
    expected_names = {"P01/OD.png", "P02/OD.png", "OS.png", "S1 · OD · V1"}
    expected_names |= {"S1 · OS · V1 · 2.png", "S1 · OS · V1 · 3.png"}
    assert {entry["name"] for entry in ReviewClient().queue} == expected_names
    index_html = (REPORT_DIRECTORY / "index.html").read_text("utf-8")
    assert all(name in stdout and f">{name}</a>" in index_html for name in expected_names)


def fold_at_top_edge(pixels):
    cropped = pixels[165:].copy()
    cropped[:165] = np.maximum(cropped[:165], pixels[:165][::-1])
    return cropped


@pytest.mark.parametrize(
    ("transform", "flags", "cause", "advice"),
    [
        (lambda pixels: pixels[:225], builders.SCALE_FLAGS, "picture ends above the CSI", "higher"),
        (fold_at_top_edge, builders.SCALE_FLAGS, "runs past the top", "lower"),
        (np.flipud, builders.SCALE_FLAGS, "upside down", "vitreous at the top"),
        (np.copy, ("--axial-um", 12, "--lateral-um", 4), "look swapped", "for one pixel"),
        (np.copy, ("--scale-bar-um", 200), "scale bar", "bar clear"),
    ],
)
def test_failed_scan_page_shows_image_cause_and_advice(
    cli, line_phantom, transform, flags, cause, advice
):
    result = cli(
        "quantify", builders.write_image("a.png", transform(line_phantom.pixels[0])), *flags
    )
    assert result.exit_code == 1 and cause in result.stderr and advice in result.stderr
    cli("report")
    [page] = REPORT_DIRECTORY.glob("scans/*.html")
    text = page.read_text("utf-8")
    assert cause in text and advice in text
    assert (
        np.asarray(Image.open(page.with_name(re.search(r'<img src="(.*?)"', text)[1]))).max() > 150
    )


def test_histograms_group_by_pixel_size_and_label_perpendicular_thickness(cli):
    for index, lateral_um in enumerate((12, 12.5, 24, 24)):
        sample = phantom(220 + 20 * index, shape=(400, 280), lateral_um=lateral_um)
        builders.write_dicom(
            f"scans/{index}.dcm", sample.pixels, spacing=(0.004, lateral_um / 1000)
        )
    cli("quantify", "scans", "--method", "graph", "--cvi", "--thickness-direction", "perpendicular")
    cli("report")
    index_html = (REPORT_DIRECTORY / "index.html").read_text("utf-8")
    assert re.findall(r"<b>CVI</b><span>pixels about 4 by (\d+)", index_html) == ["12", "24"]
    assert "<b>Subfoveal (µm, perpendicular)</b>" in index_html
