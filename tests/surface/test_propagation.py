"""Propagation of a grader's annotations over the surface, and the next-frame suggestion."""

import numpy as np
import pytest

import builders
from choroidkit.testing import phantom
from review_client import ReviewClient

SCALE = {"axial_um": 8, "lateral_um": 40}
FLAGS = ("--axial-um", 8, "--lateral-um", 40, "--eye", "right")
SHAPE = (170, 160)
ETDRS_PREFIXES = ("central", "inner-", "outer-")


def compute_wavy_thickness(x, y):
    return 230 + 110 * np.exp(-((x - 0.4) ** 2 + y**2) / 3) + 14 * np.sin(1.7 * y + x) + 8 * x


def build_csi_points(synthetic, frame, offset_um=0):
    return [
        (x + 0.5, row + offset_um / 8) for x, row in enumerate(synthetic.truth.csi[frame].tolist())
    ]


def hide_centre(synthetic, radius_mm):
    paths, pixels = synthetic.scan.geometry.paths, synthetic.pixels.copy()
    frame_offsets_mm = np.hypot(*paths.centres_mm.T)[:, None]
    is_hidden = (
        np.hypot((np.arange(SHAPE[1]) + 0.5 - SHAPE[1] / 2) * 0.04, frame_offsets_mm) < radius_mm
    )
    is_deep = np.arange(SHAPE[0])[:, None] > synthetic.truth.bm[:, None] + 8
    noise = np.random.default_rng(0).normal(18, 9, pixels.shape).clip(1, 255)
    return np.where(is_deep & is_hidden[:, None], noise, pixels).astype(np.uint8)


@pytest.mark.parametrize(("pattern", "frame_count"), [("raster", 33), ("radial", 12)])
def test_six_annotations_on_suggested_frames_recover_every_field(cli, pattern, frame_count):
    synthetic = phantom(
        compute_wavy_thickness,
        pattern=pattern,
        frames=frame_count,
        slice_um=200,
        shape=SHAPE,
        **SCALE,
    )
    flags = (*FLAGS, "--pattern", pattern, "--fovea-column", 80, "--fovea-frame", frame_count // 2)
    flags += ("--slice-um", 200) if pattern == "raster" else ()
    builders.write_tiff_stack("a.tif", hide_centre(synthetic, 1.9))
    np.save("mask.npy", synthetic.mask)
    expected_rows = cli.json(
        "quantify", "a.tif", *flags, "--mask", "mask.npy", "--out", "truth"
    ).rows_by_region
    assert cli.json("quantify", "a.tif", *flags).rows_by_region["central"]["thickness_um"] is None

    client, drawn_frames = ReviewClient(), []
    while len(drawn_frames) < 6 and (frame := client.scan["map"]["helpful"]) is not None:
        assert client.draw_polyline(build_csi_points(synthetic, frame), frame).status_code == 200
        drawn_frames.append(frame)
    rows = cli.json("quantify").rows_by_region
    for name in (name for name in expected_rows if name.startswith(ETDRS_PREFIXES)):
        assert rows[name]["thickness_um"] == pytest.approx(
            expected_rows[name]["thickness_um"], abs=10
        )
    undrawn_frame = next(
        index for index in range(min(drawn_frames), frame_count) if index not in drawn_frames
    )
    assert (
        client.get_frame(undrawn_frame)["kinds"][80] == "steered"
        and client.get_frame(drawn_frames[0])["kinds"][80] == "drawn"
    )
    client.post_action({"kind": "accept"})
    assert cli("quantify").exit_code == 0 and client.scan["status"] == "ok"


@pytest.fixture
def open_masked_raster(cli):
    """Return a function that measures a raster whose mask is 64 um too thin in `wrong_frames`."""

    def open_raster(wrong_frames):
        synthetic = phantom(300, pattern="raster", frames=41, slice_um=120, shape=SHAPE, **SCALE)
        mask = synthetic.mask.copy()
        mask[wrong_frames, round(synthetic.truth.csi[0, 0]) - 8 :] = False
        np.save("mask.npy", mask)
        path = builders.write_tiff_stack("a.tif", synthetic.pixels)
        cli("quantify", path, *FLAGS, "--slice-um", 120, "--mask", "mask.npy")
        return synthetic, ReviewClient()

    return open_raster


def compute_csi_errors_um(client, synthetic, frames):
    return [
        8 * (client.get_frame(frame)["csi"][80] - synthetic.truth.csi[frame, 80])
        for frame in frames
    ]


def test_correction_propagates_between_annotations_but_not_to_distant_frames(open_masked_raster):
    synthetic, client = open_masked_raster(np.s_[10:21])
    distant_frame = client.get_frame(40)
    for frame in (12, 18):
        client.draw_polyline(build_csi_points(synthetic, frame), frame)
    assert compute_csi_errors_um(client, synthetic, range(12, 19)) == pytest.approx([0] * 7, abs=6)
    assert client.get_frame(40) == distant_frame and set(client.get_frame(15)["kinds"]) == {
        "steered"
    }
    assert "grader's lines" in client.scan["reason"]
    client.draw_polyline([(x, row + 1) for x, row in build_csi_points(synthetic, 15)[10:30]], 15)
    assert compute_csi_errors_um(client, synthetic, [15]) == pytest.approx([0], abs=8)


def test_conflicting_nearby_annotations_cause_no_overshoot(open_masked_raster):
    synthetic, client = open_masked_raster([])
    client.draw_polyline(build_csi_points(synthetic, 20), 20)
    client.draw_polyline(build_csi_points(synthetic, 22, -120), 22)
    assert max(compute_csi_errors_um(client, synthetic, range(10, 20))) < 6


def test_correcting_outlier_frame_does_not_change_neighbours(open_masked_raster):
    synthetic, client = open_masked_raster([15])
    before = [client.get_frame(frame) for frame in (14, 16)]
    client.draw_polyline(build_csi_points(synthetic, 15), 15)
    assert [client.get_frame(frame) for frame in (14, 16)] == before


def test_propagation_can_be_disabled_and_skips_unmeasurable_columns(cli, open_masked_raster):
    synthetic, client = open_masked_raster(np.s_[10:21])
    before = client.get_frame(13)
    client.draw_polyline(build_csi_points(synthetic, 12), 12, steers=False)
    assert client.get_frame(13) == before
    client.post_action({"kind": "unmeasurable", "frame": 13, "start": 60, "end": 100})
    client.draw_polyline(build_csi_points(synthetic, 14), 14)
    assert (
        client.get_frame(13)["csi"][80] is None and client.get_frame(13)["kinds"][20] == "steered"
    )
    client.post_action({"kind": "unmeasurable", "frame": 20, "start": 60, "end": 100})
    rows = cli.json("quantify", "--fovea-frame", 20, "--fovea-column", 80).rows
    assert rows[0]["inferred"] > 0 and rows[1]["reason"] == "a grader marked it unmeasurable"
    assert cli.json("quantify", "--no-infer").rows[0]["inferred"] == 0


@pytest.fixture
def low_signal_client(cli):
    synthetic = phantom(300)
    pixels = synthetic.pixels[0].copy()
    pixels[200:, 380:] = np.random.default_rng(0).normal(18, 9, (200, 180)).clip(1, 255)
    builders.write_dicom("a.dcm", pixels[None])
    cli("quantify", "a.dcm")
    return ReviewClient()


def test_low_confidence_csi_is_suggested_and_fills_only_the_gap(low_signal_client):
    client = low_signal_client
    before = client.get_frame()
    assert before["csi"][500] is None and before["suggestion"][100] is None
    points = [(x + 0.5, row) for x, row in enumerate(before["suggestion"]) if row is not None]
    after = client.draw_polyline([(0, 300), *points], suggested=True).json["frame"]
    assert after["csi"][500] == pytest.approx(before["suggestion"][500], abs=0.02)
    assert after["csi"][:300] == before["csi"][:300] and after["suggestion"][500] is None


def test_short_annotation_enables_interpolation_of_adjacent_gap(cli, low_signal_client):
    frame_data = low_signal_client.draw_line("csi", 255, 520, 560)["frame"]
    assert frame_data["kinds"][450] == "steered" and frame_data["csi"][450] == pytest.approx(
        255, abs=5
    )
    assert cli.json("quantify").rows[0]["thickness_high_um"] is not None
    low_signal_client.draw_line("csi", 255, 10, 560)
    assert cli.json("quantify").rows[0]["thickness_high_um"] is None
