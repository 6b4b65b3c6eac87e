"""`calibrate` matches a laboratory's convention, and says when it gains nothing."""

from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit.testing import phantom

SIZES = {"axial_um": 4, "lateral_um": 12}


def simulate_line(index):
    return phantom(180 + 12 * index, shape=(320, 300), seed=index)


def write_manifest(bm_shift_um=0, csi_shift_um=0, scan_count=12, splits=()):
    """Label each line with the network's own boundaries, shifted, plus 2 um of noise."""
    lines, rng = ["image,curves,subject,axial_um,lateral_um,split"], np.random.default_rng(0)
    for index in range(scan_count):
        pixels = simulate_line(index).pixels[0]
        estimate = choroidkit.measure(pixels, cross_check=False, **SIZES).estimate
        bm_um, csi_um = np.array([bm_shift_um, csi_shift_um]) + rng.normal(0, 2, 2)
        np.savez(f"{index}.npz", bm=estimate.bm[0] + bm_um / 4, csi=estimate.csi[0] + csi_um / 4)
        builders.write_image(f"{index}.png", pixels)
        split = splits[index] if index < len(splits) else "calibration"
        lines.append(f"{index}.png,{index}.npz,{index},4,12,{split}")
    Path("manifest.csv").write_text("\n".join(lines))
    return "manifest.csv"


def test_offsets_are_recovered_and_applied_to_a_new_scan(cli):
    result = cli.json("calibrate", write_manifest(24, -20), "--out", "lab.safetensors")
    rows = {row["measure"]: row for row in result.rows}
    assert rows["thickness_um"]["before"] == pytest.approx(44, abs=3)
    assert max(rows[name]["after"] for name in ("thickness_um", "bm_um", "csi_um")) < 4
    assert "The gain is real" in result.stderr and "--weights lab.safetensors" in result.stderr

    path = builders.write_image("new.png", simulate_line(2).pixels[0, :, ::-1])
    before, after = (
        next(choroidkit.quantify(path, out=name, **SIZES, **settings).scans())
        for name, settings in (("before", {}), ("after", {"weights": "lab.safetensors"}))
    )
    for name, expected_um in (("bm", 24), ("csi", -20)):
        old, new = (getattr(result.analysis().estimate, name) for result in (before, after))
        assert np.nanmean(new - old) * 4 == pytest.approx(expected_um, abs=2.5)
    # The cross-check has the shipped convention, and must not dispute the new one.
    assert after.rows[0]["status"] == "ok"
    assert after.rows[0]["cross_check_um"] == pytest.approx(before.rows[0]["cross_check_um"], abs=1)
    assert "calibrated on 12 labelled B-scans" in Path("after/methods.md").read_text("utf-8")


def test_direct_is_calibrated_by_its_thickness(cli):
    result = cli.json("calibrate", write_manifest(0, 40), "--method", "direct")
    assert result.rows[0]["after"] < result.rows[0]["before"] / 3
    before, after = (
        choroidkit.measure(simulate_line(3).scan, method="direct", **settings).rows[0]
        for settings in ({}, {"weights": "calibrated.safetensors"})
    )
    assert after["thickness_um"] - before["thickness_um"] == pytest.approx(40, abs=10)


def test_labels_without_an_offset_give_no_real_gain_and_no_narrower_interval(cli):
    result = cli("calibrate", write_manifest())
    assert result.exit_code == 0 and "The gain is not real" in result.stderr
    assert "Intervals are 1.00 times as wide" in result.stderr


def test_validation_rows_do_not_count_and_no_file_is_replaced(cli):
    result = cli("calibrate", write_manifest(scan_count=10, splits=["val"]))
    assert result.exit_code == 2 and "manifest.csv: 9 of its 9" in result.stderr
    assert not Path("calibrated.safetensors").exists()
    result = cli("calibrate", "manifest.csv", "--out", "0.png")
    assert result.exit_code == 2 and "0.png: exists already" in result.stderr
