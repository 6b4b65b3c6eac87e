"""Invalid or accidental review input causes no lost edit, unintended verdict or stale table."""

from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit.io.messages import route_messages
from choroidkit.review.table_writer import BackgroundTableWriter
from choroidkit.testing import phantom
from review_client import ReviewClient

ACCEPT = {"kind": "accept"}
TABLE_NAMES = ("measurements", "measurements-wide", "estimates", "frames")


@pytest.fixture
def client(cli, line_phantom):
    for name in "ab":
        builders.write_dicom(f"scans/{name}.dcm", line_phantom.pixels)
    builders.write_dicom(
        "scans/noise.dcm", np.random.default_rng(0).integers(1, 200, (1, 400, 560), "u1")
    )
    cli("quantify", "scans", "--method", "graph", "--per-frame")
    return ReviewClient().select_scan("a.dcm")


def test_undo_and_redo_span_scans_and_server_restart(client):
    client.select_scan("b.dcm").draw_line("csi", 260)
    client.select_scan("a.dcm").post_action(ACCEPT)
    client = ReviewClient().select_scan("b.dcm")
    responses = [
        client.post_action(step).json for step in ("undo", "undo", "undo", "redo", "redo", "redo")
    ]
    history = [
        (client.queue[response["index"]]["name"], response["kind"])
        for response in responses
        if "index" in response
    ]
    assert history == [
        ("a.dcm", "accept"),
        ("b.dcm", "draw"),
        ("b.dcm", "draw"),
        ("a.dcm", "accept"),
    ]
    assert (
        responses[2]["error"] == "There is nothing to undo." and client.get_frame()["csi"][9] == 260
    )
    client.post_action("undo")
    client.draw_line("csi", 270)
    assert client.post_action("redo").status_code == 422
    client.post_action("undo")
    client.select_scan("a.dcm").post_action(ACCEPT)
    assert [client.post_action(step).json.get("kind") for step in ("undo", "redo", "redo")] == [
        "accept",
        "accept",
        None,
    ]


@pytest.mark.parametrize(
    ("scan", "boundary", "points", "reason"),
    [
        ("a.dcm", "csi", [(280, 100), (281, 101)], "too short"),
        ("a.dcm", "csi", [(100, 250), (300, 120)], "must lie below BM"),
        ("a.dcm", "bm", [(100, 180), (300, 320)], "Move the CSI first"),
        ("a.dcm", "csi", [(100, 250), (300, 440)], "picture's edge"),
        ("noise.dcm", "csi", [(100, 250), (300, 250)], "Draw BM first"),
    ],
)
def test_impossible_annotation_is_rejected_with_reason(client, scan, boundary, points, reason):
    response = client.select_scan(scan).draw_polyline(points, boundary=boundary)
    assert response.status_code == 422 and reason in response.json["error"]
    assert not client.scan["can_undo"]


def test_accepting_failed_scan_and_rejecting_without_reason_are_invalid(client):
    assert "nothing to accept" in client.select_scan("noise.dcm").post_action(ACCEPT).json["error"]
    assert "needs a reason" in client.post_action({"kind": "reject", "reason": " "}).json["error"]


def test_verdict_on_outdated_result_is_rejected(cli, client):
    displayed_scan = client.scan
    builders.write_dicom("scans/a.dcm", phantom(200).pixels)
    assert "has changed" in client.post_action(ACCEPT, displayed_scan).json["error"]
    cli("quantify")
    assert client.post_action(ACCEPT, displayed_scan).status_code == 409
    assert not any(row["verdict"] for row in cli.json("quantify").rows)
    assert client.post_action(ACCEPT).json["scan"]["verdict"] == "accepted"


def test_rejected_scan_does_not_affect_exit_code(cli, client):
    client.select_scan("noise.dcm").post_action({"kind": "reject", "reason": "blink"})
    result = cli("quantify")
    assert result.exit_code == 0 and "1 failed (1 rejected in review)" in result.stderr


def test_scan_with_only_unmeasurable_edit_is_exported(cli, client):
    client.post_action({"kind": "unmeasurable", "frame": 0, "start": 0, "end": 100})
    assert cli("export-labels").exit_code == 0
    [curves] = Path("choroidkit-labels").rglob("*.npz")
    assert np.isnan(np.load(curves)["csi"]).sum() == 100


def test_incremental_table_update_matches_full_run(
    cli, line_phantom, read_output_table, monkeypatch
):
    for name in "abc":
        builders.write_dicom(f"{name}.dcm", line_phantom.pixels)
    Path("list.csv").write_text('path,remark\na.dcm,"x\ny"\nb.dcm,"=é,\n""z"""\nc.dcm,\n', "utf-8")
    cli("quantify", "list.csv", "--method", "graph", "--per-frame")
    cli("quantify", "list.csv", "--method", "direct")
    client, full_rewrites = ReviewClient(), []

    def read_table_bytes():
        return [Path(f"choroidkit-out/{name}.csv").read_bytes() for name in TABLE_NAMES]

    with (
        BackgroundTableWriter(client.session.results) as table_writer,
        monkeypatch.context() as patch,
    ):
        patch.setattr(
            "choroidkit.pipeline.refresh.write_tables", lambda *_: full_rewrites.append(1)
        )
        client.session.on_edit = table_writer.schedule_update
        client.select_scan("b.dcm").draw_line("csi", 260)
        client.select_scan("c.dcm").post_action({"kind": "reject", "reason": 'a "blink", +1'})
        builders.wait_until(
            lambda: any(row["verdict"] for row in read_output_table("frames")) or full_rewrites
        )
        patched_tables = read_table_bytes()
    assert not full_rewrites and "rejected by a grader" in Path(
        "choroidkit-out/methods.md"
    ).read_text("utf-8")
    assert "already up to date" in cli("quantify").stderr and read_table_bytes() == patched_tables


def test_locked_table_is_updated_after_unlock(client, read_output_table, monkeypatch):
    original_replace, locked_names = Path.replace, ["measurements.csv"]

    def replace_unless_locked(path, target):
        if Path(target).name in locked_names:
            raise PermissionError(13, "Permission denied")
        return original_replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_unless_locked)
    messages = []
    with (
        route_messages(messages.append),
        BackgroundTableWriter(client.session.results) as table_writer,
    ):
        client.session.on_edit = table_writer.schedule_update
        client.draw_line("csi", 260)
        builders.wait_until(lambda: table_writer.error_message)
    assert "close it in Excel" in messages[0]
    assert read_output_table("estimates")[0]["edited"] and not read_output_table()[0]["edited"]
    locked_names.clear()
    choroidkit.open_results()
    assert read_output_table()[0]["edited"]
