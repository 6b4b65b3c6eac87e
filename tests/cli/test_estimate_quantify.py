"""The `estimate` and `quantify` commands."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import builders
import choroidkit
from builders import SCALE_FLAGS
from choroidkit.testing import phantom

COMMON_KEYS = {"source", "scan", "eye", "method", "status", "reason"}
ESTIMATE_KEYS = COMMON_KEYS | {
    "axial_um",
    "lateral_um",
    "scale_source",
    "thickness_um",
    "thickness_px",
    "result",
}
QUANTIFY_KEYS = COMMON_KEYS | {
    "region",
    "coverage",
    "thickness_um",
    "thickness_px",
    "tca_mm2",
    "la_mm2",
    "sa_mm2",
    "cvi",
    "stromal_index",
}


def test_cvi_after_direct_estimate_falls_back_to_default_method(
    cli, line_phantom, read_output_table
):
    path = builders.write_dicom("vol.dcm", line_phantom.pixels)
    [estimate_row] = cli.json("estimate", path, "--method", "direct").rows
    assert estimate_row.keys() >= ESTIMATE_KEYS
    assert (estimate_row["method"], estimate_row["eye"], estimate_row["source"]) == (
        "direct",
        "right",
        str(path.absolute()),
    )
    assert estimate_row["thickness_um"] == pytest.approx(280, abs=25)

    quantify_result = cli.json("quantify", "--cvi")
    whole_row = quantify_result.rows_by_region["whole"]
    assert (
        quantify_result.exit_code == 0
        and "using resunet" in quantify_result.stderr
        and "Device: " in quantify_result.stderr
    )
    assert whole_row.keys() >= QUANTIFY_KEYS
    assert {row["method"] for row in quantify_result.rows} == {"resunet"}
    assert whole_row["status"] == "ok"
    assert whole_row["thickness_um"] == pytest.approx(280, abs=8)
    assert (
        whole_row["thickness_low_um"] < whole_row["thickness_um"] < whole_row["thickness_high_um"]
    )
    assert whole_row["la_mm2"] + whole_row["sa_mm2"] == pytest.approx(whole_row["tca_mm2"])
    assert whole_row["cvi"] == pytest.approx(whole_row["la_mm2"] / whole_row["tca_mm2"], abs=1e-5)
    assert {row["method"] for row in read_output_table("estimates")} == {"direct", "resunet"}


@pytest.mark.parametrize("method", ["resunet", "graph"])
@pytest.mark.parametrize(
    ("shape", "axial_um", "lateral_um"), [((496, 768), 3.9, 11), ((801, 333), 2.1, 20)]
)
def test_boundaries_are_in_source_pixels_at_any_size(cli, method, shape, axial_um, lateral_um):
    sample = phantom(shape=shape, axial_um=axial_um, lateral_um=lateral_um, tilt_deg=3)
    padded = np.pad(sample.pixels[0], ((37, 11), (23, 40)))
    builders.write_image("a.png", padded)
    [row] = cli.json(
        "estimate", "a.png", "--method", method, "--axial-um", axial_um, "--lateral-um", lateral_um
    ).rows
    with np.load(row["result"]) as arrays:
        assert arrays["bm"].dtype == np.float32 and arrays["bm"].shape == (1, padded.shape[1])
        assert np.isnan(arrays["thickness"][0, :23]).all()
        assert np.nanmedian(np.abs(arrays["bm"][:, 23:-40] - 37 - sample.truth.bm)) * axial_um < 7
        assert np.nanmean(arrays["thickness"]) == pytest.approx(row["thickness_px"], abs=0.01)


def test_thickness_is_in_pixels_without_pixel_size(cli, line_phantom):
    result = cli.json(
        "quantify", builders.write_image("a.png", line_phantom.pixels[0], dpi=(300, 300)), "--cvi"
    )
    whole_row = result.rows_by_region["whole"]
    assert whole_row["thickness_px"] == pytest.approx(70, abs=3)
    assert whole_row["thickness_um"] is whole_row["tca_mm2"] is None
    assert (
        "--axial-um" in result.stderr and "--lateral-um" in result.rows_by_region["3mm"]["reason"]
    )
    assert cli.json("quantify", *SCALE_FLAGS).rows_by_region["3mm"][
        "thickness_um"
    ] == pytest.approx(280, abs=8)


def test_invalid_files_get_failed_row_and_message_while_others_are_measured(cli, line_phantom):
    valid_path = builders.write_dicom("good.dcm", line_phantom.pixels)
    Path("empty.dcm").touch()
    Path("cut.dcm").write_bytes(valid_path.read_bytes()[:5000])
    Path("notes.txt").write_text("hello")
    expected_reasons = {
        "missing.dcm": "no such file",
        "empty.dcm": "empty",
        "cut.dcm": "truncated",
        "notes.txt": "not a format",
    }
    result = cli.json("estimate", valid_path, *expected_reasons, "--method", "graph")
    rows = {Path(row["source"]).name: row for row in result.rows}
    assert result.exit_code == 1 and rows["good.dcm"]["status"] == "ok"
    for name, expected_reason in expected_reasons.items():
        assert rows[name]["status"] == "failed" and rows[name]["thickness_um"] is None
        assert [expected_reason in line for line in result.stderr.splitlines() if name in line] == [
            True
        ]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--method", "resnet"], "did you mean 'resunet'"),
        (["--axial-um", "24.1"], "impossible"),
        (["--axial-um", "0.0039"], "impossible"),
        (["--lateral-um", "nan"], "finite"),
        (["--set", "cvi.raduis=3"], "did you mean 'radius'"),
        (["--set", "radius"], "STEP.OPTION=VALUE"),
        (["--weights", "a.png"], "not a weight file"),
        (["--mask", "none.png"], "no such file"),
        (["--crop", "1,2"], "x,y,width,height"),
        (["--grader", "nobody"], "unknown grader"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_output(
    cli, line_phantom, arguments, expected_message
):
    result = cli("quantify", builders.write_image("a.png", line_phantom.pixels[0]), *arguments)
    assert result.exit_code == 2 and expected_message in result.stderr
    assert not Path("choroidkit-out").exists()


def test_csv_json_and_api_return_same_rows(cli, line_phantom):
    path = builders.write_dicom("a.dcm", line_phantom.pixels)
    rows = cli.json("quantify", path, "--cvi", "--method", "graph").rows
    csv_rows = list(csv.DictReader(io.StringIO(cli("quantify", "--cvi", "--format", "csv").stdout)))
    assert csv_rows == [
        {key: "" if value is None else str(value) for key, value in row.items()} for row in rows
    ]
    results = choroidkit.quantify(path, cvi=True, method="graph", out="other")
    assert list(results) == rows
    assert pd.DataFrame(results)["cvi"][0] == rows[0]["cvi"]
    in_memory = choroidkit.measure(
        line_phantom.pixels[0], cvi=True, method="graph", axial_um=4, lateral_um=12
    )
    assert in_memory.rows[0]["cvi"] == rows[0]["cvi"]
    assert "subfoveal" in cli("quantify").stdout


def test_commands_without_inference_import_no_heavy_modules(cli, line_phantom):
    path = builders.write_dicom("a.dcm", line_phantom.pixels)
    cli("estimate", path)
    calls = [
        ["--help"],
        ["plugins"],
        ["estimate", "a.dcm"],
        ["quantify", "--cvi"],
        ["quantify", "a.dcm", "--method", "graph"],
    ]
    script = f"""
import contextlib, sys
from choroidkit.cli.main import main
for index, call in enumerate({calls}):
    try:
        main(call)
    except SystemExit as exit_error:
        assert not exit_error.code, call
    forbidden_modules = ["torch", "scipy", "matplotlib"] + ["pydicom"] * (index < 3)
    imported_modules = set(forbidden_modules) & set(sys.modules)
    assert not imported_modules, (call, imported_modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
