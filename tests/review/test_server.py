"""The review server and the report, without a browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import builders
import choroidkit
from choroidkit.testing import phantom
from review_client import ReviewClient

GRAPH_CVI_FLAGS = ("--method", "graph", "--cvi")


@pytest.fixture
def unedited_row(cli, line_phantom):
    builders.write_dicom("scans/secret-name.dcm", line_phantom.pixels)
    return cli.json("quantify", "scans", *GRAPH_CVI_FLAGS).rows[0]


def test_edit_updates_measurements_blends_smoothly_and_is_undoable(cli, unedited_row):
    client = ReviewClient()
    csi_before = np.array(client.get("scans/0/0").json["csi"])
    response = client.draw_line("csi", 280, 200, 300)
    csi_after = np.array(response["frame"]["csi"])
    assert (csi_after[200:300] == 280).all() and (csi_after[:175] == csi_before[:175]).all()
    assert np.abs(np.diff(csi_after)).max() < 5

    whole_row = cli.json("quantify").rows[0]
    assert (whole_row["edited"], whole_row["grader"]) == ("yes", "default")
    assert whole_row["thickness_um"] == pytest.approx(
        unedited_row["thickness_um"] + 4 * (csi_after - csi_before).mean(), abs=0.02
    )
    assert response["scan"]["regions"][0]["values"] == [
        f"{whole_row['thickness_um']:.1f}",
        f"{whole_row['cvi']:.3f}",
    ]
    assert cli.json("quantify", "--no-edits").rows[0] == unedited_row | {"table_of": "no grader"}

    assert (
        client.post_action("undo").json["kind"] == "draw"
        and client.get_frame()["csi"] == csi_before.tolist()
    )
    assert cli.json("quantify").rows[0] == unedited_row
    client.post_action("redo")
    assert client.get_frame()["csi"] == csi_after.tolist()
    client.post_action({"kind": "reset"})
    assert cli.json("quantify").rows[0] == unedited_row


def test_fovea_unmeasurable_and_reject_actions_update_rows(cli, unedited_row):
    client = ReviewClient()
    client.post_action({"kind": "fovea", "frame": 0, "column": 250})
    client.post_action({"kind": "unmeasurable", "frame": 0, "start": 56, "end": 0})
    whole_row = cli.json("quantify").rows[0]
    assert (whole_row["fovea_column"], whole_row["fovea_source"], whole_row["coverage"]) == (
        250,
        "grader",
        0.9,
    )
    client.post_action({"kind": "reject", "reason": "blink"})
    for row in cli.json("quantify").rows:
        assert (
            row["thickness_um"] is row["cvi"] is None
            and row["reason"] == "rejected in review: blink"
        )


def test_declined_scan_is_queued_first_and_can_be_drawn_manually(cli, line_phantom):
    builders.write_dicom("scans/a-clear.dcm", line_phantom.pixels)
    builders.write_dicom(
        "scans/noise.dcm", np.random.default_rng(0).integers(1, 200, (1, 400, 560), np.uint8)
    )
    cli("quantify", "scans", *GRAPH_CVI_FLAGS)
    client = ReviewClient()
    assert [scan["status"] for scan in client.get("queue").json["scans"]] == ["failed", "ok"]
    client.draw_line("bm", 100)
    client.draw_line("csi", 150)
    result = cli.json("quantify")
    assert (
        result.exit_code == 0
        and next(row["thickness_um"] for row in result.rows if row["edited"]) == 200
    )


def test_edits_persist_across_methods_replays_and_moves_but_not_content_changes(
    cli, unedited_row, read_output_table
):
    client = ReviewClient()
    client.draw_line("bm", 180)
    client.draw_line("csi", 270)
    client.post_action({"kind": "accept"})
    assert cli.json("quantify").rows[0]["verdict"] == "accepted"
    remeasured_row = cli.json("quantify", "--method", "resunet").rows[0]
    assert (remeasured_row["thickness_um"], remeasured_row["verdict"]) == (360, "accepted earlier")
    cli("run", "choroidkit-out/pipeline.toml", "--out", "replay")
    assert read_output_table(directory="replay") == read_output_table()

    shutil.move("scans", "moved")
    assert cli.json("quantify", "moved", *GRAPH_CVI_FLAGS).rows[0]["thickness_um"] == 360
    assert [
        (Path(row["source"]).parent.name, row["method"]) for row in read_output_table("estimates")
    ] == [
        ("moved", "graph"),
        ("moved", "resunet"),
    ]
    original_bytes = Path("moved/secret-name.dcm").read_bytes()
    builders.write_dicom("moved/secret-name.dcm", phantom(200).pixels)
    changed_row = cli.json("quantify").rows[0]
    assert changed_row["edited"] is None and "kept, not applied" in changed_row["notes"]
    ReviewClient().draw_line("csi", 222)
    Path("moved/secret-name.dcm").write_bytes(original_bytes)
    assert cli.json("quantify").rows[0]["thickness_um"] == 360


def test_edits_are_stored_per_grader_and_hidden_in_blind_mode(cli, unedited_row):
    for grader, row in (("Ann", 260), ("Bo", 265)):
        ReviewClient(grader).draw_line("csi", row)
    assert [other["grader"] for other in ReviewClient("Ann").get("scans/0/0").json["others"]] == [
        "Bo"
    ]
    blind_client = ReviewClient("Ann", blind=True)
    response_text = "".join(
        blind_client.get(path).text for path in ("queue", "scans/0", "scans/0/0")
    )
    assert "secret" not in response_text and '"Bo"' not in response_text
    for grader in ("ann", "Bo"):
        Path(f"{grader}.csv").write_text(
            cli("quantify", "--grader", grader, "--format", "csv").stdout, encoding="utf-8"
        )
    rows = choroidkit.compare("ann.csv", "Bo.csv", columns=["thickness_um"])
    assert next(row["value"] for row in rows if row["statistic"] == "mean_error") == pytest.approx(
        20, abs=0.001
    )
    assert cli("review", "--grader", "../up").exit_code == 2


def test_outdated_revision_from_second_tab_is_rejected(unedited_row):
    first_client, second_client = ReviewClient(), ReviewClient()
    displayed_scan = second_client.scan
    first_client.draw_line("csi", 260)
    assert (
        second_client.post_action({"kind": "reject", "reason": "late"}, displayed_scan).status_code
        == 409
    )
    assert (
        second_client.get("scans/0/0").json["csi"][9] == 260
        and second_client.get("scans/0").json["verdict"] is None
    )


def test_server_requires_token_and_host_and_rejects_invalid_requests(unedited_row):
    client = ReviewClient()

    def get_status_code(path, host="127.0.0.1:8000"):
        with client.client.get(path, base_url=f"http://{host}") as response:
            return response.status_code

    assert get_status_code("/token/") == get_status_code("/token/main.js", "localhost:8000") == 200
    assert (
        get_status_code("/")
        == get_status_code("/wrong/api/queue")
        == get_status_code("/token/", "other.example:8000")
        == 403
    )
    assert (
        get_status_code("/token/..%2Fserver.py")
        == get_status_code("/token/api/scans/1")
        == get_status_code("/token/api/scans/0/1/image")
        == 404
    )
    assert (
        client.post_action(
            {"kind": "draw", "frame": 0, "boundary": "csi", "points": [(0, "NaN")]}
        ).status_code
        == 400
    )


def test_export_labels_writes_corrections_as_manifest(cli, unedited_row):
    assert cli("export-labels").exit_code == 2
    client = ReviewClient()
    client.draw_line("bm", 180)
    client.draw_line("csi", 270)
    assert cli("export-labels").exit_code == 0
    rows = choroidkit.evaluate("choroidkit-labels/manifest.csv", method="graph")
    error = next(
        row["value"]
        for row in rows
        if (row["measure"], row["statistic"]) == ("thickness_um", "mean_error")
    )
    assert error == pytest.approx(unedited_row["thickness_um"] - 360, abs=0.01)


def test_report_shows_edits_and_failures_and_escapes_html(cli, unedited_row):
    Path("scans/cut&.dcm").write_bytes(b"")
    cli("quantify", "scans", *GRAPH_CVI_FLAGS)
    assert cli("report").exit_code == 0
    index_path = Path("choroidkit-out/report/index.html")
    assert f"{unedited_row['thickness_um']:.1f}" in index_path.read_text(encoding="utf-8")
    [image_path] = index_path.parent.glob("scans/*.jpg")
    modified_ns = image_path.stat().st_mtime_ns
    cli("report")
    assert image_path.stat().st_mtime_ns == modified_ns
    ReviewClient().post_action({"kind": "reject", "reason": "<b>blink</b>"})
    cli("report")
    text = index_path.read_text(encoding="utf-8")
    assert (
        "&lt;b&gt;blink" in text
        and "cut&amp;.dcm" in text
        and "the file is empty" in text
        and "Niblack" in text
    )
    assert f"{unedited_row['thickness_um']:.1f}" not in text and "http" not in text


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
@pytest.mark.parametrize("arguments", [("quantify",), ("run", "choroidkit-out/pipeline.toml")])
def test_moved_or_copied_project_retains_edits(
    cli, line_phantom, read_output_table, monkeypatch, tmp_path, transfer, arguments
):
    builders.write_dicom("first/a.dcm", line_phantom.pixels)
    monkeypatch.chdir("first")
    cli("quantify", "a.dcm", *GRAPH_CVI_FLAGS)
    ReviewClient().post_action({"kind": "reject", "reason": "blink"})
    monkeypatch.chdir(tmp_path)
    monkeypatch.chdir(transfer("first", "second"))
    cli(*arguments)
    assert [
        (Path(row["source"]).parent.name, row["verdict"]) for row in read_output_table("estimates")
    ] == [("second", "rejected")]


def test_rejection_persists_when_file_is_removed_and_restored(cli, unedited_row, line_phantom):
    ReviewClient().post_action({"kind": "reject", "reason": "blink"})
    builders.write_dicom("scans/other.dcm", line_phantom.pixels)
    shutil.move("scans/secret-name.dcm", "aside.dcm")
    cli("quantify", "scans", *GRAPH_CVI_FLAGS)
    shutil.move("aside.dcm", "scans/z.dcm")
    rows = cli.json("estimate", "scans", "--method", "graph").rows
    assert [row["verdict"] for row in rows] == [None, "rejected"]


def test_drawn_boundaries_do_not_apply_to_mask_or_direct_methods(cli, unedited_row, line_phantom):
    ReviewClient().draw_line("csi", 300)
    masked_row = cli.json(
        "quantify", "scans", "--mask", builders.write_image("mask.png", line_phantom.mask[0])
    ).rows[0]
    assert (masked_row["thickness_um"], masked_row["edited"]) == (280, None)
    assert cli.json("estimate", "scans", "--method", "direct").rows[0]["edited"] is None
