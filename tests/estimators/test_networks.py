"""The networks' interval calibration, and their robustness to noise, geometry and pathology."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import choroidkit
from choroidkit import Frames, Geometry
from choroidkit.testing import phantom
from choroidkit_estimators.networks.resunet.model import CSINet
from choroidkit_estimators.networks.specs import ROWS_ABOVE_BM
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan
from choroidkit_training.simulation.rng import RandomGenerator
from choroidkit_training.simulation.snr_degradation import SNRDegradation, degrade_image

SCALE = {"axial_um": 4, "lateral_um": 12, "cross_check": False}
COLUMN_COUNT = 480


def simulate_scan(seed, **eye_options):
    x_um = (torch.arange(COLUMN_COUNT) + 0.5 - COLUMN_COUNT / 2) * 12
    eye = Eye(seed, RandomGenerator(seed).uniform(130, 380), **eye_options)
    view = View(x_um, torch.zeros_like(x_um), 480, 4, 600 + eye.detachment_um, seed=seed)
    return simulate_bscan(eye, Device(), view)


def degrade_scan(scan, snr, seed):
    degraded = degrade_image(
        scan.image,
        scan.bm,
        scan.csi,
        4,
        SNRDegradation(snr, clear_range_db=40),
        RandomGenerator(seed),
    )
    return (degraded * 255).round().byte().numpy()


@pytest.mark.parametrize(
    ("method", "min_count", "max_width_ratio"), [("resunet", 20, 8), ("direct", 16, 10)]
)
def test_intervals_cover_ground_truth_with_bounded_width(method, min_count, max_width_ratio):
    errors, half_widths = [], []
    for seed in range(24):
        scan = simulate_scan(seed)
        analysis = choroidkit.measure(
            degrade_scan(scan, 1, seed), method=method, fovea_column=9, **SCALE
        )
        is_measured, row = analysis.estimate.measured[0], analysis.rows[0]
        if row["thickness_um"]:
            errors.append(
                abs(row["thickness_um"] - 4 * float((scan.csi - scan.bm)[is_measured].mean()))
            )
            half_widths.append(row["thickness_high_um"] - row["thickness_um"])
    assert len(errors) >= min_count and np.mean(np.less(errors, half_widths)) >= 0.8
    assert np.median(half_widths) < max_width_ratio * np.median(errors)


@pytest.mark.parametrize("thickness_um", [600, 660, 690, 720, 850])
def test_thickness_is_accurate_at_and_beyond_csi_net_window_depth(thickness_um):
    x_um = (torch.arange(COLUMN_COUNT) + 0.5 - COLUMN_COUNT / 2) * 12
    view = View(x_um, torch.zeros_like(x_um), 480, 4, 500)
    scan = simulate_bscan(Eye(thickness_um, thickness_um), Device(), view)
    errors_um = 4 * (
        choroidkit.measure(scan.pixels, **SCALE).estimate.thickness[0]
        - (scan.csi - scan.bm).numpy()
    )
    assert np.abs(errors_um).mean() < 10


def test_csi_net_is_ignored_when_csi_is_below_its_input_window(monkeypatch):
    def predict_300_um(_, images):
        rows = torch.arange(images.shape[2])[:, None].expand(len(images), -1, images.shape[3] // 4)
        return (-((rows - ROWS_ABOVE_BM - 60.0) ** 2)).log_softmax(1)

    monkeypatch.setattr(CSINet, "forward", predict_300_um)
    scan = phantom(800, shape=(600, COLUMN_COUNT))
    whole = choroidkit.measure(scan.pixels[0], **SCALE).rows[0]
    assert whole["thickness_um"] == pytest.approx(800, abs=15)


def test_lower_snr_widens_interval_until_status_is_not_ok():
    scan = simulate_scan(3)
    rows = [
        choroidkit.measure(degrade_scan(scan, snr, 0), **SCALE).rows[1] for snr in (8, 0.3, 0.002)
    ]
    high_snr_half_width, low_snr_half_width = (
        row["thickness_high_um"] - row["thickness_um"] for row in rows[:2]
    )
    assert low_snr_half_width > 1.5 * high_snr_half_width and rows[2]["status"] != "ok"


@pytest.mark.parametrize("method", ["resunet", "direct"])
def test_thickness_is_invariant_to_horizontal_flip(method):
    pixels = degrade_scan(simulate_scan(5), 2, 0)
    original, mirrored = (
        choroidkit.measure(image, method=method, fovea_column=9, **SCALE).rows[0]["thickness_um"]
        for image in (pixels, pixels[:, ::-1].copy())
    )
    assert original == pytest.approx(mirrored, abs=0.03)


def test_csi_of_multi_frame_scan_is_equivariant_to_horizontal_flip():
    pixels = np.stack([degrade_scan(simulate_scan(seed), 2, 0) for seed in range(10)])
    original, mirrored = (
        choroidkit.measure(image, **SCALE).estimate.csi
        for image in (pixels, pixels[..., ::-1].copy())
    )
    assert np.nanmean(np.abs(original - mirrored[:, ::-1])) < 0.02


def test_blank_frames_are_reported_as_failure_cause():
    pixels = simulate_scan(1).pixels
    whole = choroidkit.measure(np.stack([pixels, 0 * pixels, 0 * pixels]), **SCALE).rows[0]
    assert whole["status"] == "failed"
    assert choroidkit.cause_of(whole["reason"]).name == "part of the scan is blank or dark"


def test_frame_averaging_reduces_noise_in_dense_raster():
    scan = simulate_scan(7)
    template = phantom(pattern="raster", frames=12, slice_um=20, shape=(32, 32)).scan
    raster = replace(
        template, frames=Frames.of(np.stack([degrade_scan(scan, 1, seed) for seed in range(12)]))
    )
    raster_difference, stack_difference = (
        np.nanmean(
            np.abs(np.diff(choroidkit.measure(stack, cross_check=False).estimate.thickness, axis=0))
        )
        for stack in (raster, replace(raster, geometry=Geometry("stack", 4, 12)))
    )
    assert raster_difference < 0.3 * stack_difference


def test_frame_averaging_preserves_per_frame_shift_tilt_and_blink():
    x_um, eye, scans = (torch.arange(COLUMN_COUNT) + 0.5 - COLUMN_COUNT / 2) * 12, Eye(2, 280), []
    for frame in range(11):
        depth_um, tilt = 600 + 37 * (frame % 3), 0.006 * (frame % 2)
        view = View(x_um, torch.full_like(x_um, 20 * frame), 480, 4, depth_um, tilt, frame, frame)
        scans.append(simulate_bscan(eye, Device(), view))
    pixels = np.stack([scan.pixels for scan in scans])
    pixels[5] = np.resize(pixels[5, :40], pixels[5].shape)
    analysis = choroidkit.measure(pixels, slice_um=20, **SCALE)
    errors_um = 4 * (
        analysis.estimate.bm + analysis.scan.window.top - np.stack([scan.bm for scan in scans])
    )
    assert np.abs(np.delete(errors_um, 5, 0)).mean(1).max() < 4
    assert analysis.estimate.bridged.mean(1).round().tolist() == [0] * 5 + [1] + [0] * 5


@pytest.mark.parametrize("method", ["resunet", "direct", "graph"])
def test_white_padding_is_equivalent_to_black_padding(method, line_phantom):
    rows, columns = np.ogrid[:400, :560]
    padding_mask = (rows < 70 - columns / 7) | (rows > 399 - columns / 8)
    white, black = (
        choroidkit.measure(
            np.where(padding_mask, padding_value, line_phantom.pixels[0]).astype(np.uint8),
            method=method,
            **SCALE,
        )
        for padding_value in (255, 0)
    )
    assert (
        white.rows[0]["thickness_um"] == black.rows[0]["thickness_um"] == pytest.approx(280, abs=30)
    )


def test_bm_is_accurate_beneath_detachment():
    for seed in range(8):
        scan = simulate_scan(seed, diseased=True, detachment_um=400)
        analysis = choroidkit.measure(degrade_scan(scan, 4, seed), **SCALE)
        error_um = 4 * (analysis.estimate.bm[0] + analysis.scan.window.top - scan.bm.numpy())
        assert np.isfinite(error_um).all() and np.abs(error_um).max() < 35


def test_bm_tracks_narrow_100_um_depression():
    synthetic = phantom(200)
    row_shifts = np.rint(25 * np.exp(-(((np.arange(560) - 430) / 35) ** 2))).astype(int)
    rows = (np.arange(400)[:, None] - row_shifts).clip(0)
    analysis = choroidkit.measure(np.take_along_axis(synthetic.pixels[0], rows, 0), **SCALE)
    errors_um = 4 * (
        analysis.estimate.bm[0] + analysis.scan.window.top - synthetic.truth.bm[0] - row_shifts
    )
    assert np.abs(errors_um[420:440]).mean() < 30


def test_csi_near_bottom_edge_is_not_ok():
    synthetic = phantom(300)
    end_row = round(synthetic.truth.csi.max())
    near_edge_row, far_from_edge_row = (
        choroidkit.measure(synthetic.pixels[0][: end_row + margin_um // 4], **SCALE).rows[1]
        for margin_um in (60, 200)
    )
    assert far_from_edge_row["status"] == "ok" and near_edge_row["status"] != "ok"


def test_image_truncated_within_choroid_is_never_ok():
    for seed in range(16):
        scan = simulate_scan(seed)
        end_row = scan.csi[COLUMN_COUNT // 2] - RandomGenerator(seed).uniform(0, 60) / 4
        pixels = degrade_scan(scan, 2, seed)[: round(float(end_row))]
        row = choroidkit.measure(pixels, fovea_column=COLUMN_COUNT / 2, **SCALE).rows[1]
        assert row["region"] == "subfoveal" and row["status"] != "ok"


def test_fovea_is_not_detected_in_line_with_two_pits():
    pixels = phantom().pixels[0][:, 130:430]
    one_pit_row, two_pit_row = (
        choroidkit.measure(image, **SCALE).rows[1] for image in (pixels, np.tile(pixels, 2))
    )
    assert one_pit_row["fovea_source"] == "detected"
    assert (two_pit_row["fovea_source"], two_pit_row["status"]) == ("scan centre", "review")
