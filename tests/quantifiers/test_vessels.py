"""Vessel measurements, against shapes of known size and simulated ground truth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

import builders
import choroidkit
from choroidkit import Frames, Geometry, Segmenter
from choroidkit.testing import check_quantifier, check_segmenter, phantom
from choroidkit_estimators import LearnedSegmenter
from choroidkit_quantifiers import VesselQuantifier
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan

SCALE = {"axial_um": 4, "lateral_um": 12}
X_UM = (torch.arange(400) - 200) * 12.0


class EllipseSegmenter(Segmenter):
    """Segments tubes of 120 um diameter, with tops 150 um below BM, and a row of small ones."""

    name, summary = "ellipses", "Known shapes."
    slant = 1.0

    def segment(self, scan, estimate, frames, runtime):
        rows, columns = np.ogrid[: scan.frames.shape[1], : scan.frames.shape[2]]
        depth_um, x_um = (rows + 0.5 - estimate.bm[0]) * 4, (columns + 0.5) * 12
        large_mask = np.hypot(depth_um - 210, (x_um % 600 - 300) / self.slant) < 60
        small_mask = np.hypot(depth_um - 49, x_um % 100 - 50.5) < 20.3
        return [large_mask | small_mask for _ in frames]


def measure_phantom(synthetic, segmenter):
    settings = {
        "mask": synthetic.mask,
        "fovea_column": 250,
        "fovea_frame": 0,
        "segmenter": segmenter,
    }
    return choroidkit.measure(synthetic.scan, vessels=True, **settings).rows[0]


def simulate_scan(seed, thickness_um=280, y_um=0.0, speckle_db=1.6, **eye_options):
    view = View(X_UM, torch.full_like(X_UM, y_um), 320, 4, 450, seed=round(seed + y_um))
    scan = simulate_bscan(
        Eye(seed, thickness_um, **eye_options), Device(speckle_db=speckle_db), view
    )
    return scan, choroidkit.mask_between(scan.bm.numpy(), scan.csi.numpy(), 320)


def measure_in_mask(pixels, mask):
    return choroidkit.measure(pixels, mask=mask, fovea_column=200, vessels=True, **SCALE)


def test_segmenter_and_quantifier_pass_contract_checks():
    check_segmenter(LearnedSegmenter())
    check_quantifier(VesselQuantifier())


@pytest.mark.parametrize("slant", [1, 3.5])
@pytest.mark.parametrize("tilt_deg", [0, 4])
def test_tube_measurements_match_ground_truth_at_any_slant(slant, tilt_deg):
    segmenter = EllipseSegmenter()
    segmenter.slant = slant
    row = measure_phantom(phantom(300, shape=(400, 500), tilt_deg=tilt_deg), segmenter)
    large_area_per_um, small_area_per_um = np.pi * 60**2 * slant / 600, np.pi * 20.3**2 / 100
    assert row["vessel_fraction"] == pytest.approx(
        (large_area_per_um + small_area_per_um) / 300, rel=0.02
    )
    assert row["vessel_area_mm2"] == pytest.approx(
        (large_area_per_um + small_area_per_um) * 6 / 1000, rel=0.02
    )
    assert row["vessel_area_mm2"] + row["stroma_area_mm2"] == pytest.approx(1.8)
    assert row["inner_third_vessel_fraction"] == pytest.approx(small_area_per_um / 100, rel=0.04)
    assert row["outer_third_vessel_fraction"] > row["middle_third_vessel_fraction"] > 0
    assert row["large_vessel_diameter_um"] == pytest.approx(120, rel=0.08)
    assert (row["haller_thickness_um"], row["sattler_thickness_um"]) == pytest.approx(
        (150, 150), abs=10
    )


def test_raster_has_vessel_and_stroma_volumes():
    synthetic = phantom(300, pattern="raster", frames=4, shape=(400, 500))
    row = measure_phantom(synthetic, EllipseSegmenter())
    assert row["vessel_volume_mm3"] == pytest.approx(row["vessel_fraction"] * 6 * 1 * 0.3)
    assert row["vessel_volume_mm3"] + row["stroma_volume_mm3"] == pytest.approx(row["volume_mm3"])


def test_learned_lumen_matches_ground_truth_in_thin_and_thick_choroids():
    fractions, true_fractions = [], []
    for seed in range(10):
        scan, mask = simulate_scan(seed, (150, 450)[seed % 2], vascularity=seed / 9)
        analysis, lumen = measure_in_mask(scan.pixels.numpy(), mask), scan.lumen.numpy()
        predicted = analysis.masks(0)["vessels"]
        assert 2 * (predicted & lumen).sum() / (predicted.sum() + lumen.sum()) > 0.65
        fractions.append(analysis.rows[0]["vessel_fraction"])
        true_fractions.append(lumen.sum() / mask.sum())
    assert np.corrcoef(fractions, true_fractions)[0, 1] > 0.75
    assert np.abs(np.subtract(fractions, true_fractions)).mean() < 0.05


def test_vessel_fraction_is_invariant_to_gamma():
    scan, mask = simulate_scan(1)
    low_gamma_fraction, high_gamma_fraction = (
        measure_in_mask((255 * scan.image**gamma).round().byte().numpy(), mask).rows[0][
            "vessel_fraction"
        ]
        for gamma in (0.6, 1.5)
    )
    assert low_gamma_fraction == pytest.approx(high_gamma_fraction, abs=0.003)


@pytest.mark.parametrize("visible_fraction", [0, 0.4])
def test_vessel_measurements_are_suppressed_at_low_signal(visible_fraction):
    scan, mask = simulate_scan(2)
    end_rows = (scan.bm + visible_fraction * (scan.csi - scan.bm)).numpy()
    noise = np.random.default_rng(0).normal(25, 10, mask.shape).clip(1).astype(np.uint8)
    is_hidden = (np.arange(320)[:, None] > end_rows) & (np.arange(400) >= 200)
    analysis = measure_in_mask(np.where(is_hidden, noise, scan.pixels.numpy()), mask)
    rows = {row["region"]: row for row in analysis.rows}
    assert not analysis.masks(0)["vessels"][:, 250:].any()
    assert (analysis.masks(0)["vessels-hidden"] == mask)[:, 250:].all()
    assert rows["inner-left"]["vessel_fraction"] and rows["inner-right"]["vessel_fraction"] is None
    assert rows["whole"]["status"] == "review" and "vessels are withheld" in rows["whole"]["reason"]


def test_neighbouring_frames_reduce_mask_errors_in_dense_raster():
    scans, masks = zip(
        *(simulate_scan(3, y_um=15.0 * frame, speckle_db=12) for frame in range(5)), strict=True
    )
    template = phantom(pattern="raster", frames=5, slice_um=15, shape=(32, 32)).scan
    raster = replace(template, frames=Frames.of(np.stack([scan.pixels.numpy() for scan in scans])))

    def count_pixel_errors(scan):
        analysis = choroidkit.measure(scan, mask=masks, fovea_column=9, fovea_frame=0, vessels=True)
        return (analysis.masks(2)["vessels"] != scans[2].lumen.numpy()).sum()

    assert count_pixel_errors(raster) < 0.9 * count_pixel_errors(
        replace(raster, geometry=Geometry("stack", 4, 12))
    )


def test_exported_images_and_masks_reflect_boundary_edit(cli):
    frames = np.stack(
        [simulate_scan(4, y_um=y_um)[0].pixels.numpy() for y_um in (100.0, 0.0, -100.0)]
    )
    builders.write_dicom("a.dcm", frames, SliceThickness=0.1)
    cli("quantify", "a.dcm", "--vessels", "--cvi", "--pictures", "--export-masks")
    action = {"kind": "draw", "frame": 1, "boundary": "csi", "points": [(0, 150), (400, 150)]}
    builders.save_action("a.dcm", action)
    cli("report")
    [scan_directory] = Path("choroidkit-out/scans").iterdir()
    vessels = tifffile.imread(scan_directory / "resunet.vessels.tif")
    assert vessels[0, 151:].any() and vessels[1].any() and not vessels[1, 151:].any()
    page = next(Path("choroidkit-out/report/scans").glob("*.html")).read_text(encoding="utf-8")
    for name in ("map-vessel_fraction", "map-outer-third-vessels", "frame-1", "frame-1-lumen"):
        assert (scan_directory / f"resunet.{name}.png").exists() and f"{name}.jpg" in page
    assert "Haller" in page


def test_floater_shadow_is_not_measured_as_vessel():
    scan, mask = simulate_scan(2)
    pixels = scan.pixels.numpy()
    pixels[:, 160:240] = np.resize(pixels[:15, 160:240], (320, 80))
    rows = {row["region"]: row for row in measure_in_mask(pixels, mask).rows}
    assert rows["central"]["vessel_fraction"] is None and rows["central"]["status"] == "review"
