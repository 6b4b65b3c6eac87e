"""The `forget` command."""

import shutil
from pathlib import Path

from builders import reject_scan, write_small_line_scan
from stored_results import GRAPH_FLAGS


def test_forget_deletes_all_scan_data_and_requires_confirmation_for_edits(
    cli, quantified_scan_list, read_whole_rows, monkeypatch
):
    reject_scan("b.dcm")
    cli("quantify", "--pictures"), cli("report")
    monkeypatch.setattr("sys.stdin.readline", lambda: "\n", raising=False)
    assert cli("forget", "scans/b.dcm").exit_code == 2 and "b.dcm" in read_whole_rows()
    assert cli("forget", "scans/nobody.dcm").exit_code == 2
    scan_id = read_whole_rows()["b.dcm"]["scan"]
    assert cli("forget", "scans/b.dcm", "--yes").exit_code == 0 and Path("scans/b.dcm").exists()
    for path in Path("choroidkit-out").rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        assert (
            scan_id not in str(path) and scan_id.encode() not in content and b"b.dcm" not in content
        )
    for arguments in ((), ("list.csv", *GRAPH_FLAGS), ("scans", *GRAPH_FLAGS)):
        assert "1 forgotten" in cli("quantify", *arguments).stderr and list(read_whole_rows()) == [
            "a.dcm",
            "c.dcm",
        ]
    cli("quantify", "scans/b.dcm", *GRAPH_FLAGS)
    assert read_whole_rows()["b.dcm"]["status"] == "ok"


def test_forget_method_removes_only_its_results(cli, quantified_scan_list, read_output_table):
    assert cli("quantify", "--method", "device").exit_code == 1
    assert cli("forget", "--method", "device").exit_code == cli("quantify").exit_code == 0
    assert [row["method"] for row in read_output_table("estimates")] == ["graph"] * 3


def test_exclusion_survives_rename_and_does_not_affect_a_copy(cli, read_whole_rows):
    (
        shutil.copy(write_small_line_scan("scans/a.dcm"), "scans/copy.dcm"),
        write_small_line_scan("scans/b.dcm"),
    )
    cli("quantify", "scans", *GRAPH_FLAGS), cli("forget", "scans/b.dcm", "scans/copy.dcm")
    Path("scans/b.dcm").rename("scans/withdrawn.dcm")
    cli("quantify")
    assert list(read_whole_rows()) == ["a.dcm"]


def test_forget_removes_scan_after_study_directory_is_moved(cli, monkeypatch, tmp_path):
    write_small_line_scan("first/scans/a.dcm"), write_small_line_scan("first/scans/b.dcm")
    monkeypatch.chdir("first")
    cli("quantify", "scans", *GRAPH_FLAGS), reject_scan("b.dcm")
    monkeypatch.chdir(shutil.move(tmp_path / "first", tmp_path / "second"))
    assert "Forgot 1" in cli("forget", "scans/b.dcm", "--yes").stderr
    assert not list(Path("choroidkit-out/scans").glob("b-*"))
