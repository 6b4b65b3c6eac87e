"""Surface fitting: gap interpolation, outlier removal, and the gaps that must stay empty."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageColor

import builders
import choroidkit
from choroidkit import Estimate, Geometry, Paths, fit_surface
from choroidkit.figures.style import LINE_COLOURS
from choroidkit.testing import phantom

PIXEL_UM = (4.0, 12.0)
COARSE_GEOMETRY = {"shape": (200, 140), "axial_um": 8, "lateral_um": 48}


def compute_dome_thickness(x, y):
    return 180 + 140 * np.exp(-(x**2 + y**2) / 9) + 12 * x


def build_estimate(synthetic, hidden=np.s_[:0], absent=np.s_[:0], half_width_um=12.0):
    """Return the ground truth as an `Estimate`, with no CSI at `hidden` and no BM at `absent`."""
    thickness, bm = synthetic.truth.thickness.copy(), synthetic.truth.bm.copy()
    thickness[hidden] = thickness[absent] = bm[absent] = np.nan
    half_width = half_width_um / synthetic.scan.geometry.axial_um
    return Estimate(
        thickness, None, bm, bm + thickness, thickness - half_width, thickness + half_width,
        thickness_at_least=bm * 0,
    )  # fmt: skip


def shift_csi(estimate, index, shift_px):
    arrays = {name: values.copy() for name, values in estimate.arrays().items()}
    for name in ("thickness", "csi", "thickness_low", "thickness_high"):
        arrays[name][index] += shift_px
    return replace(estimate, **arrays)


def test_gap_is_interpolated_with_interval_widest_at_its_centre():
    synthetic = phantom(compute_dome_thickness)
    fitted = fit_surface(build_estimate(synthetic, np.s_[:, 200:360]), synthetic.scan, PIXEL_UM)
    assert np.flatnonzero(fitted.bridged).tolist() == list(range(200, 360))
    assert np.abs(fitted.thickness - synthetic.truth.thickness).max() * 4 < 8
    half_width = (fitted.thickness_high - fitted.thickness)[0] * 4
    assert half_width[100] == pytest.approx(12) and half_width[280] > 1.5 * half_width[202] > 12


def test_smoothing_keeps_confident_detail_and_removes_uncertain_detail():
    synthetic = phantom(lambda x, y: 90 + 12 * np.sin(15 * x))
    confident_sd, uncertain_sd = (
        fit_surface(
            build_estimate(synthetic, half_width_um=half_width_um), synthetic.scan, PIXEL_UM
        ).thickness.std()
        for half_width_um in (20, 80)
    )
    assert confident_sd > 0.8 * synthetic.truth.thickness.std() > 2 * uncertain_sd


@pytest.mark.parametrize(
    "gaps",
    [
        {"hidden": np.s_[:, 500:]},
        {"hidden": np.s_[:, 120:440]},
        {"absent": np.s_[:, 260:300]},
        {"hidden": np.s_[:, 220:340], "absent": np.s_[:, 260:300]},
    ],
    ids=["an end", "a long gap", "the disc", "beside the disc"],
)
def test_edge_long_and_disc_gaps_are_not_interpolated(gaps):
    synthetic = phantom(compute_dome_thickness)
    estimate = build_estimate(synthetic, **gaps)
    assert (fit_surface(estimate, synthetic.scan, PIXEL_UM).measured == estimate.measured).all()


@pytest.mark.parametrize("padding", [0, 40])
def test_csi_below_image_is_not_interpolated(padding):
    synthetic = phantom(compute_dome_thickness)
    pixels = np.pad(synthetic.pixels[0, :257], ((0, padding), (0, 0)))
    scan = replace(synthetic.scan, frames=choroidkit.Frames.of(pixels))
    fitted = fit_surface(build_estimate(synthetic, synthetic.truth.csi > 254), scan, PIXEL_UM)
    assert not fitted.measured[synthetic.truth.csi > 257].any() and fitted.lost.any()


@pytest.mark.parametrize("outlier", [np.s_[:, 270:290], np.s_[:, 240:320]])
def test_shallow_outlier_segment_is_replaced_by_interpolation(outlier):
    synthetic = phantom(compute_dome_thickness)
    hidden = np.zeros((1, 560), bool)
    hidden[:, 200:360] = True
    hidden[outlier] = False
    fitted = fit_surface(
        shift_csi(build_estimate(synthetic, hidden), outlier, -150 / 4), synthetic.scan, PIXEL_UM
    )
    assert fitted.bridged[outlier].all()
    assert np.abs(fitted.thickness - synthetic.truth.thickness).max() * 4 < 8


@pytest.mark.parametrize(
    ("pattern", "missing_frames"), [("raster", [11, 12]), ("radial", [0]), ("radial", [5])]
)
def test_missing_frames_are_interpolated_from_neighbours(pattern, missing_frames):
    synthetic = phantom(
        compute_dome_thickness,
        pattern=pattern,
        frames=25 if pattern == "raster" else 12,
        **COARSE_GEOMETRY,
    )
    fitted = fit_surface(build_estimate(synthetic, missing_frames), synthetic.scan, (8, 48))
    assert fitted.bridged[missing_frames].all()
    assert np.abs(fitted.thickness - synthetic.truth.thickness).max() * 8 < 8


def test_first_raster_frame_and_stack_frames_are_not_interpolated():
    synthetic = phantom(compute_dome_thickness, pattern="raster", frames=9, **COARSE_GEOMETRY)
    assert (
        not fit_surface(build_estimate(synthetic, [0]), synthetic.scan, (8, 48)).measured[0].any()
    )
    stack = replace(synthetic.scan, geometry=Geometry("stack", 8, 48))
    assert not fit_surface(build_estimate(synthetic, [4]), stack, (8, 48)).measured[4].any()


def test_circle_scan_is_interpolated_periodically():
    synthetic = phantom(lambda x, y: 200 + 40 * np.cos(x * 2 * np.pi / 6.72))
    circle = replace(
        synthetic.scan, geometry=Geometry("circle", *PIXEL_UM, paths=Paths.circle(0, True))
    )
    fitted = fit_surface(build_estimate(synthetic, np.s_[:, np.r_[:30, 530:560]]), circle, PIXEL_UM)
    assert np.abs(fitted.thickness - synthetic.truth.thickness).max() * 4 < 5


def write_shadowed_scan(start_column, end_column):
    pixels = phantom(compute_dome_thickness).pixels[0]
    shadow = pixels[183:, start_column:end_column]
    shadow[:] = np.random.default_rng(0).normal(18, 9, shadow.shape).clip(1)
    return builders.write_dicom("a.dcm", pixels[None])


def test_shadowed_region_is_inferred_with_review_status_unless_no_infer(cli):
    rows = cli.json("quantify", write_shadowed_scan(235, 325), "--pictures").rows_by_region
    assert rows["subfoveal"]["inferred"] == 1 and rows["subfoveal"]["status"] == "review"
    assert rows["subfoveal"]["thickness_low_um"] < 320 < rows["subfoveal"]["thickness_high_um"]
    assert rows["6mm"]["status"] == "ok" and 0.12 < rows["6mm"]["inferred"] < 0.3
    assert rows["outer-nasal"]["inferred"] == 0

    [estimate_row] = cli.json("estimate", "a.dcm").rows
    [image_path] = Path(estimate_row["result"]).parent.glob("*.png")
    has_csi_line = (
        (np.asarray(Image.open(image_path))[:-30] == ImageColor.getrgb(LINE_COLOURS["csi"]))
        .all(2)
        .any(0)
    )
    assert has_csi_line[100:400].all() and 0.3 < has_csi_line[480:620].mean() < 0.7

    rows = cli.json("quantify", "--no-infer").rows_by_region
    assert rows["subfoveal"]["thickness_um"] is None and rows["whole"]["inferred"] == 0
    assert rows["outer-nasal"]["status"] == "ok"


def test_undetected_fovea_falls_back_to_scan_centre_with_review_status():
    pixels_without_fovea = phantom(pattern="raster", frames=3, slice_um=2000).pixels[0]
    whole, subfoveal, *_ = choroidkit.measure(pixels_without_fovea, axial_um=4, lateral_um=12).rows
    assert (whole["status"], subfoveal["status"]) == ("ok", "review")
    assert (subfoveal["fovea_source"], subfoveal["fovea_column"]) == ("scan centre", 280)
    assert subfoveal["thickness_um"] == pytest.approx(280, abs=10)
    user_fovea_row = choroidkit.measure(
        pixels_without_fovea, axial_um=4, lateral_um=12, fovea_column=280
    ).rows[1]
    assert user_fovea_row["status"] == "ok"


def test_choroid_behind_floater_or_blink_is_interpolated():
    synthetic = phantom(
        compute_dome_thickness,
        pattern="raster",
        frames=7,
        shape=(300, 330),
        axial_um=5,
        lateral_um=20,
    )
    pixels = synthetic.pixels
    noise = np.random.default_rng(0).normal(18, 9, pixels[0].shape).clip(1)
    pixels[2], pixels[5, :, 110:210] = noise, noise[:, 110:210]
    clear, darkened = (
        choroidkit.measure(replace(synthetic.scan, frames=choroidkit.Frames.of(frames)))
        for frames in (synthetic.pixels, pixels)
    )
    assert darkened.estimate.bridged[2].all() and darkened.estimate.bridged[5, 120:200].all()
    assert darkened.rows[0]["volume_mm3"] == pytest.approx(clear.rows[0]["volume_mm3"], rel=0.01)
