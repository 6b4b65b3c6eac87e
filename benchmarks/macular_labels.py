"""Boundaries against ophthalmologists' lines at the macula, before and after `calibrate`."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import choroidkit


def score_ok_scans(examples, **settings):
    """Print the errors of the scans whose `whole` row is `ok`, over their labelled A-scans."""
    errors = []
    for example in examples:
        analysis = choroidkit.measure(example.scan, **settings)
        if analysis.rows[0]["status"] != "ok":
            continue
        estimate = analysis.estimate.in_source_pixels(analysis.scan)
        left, top = example.scan.window.left, example.scan.window.top
        columns = np.s_[0, left : left + len(example.bm)]
        curves = np.array(
            [estimate.bm[columns] - top, estimate.csi[columns] - top, example.bm, example.csi]
        )
        bm, csi, label_bm, label_csi = (
            curves[:, np.isfinite(curves).all(0)] * example.scan.geometry.axial_um
        )
        overlap = (np.minimum(csi, label_csi) - np.maximum(bm, label_bm)).clip(0).sum()
        errors.append(
            [
                2 * overlap / (csi - bm + label_csi - label_bm).sum(),
                abs((csi - bm - label_csi + label_bm).mean()),
                np.abs(bm - label_bm).mean(),
                np.abs(csi - label_csi).mean(),
            ]
        )
    dice, thickness_um, bm_um, csi_um = np.mean(errors, 0)
    print(
        f"{len(errors)} of {len(examples)} ok; Dice {dice:.3f}; MAE of thickness "
        f"{thickness_um:.1f}, BM {bm_um:.1f} and CSI {csi_um:.1f} um"
    )


def check_macular_labels(data_directory):
    """Calibrate on the split `calibration`, and score on `val`."""
    manifest = data_directory / "oimhs/manifest.csv"
    examples = [row.load() for row in choroidkit.read_manifest(manifest) if row.split == "val"]
    print("shipped weights: ", end="")
    score_ok_scans(examples)
    with TemporaryDirectory() as name:
        weights = Path(name, "calibrated.safetensors")
        command = [sys.executable, "-m", "choroidkit", "calibrate", manifest, "--out", weights]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print("after calibrate: ", end="")
        score_ok_scans(examples, weights=weights)
