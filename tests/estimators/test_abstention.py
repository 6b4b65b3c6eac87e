"""Estimators abstain, or ask for review, where a measurement would be unreliable."""

import numpy as np
import pytest
from scipy import ndimage

import builders
import choroidkit
from choroidkit.testing import phantom

SCALE = {"axial_um": 4, "lateral_um": 12}


def simulate_fundus(rng):
    y, x = np.mgrid[-1:1:400j, -1:1:560j]
    vessels = np.abs(ndimage.gaussian_filter(rng.normal(size=x.shape), 25)) < 0.0008
    intensity = (
        150 - 50 * (x**2 + y**2) + 90 * np.exp(-((x - 0.5) ** 2 + y**2) / 0.02) - 50 * vessels
    )
    return intensity * (x**2 + y**2 < 0.95)


NEGATIVE_SAMPLES = {
    "blank": lambda pixels, rng: np.zeros_like(pixels),
    "uniform": lambda pixels, rng: np.full_like(pixels, 90),
    "noise": lambda pixels, rng: rng.integers(0, 256, pixels.shape),
    "dark noise": lambda pixels, rng: rng.rayleigh(20, pixels.shape),
    "clouds": lambda pixels, rng: (
        90 + 1500 * ndimage.gaussian_filter(rng.normal(size=pixels.shape), 9)
    ),
    "fundus": lambda pixels, rng: simulate_fundus(rng),
    "sideways": lambda pixels, rng: pixels.T,
    "upside down": lambda pixels, rng: pixels[::-1],
}


@pytest.mark.parametrize("method", ["resunet", "direct", "graph"])
@pytest.mark.parametrize("kind", NEGATIVE_SAMPLES)
def test_image_that_is_not_an_upright_bscan_fails_with_reason(line_phantom, method, kind):
    pixels = (
        NEGATIVE_SAMPLES[kind](line_phantom.pixels[0], np.random.default_rng(0))
        .clip(0, 255)
        .astype(np.uint8)
    )
    for scale in (SCALE, {}):
        builders.write_image("a.png", pixels)
        [row] = choroidkit.estimate("a.png", method=method, **scale)
        assert row["status"] == "failed" and row["thickness_px"] is None
        assert ("upside down" if kind == "upside down" else "B-scan") in row["reason"]


def hide_choroid(pixels, cause, start_row, columns=np.s_[:]):
    """Remove the signal from `start_row` down: crop if `cause` is "edge", else fill with noise."""
    hidden = pixels.copy()
    hidden_block = hidden[start_row:, columns]
    hidden_block[:] = np.random.default_rng(0).normal(18, 9, hidden_block.shape).clip(1)
    return hidden[:start_row] if cause == "edge" else hidden


@pytest.mark.parametrize("method", ["resunet", "direct"])
@pytest.mark.parametrize("cause", ["edge", "noise"])
def test_invisible_csi_gives_only_a_lower_bound(method, cause):
    pixels = hide_choroid(phantom(320).pixels[0], cause, 180 + 40)
    whole = choroidkit.measure(pixels, method=method, **SCALE).rows[0]
    assert whole["status"] == "failed" and whole["thickness_um"] is None
    if method == "resunet":
        assert 80 < whole["thickness_at_least_um"] < 320


def test_partly_invisible_csi_needs_review_and_empties_only_affected_regions():
    analysis = choroidkit.measure(
        hide_choroid(phantom(320).pixels[0], "noise", 215, np.s_[400:]), eye="right", **SCALE
    )
    rows = {row["region"]: row for row in analysis.rows}
    assert np.isnan(analysis.estimate.thickness[0, 420:]).all()
    assert rows["whole"]["status"] == "review" and rows["whole"]["thickness_um"] == pytest.approx(
        320, abs=10
    )
    assert (
        rows["outer-nasal"]["thickness_um"] is None
        and rows["outer-nasal"]["thickness_at_least_um"] > 80
    )
    assert rows["outer-temporal"]["thickness_um"] == pytest.approx(320, abs=10)


def test_direct_abstains_when_choroid_exceeds_patch_height():
    pixels = phantom(1150, shape=(800, 560)).pixels[0]
    assert choroidkit.measure(pixels, method="direct", **SCALE).rows[0]["status"] == "failed"


def test_cross_check_sets_review_only_when_methods_disagree(line_phantom, monkeypatch):
    agreeing_row = choroidkit.measure(line_phantom.scan).rows[0]
    assert agreeing_row["status"] == "ok" and abs(agreeing_row["cross_check_um"]) < 25
    monkeypatch.setattr(
        "choroidkit_estimators.DirectEstimator._run_network",
        lambda *_: choroidkit.Estimate(np.full((1, 560), 100.0)),
    )
    disagreeing_row = choroidkit.measure(line_phantom.scan).rows[0]
    assert disagreeing_row["status"] == "review" and "cross-check" in disagreeing_row["reason"]
    assert disagreeing_row["thickness_um"] == agreeing_row["thickness_um"]
    assert disagreeing_row["cross_check_um"] == pytest.approx(
        400 - agreeing_row["thickness_um"], abs=0.01
    )
    assert choroidkit.measure(line_phantom.scan, cross_check=False).rows[0]["status"] == "ok"


def test_cross_check_without_a_value_sets_review(line_phantom, monkeypatch):
    monkeypatch.setattr(
        "choroidkit_estimators.DirectEstimator._run_network",
        lambda *_: choroidkit.Estimate(np.full((1, 560), np.nan)),
    )
    row = choroidkit.measure(line_phantom.scan, retina=True).rows[1]
    assert (row["status"], row["issues"]) == ("review", "cross_check_missing")
    assert row["thickness_um"] and row["retina_status"] == "ok"


@pytest.mark.parametrize(("half_width_px", "status"), [(15, "review"), (25, "ok")])
def test_cross_check_flags_only_differences_outside_its_interval(
    line_phantom, monkeypatch, half_width_px, status
):
    thickness = choroidkit.measure(line_phantom.scan).estimate.thickness + 20
    cross_check_estimate = choroidkit.Estimate(
        thickness, thickness_low=thickness - half_width_px, thickness_high=thickness + half_width_px
    )
    monkeypatch.setattr(
        "choroidkit_estimators.DirectEstimator._run_network", lambda *_: cross_check_estimate
    )
    assert choroidkit.measure(line_phantom.scan).rows[0]["status"] == status


@pytest.mark.parametrize(
    ("thickness_um", "max_ok_half_width_um"), [(100, 30), (250, 45), (300, 50), (550, 50)]
)
def test_max_ok_half_width_grows_with_thickness_up_to_50_um(
    line_phantom, monkeypatch, thickness_um, max_ok_half_width_um
):
    def measure_status(half_width_um):
        thickness = np.full((1, 560), thickness_um / 4)
        estimate = choroidkit.Estimate(
            thickness,
            thickness_low=thickness - half_width_um / 4,
            thickness_high=thickness + half_width_um / 4,
        )
        monkeypatch.setattr(
            "choroidkit_estimators.DirectEstimator._run_network", lambda *_: estimate
        )
        return choroidkit.measure(line_phantom.scan, method="direct", cross_check=False).rows[0][
            "status"
        ]

    assert (measure_status(max_ok_half_width_um - 1), measure_status(max_ok_half_width_um + 1)) == (
        "ok",
        "review",
    )


def test_interval_of_mean_does_not_shrink_with_column_count(line_phantom):
    def measure_interval_width(pixels, region):
        rows = choroidkit.measure(pixels, cross_check=False, **SCALE).rows
        return next(
            row["thickness_high_um"] - row["thickness_low_um"]
            for row in rows
            if row["region"] == region
        )

    assert measure_interval_width(
        np.repeat(line_phantom.pixels, 8, axis=0), "whole"
    ) == pytest.approx(measure_interval_width(line_phantom.pixels, "whole"), rel=0.01)
    assert (
        0.2
        < measure_interval_width(line_phantom.pixels, "whole")
        / measure_interval_width(line_phantom.pixels, "subfoveal")
        < 1.2
    )
