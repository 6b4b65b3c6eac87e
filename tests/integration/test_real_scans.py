"""Checks on real files, which are not part of the project. They are skipped without them."""

import numpy as np
import pytest

import choroidkit


def test_native_files_have_the_expected_geometry(real_scans_directory):
    rows = choroidkit.info(real_scans_directory / "native")
    actual = [
        (
            row["pattern"],
            row["eye"],
            row["rows"],
            row["columns"],
            row["lateral_um"] and round(row["lateral_um"], 1),
        )
        for row in rows
    ]
    assert actual[:3] == [
        ("circle", "right", 496, 768, 17.9),
        ("circle", "right", 496, 768, 14.7),
        ("line", "left", 650, 512, 11.7),
    ]
    assert "too small" in rows[3]["reason"]
    assert actual[4:] == [("line", "left", 496, 768, 11.8), ("line", "right", 496, 768, 11.8)]


def test_topcon_contours_match_the_estimated_boundaries(real_scans_directory):
    [scan] = choroidkit.read(real_scans_directory / "native/cut-down.fda")
    actual = choroidkit.measure(scan).estimate
    for name in ("ilm", "bm"):
        assert np.nanmedian(np.abs(scan.boundaries[name] - getattr(actual, name))) < 4


@pytest.mark.parametrize("method", ["resunet", "direct"])
def test_folded_columns_are_not_measured(real_scans_directory, method):
    [row] = choroidkit.estimate(real_scans_directory / "native/circle-folded.vol", method=method)
    thickness = np.load(row["result"])["thickness"][0]
    assert np.isnan(thickness[:180]).all() and np.isnan(thickness[670:]).all()


def test_clear_deep_choroids_are_measured(real_scans_directory):
    for name in ("line-left", "line-right"):
        rows = {
            row["region"]: row
            for row in choroidkit.quantify(real_scans_directory / f"native/{name}.vol", cvi=True)
        }
        assert rows["whole"]["status"] == "ok", rows["whole"]["reason"]
        assert 380 < rows["subfoveal"]["thickness_um"] < 520 and 0.55 < rows["3mm"]["cvi"] < 0.75
        assert rows["outer-nasal"]["thickness_um"] < rows["outer-temporal"]["thickness_um"]


def test_drusen_volume_has_the_expected_cvi_fovea_and_bm(real_scans_directory, cli):
    assert (
        cli(
            "estimate", real_scans_directory / "drusen-volume/vol.dcm", "--method", "direct"
        ).exit_code
        == 0
    )
    whole = cli.json("quantify", "--cvi").rows[0]
    assert 0.6 < whole["cvi"] < 0.72
    assert np.hypot((whole["fovea_frame"] - 72) * 30.2, (whole["fovea_column"] - 250) * 11.3) < 100
    [row] = cli.json("estimate", real_scans_directory / "drusen-volume/vol.dcm").rows
    assert (
        np.nanmean(
            np.abs(
                np.load(row["result"])["bm"]
                - np.load(real_scans_directory / "drusen-volume/bm.npz")["bm"]
            )
        )
        < 3
    )


@pytest.mark.parametrize(
    ("method", "max_error_um", "min_coverage"),
    [("resunet", 7, 0.9), ("direct", 14, 0.6), ("graph", 30, 0.6)],
)
def test_accuracy_on_the_disc_scans(real_scans_directory, method, max_error_um, min_coverage):
    rows = choroidkit.evaluate(
        real_scans_directory / "topcon-disc/manifest.csv", method=method, choroid_label="230"
    )
    actual = {(row["measure"], row["statistic"]): row["value"] for row in rows}
    assert (
        actual["thickness_um", "mae"] < max_error_um
        and actual["columns", "coverage"] > min_coverage
    )
