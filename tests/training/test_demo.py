"""The `demo` command, against its simulated ground truth."""

from pathlib import Path

import pytest


def test_demo_thickness_matches_ground_truth(cli):
    outcome = cli.json("demo")
    assert outcome.exit_code == 0 and "index.html" in outcome.stderr
    for row in outcome.rows:
        assert row["data"] == "simulated" and row["status"] == "ok"
        assert row["thickness_um"] == pytest.approx(row["true_thickness_um"], abs=8)
    page = next(Path("choroidkit-demo/report/scans").glob("*.html")).read_text(encoding="utf-8")
    assert "map-thickness_um" in page and "map-cvi" in page and "SIMULATED" in page


def test_study_demo_change_matches_ground_truth(cli):
    outcome = cli.json("demo", "--study")
    assert len(outcome.rows) == 4
    for row in outcome.rows:
        assert row["change_um"] == pytest.approx(row["true_change_um"], abs=2.5) and row["n"] >= 10
    last_row = outcome.rows[-1]
    assert (
        0
        < last_row["difference_low_um"]
        < last_row["true_difference_um"]
        < last_row["difference_high_um"]
    )
    assert Path("choroidkit-study/summary/figures/course-change_um.svg").exists()
