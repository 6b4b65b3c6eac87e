"""Commands overwrite and delete only files that they generated."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import choroidkit
from builders import write_small_line_scan
from choroidkit.io.messages import route_messages
from choroidkit.io.output_directory import lock_output_directory
from stored_results import GRAPH_FLAGS


def test_command_does_not_overwrite_or_delete_untracked_files(cli, quantified_scan_list):
    tables = ["choroidkit-out/measurements.csv"] * 2
    compare_arguments = ("compare", *tables, "--column", "coverage", "--out", "paper")
    user_paths = [Path(name) for name in ("paper/methods.md", "paper/plots/figure-1.png")]
    for path in user_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user content")
    write_small_line_scan("paper/scans/a.dcm")
    assert cli(*compare_arguments).exit_code == cli(*compare_arguments).exit_code == 0
    assert cli("estimate", "scans", *GRAPH_FLAGS, "--out", "paper").exit_code == 2
    assert [path.read_text() for path in user_paths] == ["user content"] * 2
    outcome = cli.json("info", "paper")
    assert [Path(row["source"]).name for row in outcome.rows] == ["figure-1.png", "a.dcm"]
    assert "written by choroidkit" in outcome.stderr


def test_modified_table_and_mask_are_backed_up(cli, quantified_scan_list):
    cli("quantify", "--export-masks")
    mask = sorted(Path("choroidkit-out").glob("scans/*/*.tif"))[0]
    user_mask = mask.with_name("graph.corrected.tif")
    for path in (mask, user_mask, Path("choroidkit-out/measurements.csv")):
        path.write_text("user content")
    assert cli("quantify", "list.csv", "--no-export-masks").stderr.count("your changes") == 2
    retained_paths = [user_mask, *Path("choroidkit-out").rglob("*(your changes 1)*")]
    assert [path.read_text() for path in retained_paths] == [
        "user content"
    ] * 3 and not mask.exists()


def test_export_retains_files_of_unreachable_sources(cli, quantified_scan_list):
    cli("export", "--to", "masks")
    Path("scans").rename("unplugged")
    assert cli("export", "--to", "masks").exit_code == 1
    assert len(list(Path("choroidkit-export").glob("*.tif"))) == 3


def test_claim_waits_for_lock_and_rejects_name_written_meanwhile(tmp_path):
    is_waiting = threading.Event()

    def claim_table():
        with route_messages(lambda _: is_waiting.set()):
            choroidkit.claim_folder(tmp_path, ["table.csv"])

    with ThreadPoolExecutor(1) as pool, lock_output_directory(tmp_path, "compare") as directory:
        claim = pool.submit(claim_table)
        assert is_waiting.wait(timeout=30)
        directory.write("table.csv", "content")
    with pytest.raises(choroidkit.UsageError, match=r"table\.csv"):
        claim.result()
