"""The CVI quantifier and its protocols, against ImageJ's reference output."""

import csv
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import builders
import choroidkit
from builders import SCALE_FLAGS
from choroidkit_quantifiers.niblack import raise_black_level, threshold_niblack

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
# (radius, k, c, black level)
NIBLACK_CASES = [
    (15, 0.2, 0, 0),
    (5, 0.2, 0, 0),
    (30, 0.2, 0, 0),
    (15, -0.05, 0, 0),
    (15, 0.2, 5, 0),
    (15, 0.2, 0, 40),
]


def load_image(path):
    return np.asarray(Image.open(path))


def count_differing_pixels(directory, name, radius, k, c, black_level):
    image = load_image(directory / f"{name}.png")
    lumen = threshold_niblack(
        raise_black_level(image, black_level) if black_level else image, radius, k, c
    )
    return (
        lumen != (load_image(directory / f"{name}_r{radius}_k{k}_c{c}_min{black_level}.png") == 0)
    ).sum()


@pytest.mark.parametrize("case", NIBLACK_CASES)
def test_niblack_matches_imagej_on_synthetic_image(case):
    assert count_differing_pixels(DATA_DIRECTORY, "synthetic", *case) == 0


def test_niblack_matches_imagej_on_every_reference_case(real_scans_directory):
    with (real_scans_directory / "niblack/cases.csv").open() as file:
        cases = list(csv.DictReader(file))
    assert len(cases) == 12
    for case in cases:
        parameters = int(case["radius"]), float(case["k"]), int(case["c"]), int(case["display_min"])
        assert (
            count_differing_pixels(
                real_scans_directory / "niblack", Path(case["input"]).stem, *parameters
            )
            == 0
        )


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 40), st.integers(16, 90), st.integers(16, 600))
def test_cropped_thresholding_matches_whole_image_thresholding(
    seed, radius, row_count, column_count
):
    rng = np.random.default_rng(seed)
    image = rng.integers(0, 256, (row_count, column_count), np.uint8)
    bm = rng.uniform(0, row_count / 2) + np.linspace(0, rng.uniform(0, row_count / 2), column_count)
    mask = choroidkit.mask_between(bm, bm + rng.uniform(1, row_count, column_count), row_count)
    analysis = choroidkit.measure(
        image, mask=mask, options={"cvi": {"radius": radius}}, polarity="white-on-black"
    )
    assert np.array_equal(
        analysis.masks(0)["lumen"], threshold_niblack(image, radius, 0.2, 0) & mask
    )


def test_cli_cvi_matches_imagej_inside_user_mask(cli):
    expected = load_image(DATA_DIRECTORY / "synthetic_r30_k0.2_c0_min0.png") == 0
    mask = np.zeros(expected.shape, np.uint8)
    mask[len(mask) // 4 : len(mask) // 2, 7:-9] = 1
    builders.write_image("mask.png", mask)
    whole = cli.json(
        "quantify",
        DATA_DIRECTORY / "synthetic.png",
        "--cvi",
        "--cvi-radius",
        30,
        "--mask",
        "mask.png",
        *SCALE_FLAGS,
    ).rows[0]
    assert whole["cvi"] == pytest.approx(expected[mask > 0].mean(), abs=1e-6)
    assert whole["tca_mm2"] == pytest.approx(mask.sum() * 48e-6)
    assert whole["la_mm2"] == pytest.approx(expected[mask > 0].sum() * 48e-6, rel=1e-5)
    assert (whole["method"], whole["cvi_protocol"]) == ("mask", "imagej (radius 30, k 0.2, c 0)")
    assert (whole["cvi_window_axial_um"], whole["cvi_window_lateral_um"]) == (61 * 4, 61 * 12)


def test_sonoda_black_level_comes_from_large_deep_lumens():
    image = np.random.default_rng(0).integers(120, 200, (120, 200), np.uint8)
    image[:25] = 10
    image[40:52] = 30  # a band under the RPE that Niblack classifies as one large lumen
    for left in (20, 80, 140):
        image[60:80, left : left + 30] = 60
    image[85:91, 60:66] = 20  # darker, but small
    mask = np.zeros(image.shape, bool)
    mask[40:100] = True
    analysis = choroidkit.measure(image, mask=mask, options={"cvi": {"protocol": "sonoda"}})
    assert np.array_equal(
        analysis.masks(0)["lumen"],
        threshold_niblack(raise_black_level(image, 60), 15, 0.2, 0) & mask,
    )


def test_cvi_is_suppressed_at_noise_floor(line_phantom):
    image = line_phantom.pixels[0].copy()
    image[181:] = np.random.default_rng(0).normal(18, 9, image[181:].shape).clip(1)
    whole = choroidkit.measure(
        image, mask=line_phantom.mask, cvi=True, axial_um=4, lateral_um=12
    ).rows[0]
    assert whole["cvi"] is whole["la_mm2"] is None and whole["thickness_um"] == 280
    assert whole["status"] == "review" and "noise floor" in whole["reason"]


def test_fixed_grid_cvi_agrees_across_pixel_sizes_and_is_recommended(cli, line_phantom):
    upsampled = np.asarray(
        Image.fromarray(line_phantom.pixels[0]).resize((1120, 800), Image.Resampling.BICUBIC)
    )
    builders.write_dicom("a.dcm", line_phantom.pixels)
    builders.write_dicom("b.dcm", upsampled[None], spacing=(0.002, 0.006))
    assert "pool on" not in cli("quantify", "a.dcm", "--cvi", "--method", "graph").stderr
    outcome = cli.json("quantify", "a.dcm", "b.dcm", "--cvi", "--method", "graph")
    original_row, upsampled_row = (row for row in outcome.rows if row["region"] == "whole")
    assert "pool on cvi_fixed_grid" in outcome.stderr
    assert original_row["cvi_fixed_grid"] == pytest.approx(
        upsampled_row["cvi_fixed_grid"], abs=0.005
    )
    assert (
        cli.json("quantify", "--cvi-protocol", "fixed-grid").rows[0]["cvi"]
        == original_row["cvi_fixed_grid"]
    )


BM_ROW = 180  # of `line_phantom`


def measure_regions(image, mask, factor=1, **settings):
    """Return the rows by region, after resizing the 4 x 12 um `image` and `mask` by `factor`."""
    size = round(image.shape[1] * factor), round(image.shape[0] * factor)
    image, mask = (
        np.asarray(Image.fromarray(array.astype(np.uint8)).resize(size, Image.Resampling.BILINEAR))
        for array in (image, mask * 255)
    )
    settings = {"axial_um": 4 / factor, "lateral_um": 12 / factor} | settings
    analysis = choroidkit.measure(
        image, mask=mask > 127, cvi=True, fovea_column=size[0] // 2, **settings
    )
    return {row["region"]: row for row in analysis.rows}


def list_usable_measures(row, verdict=None):
    return [
        measure
        for measure in ("thickness_um", "tca_mm2", "cvi", "cvi_fixed_grid")
        if choroidkit.is_usable(row["status"], row["issues"], verdict, measure)
    ]


def lift_retina(image, columns, lift_px):
    """Return `image` with the retina raised by `lift_px` in `columns`, over a dim lesion."""
    lifted = image.copy()
    lifted[: BM_ROW - lift_px, columns] = image[lift_px:BM_ROW, columns]
    lesion = lifted[BM_ROW - lift_px : BM_ROW, columns]
    lesion[:] = np.random.default_rng(0).normal(110, 9, lesion.shape)
    return lifted


@pytest.mark.parametrize("factor", [0.6, 1, 2])
@pytest.mark.parametrize("gamma", [0.5, 1, 2])
def test_cvi_of_a_clear_scan_has_no_issue(line_phantom, factor, gamma):
    image = 255 * (line_phantom.pixels[0] / 255) ** gamma
    rows = measure_regions(image, line_phantom.mask[0], factor)
    assert [row["issues"] for row in rows.values()] == [None] * len(rows)


@pytest.mark.parametrize("factor", [0.6, 1, 2])
@pytest.mark.parametrize("shadow_depth", [0, 25])
def test_cvi_is_withheld_in_bright_noise(line_phantom, factor, shadow_depth):
    image = line_phantom.pixels[0].astype(float)
    image[BM_ROW:] = np.random.default_rng(0).normal(110, 15, image[BM_ROW:].shape)
    image[BM_ROW - 20 :] -= shadow_depth * (np.arange(image.shape[1]) % 30 < 8)
    row = measure_regions(image, line_phantom.mask[0], factor)["3mm"]
    assert row["cvi"] is row["cvi_fixed_grid"] is row["la_mm2"] is None
    assert row["issues"] == "cvi_low_signal"
    assert list_usable_measures(row) == ["thickness_um", "tca_mm2"]


@pytest.mark.parametrize("factor", [0.6, 1, 2])
@pytest.mark.parametrize("lift_px", [20, 90])
def test_cvi_under_a_lifted_rpe_is_unusable_until_accepted(line_phantom, factor, lift_px):
    image = lift_retina(line_phantom.pixels[0], slice(250, 310), lift_px)
    rows = measure_regions(image, line_phantom.mask[0], factor)
    assert rows["3mm"]["issues"] == "cvi_rpe_displaced"
    assert list_usable_measures(rows["3mm"]) == ["thickness_um", "tca_mm2"]
    assert "cvi" in list_usable_measures(rows["3mm"], "accepted")
    # The lesion covers 24% of `3mm` and 11% of `whole`.
    assert rows["whole"]["issues"] is None


def test_cvi_under_a_lifted_rpe_equals_imagejs(line_phantom):
    image, mask = lift_retina(line_phantom.pixels[0], slice(None), 30), line_phantom.mask[0]
    whole = measure_regions(image, mask)["whole"]
    assert whole["issues"] == "cvi_rpe_displaced" and "100%" in whole["reason"]
    assert whole["cvi"] == pytest.approx(threshold_niblack(image, 15, 0.2, 0)[mask].mean())
