"""Stored results after interruption, file corruption, renames and concurrent access."""

import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import builders
import choroidkit
from builders import accept_scan, reject_scan, write_small_line_scan
from choroidkit.store.arrays import load_estimate
from choroidkit.testing import phantom
from choroidkit_estimators import GraphEstimator
from stored_results import GRAPH_FLAGS, SMALL_SCALE_FLAGS, read_measurements_bytes


def interrupt_estimator_after(monkeypatch, count):
    estimate, remaining = GraphEstimator.estimate, iter(range(count))

    def estimate_or_interrupt(*arguments):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        return estimate(*arguments)

    monkeypatch.setattr(GraphEstimator, "estimate", estimate_or_interrupt)


def test_interrupted_run_or_rerun_resumes(cli, monkeypatch, read_whole_rows):
    for index in range(4):
        builders.write_image(f"scans/{index}.png", phantom(shape=(180, 140), axial_um=8).pixels[0])
    for arguments, expected_um in (
        (("scans", *GRAPH_FLAGS, *SMALL_SCALE_FLAGS), "8.0"),
        (("--axial-um", 7), "7.0"),
    ):
        with monkeypatch.context() as patch:
            interrupt_estimator_after(patch, 2)
            assert cli("quantify", *arguments).exit_code != 0
        assert cli("report").exit_code == 1
        assert Path("choroidkit-out/pipeline.toml").read_text().count(".png") == 4
        assert "2 of 4 already" in cli("quantify").stderr
        assert [row["axial_um"] for row in read_whole_rows().values()] == [expected_um] * 4


@pytest.mark.parametrize("pattern", ["*.record.json", "*.npz", "source.json"])
@pytest.mark.parametrize("corruption", ["truncated", "empty", "bit flip"])
def test_corrupt_file_is_reported_and_regenerated(cli, quantified_scan_list, pattern, corruption):
    accept_scan("a.dcm")
    cli("quantify")
    before = read_measurements_bytes()
    path = sorted(Path("choroidkit-out/scans").glob(f"*/{pattern}"))[0]
    content = path.read_bytes()
    offset = 300 if pattern == "*.npz" else 0
    flipped = content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]
    path.write_bytes({"truncated": content[:100], "empty": b"", "bit flip": flipped}[corruption])
    report, rerun = cli("report"), cli("quantify")
    if pattern != "source.json":  # that file only caches hashes
        assert report.exit_code == 1 and path.name in report.stderr and path.name in rerun.stderr
    assert rerun.exit_code == 0 and read_measurements_bytes() == before


def test_unknown_files_and_keys_are_ignored(cli, quantified_scan_list):
    reject_scan("a.dcm")
    cli("quantify")
    before, scans = read_measurements_bytes(), Path("choroidkit-out/scans")
    for path in scans.glob("*/*.record.json"):
        path.write_text(json.dumps({"later": 1} | json.loads(path.read_text())))
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
    [edits_path] = scans.glob("*/edits/*.json")
    edits_path.with_name(f"._{edits_path.name}").write_bytes(b"\0\5")
    (scans / ".DS_Store").touch()
    assert "3 of 3 already" in cli("quantify").stderr and read_measurements_bytes() == before


def test_corrupt_edits_fail_only_their_scan_and_are_retained(
    cli, quantified_scan_list, read_whole_rows
):
    accept_scan("a.dcm")
    [edits_path] = Path("choroidkit-out/scans").glob("*/edits/*.json")
    valid_content = edits_path.read_bytes()
    edits_path.write_bytes(valid_content[:20])
    assert edits_path.name in cli("quantify").stderr
    assert [row["status"] for row in read_whole_rows().values()] == ["failed", "ok", "ok"]
    edits_path.write_bytes(valid_content)
    assert cli("quantify").exit_code == 0 and read_whole_rows()["a.dcm"]["verdict"] == "accepted"


def test_edits_are_relocated_when_two_files_swap_names(cli, quantified_scan_list, read_whole_rows):
    reject_scan("a.dcm"), accept_scan("b.dcm")
    for old, new in (("a", "x"), ("b", "a"), ("x", "b")):
        Path(f"scans/{old}.dcm").rename(f"scans/{new}.dcm")
    cli("quantify")
    assert [(row["verdict"], row["notes"]) for row in read_whole_rows().values()] == [
        ("accepted", ""),
        ("rejected", ""),
        ("", ""),
    ]


def test_copies_of_a_file_have_independent_edits(cli, read_whole_rows):
    shutil.copy(write_small_line_scan("scans/a.dcm"), "scans/b.dcm")
    cli("quantify", "scans", *GRAPH_FLAGS)
    reject_scan("a.dcm")
    cli("quantify")
    assert [row["verdict"] for row in read_whole_rows().values()] == ["rejected", ""]


def test_accepted_result_survives_new_version_rename_and_invalid_crop(
    cli, monkeypatch, read_whole_rows
):
    write_small_line_scan("scans/a.dcm"), write_small_line_scan("scans/b.dcm")
    cli("quantify", "scans", *GRAPH_FLAGS)
    accept_scan("a.dcm")
    before = float(read_whole_rows()["a.dcm"]["thickness_um"])
    estimate = GraphEstimator.estimate

    def estimate_deeper_csi(*arguments):
        original = estimate(*arguments)
        return choroidkit.Estimate(original.thickness + 1, bm=original.bm, csi=original.csi + 1)

    monkeypatch.setattr(GraphEstimator, "estimate", estimate_deeper_csi)
    monkeypatch.setattr(GraphEstimator, "version", "next")
    Path("scans/a.dcm").rename("scans/0.dcm")
    cli("quantify", "scans", *GRAPH_FLAGS, "--crop", "0,0,999,999")
    cli("quantify", "scans", *GRAPH_FLAGS, "--axial-um", 5, "--unset", "crop")

    def read_differences():
        return [
            (float(row["thickness_um"]) - before, row["verdict"])
            for row in read_whole_rows().values()
        ]

    assert read_differences() == [(0, "accepted"), (pytest.approx(8, abs=0.01), "")]
    cli("quantify", "--remeasure")
    assert read_differences()[0] == (pytest.approx(8, abs=0.01), "accepted earlier")


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
def test_sigint_with_workers_prints_no_traceback():
    for index in range(60):
        shutil.copy(write_small_line_scan("a.dcm") if index == 0 else "a.dcm", f"{index}.dcm")
    command = [sys.executable, "-m", "choroidkit", "estimate", ".", *GRAPH_FLAGS, "--jobs", "2"]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        builders.wait_until(lambda: any(Path("choroidkit-out").glob("scans/*/*.record.json")))
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.stderr.read() and process.wait() == 130


def test_study_with_nested_results_directory_can_move(cli, monkeypatch, tmp_path):
    write_small_line_scan("first/scans/a.dcm")
    for directory_name in ("first", "second"):
        monkeypatch.chdir((tmp_path / "first").rename(tmp_path / directory_name))
        cli("quantify", "scans", *GRAPH_FLAGS, "--out", "analysis/results")
    assert cli("quantify", "--out", "analysis/results").exit_code == 0


def test_estimates_load_concurrently(cli):
    builders.write_small_line_scan("a.dcm")
    cli("estimate", "a.dcm", "--method", "graph")
    [path] = Path("choroidkit-out").rglob("*.npz")

    def load_at_depth(depth):
        return load_at_depth(depth - 1) if depth else load_estimate(path).measured.all()

    def release_gil(*_):
        time.sleep(0)

    # Garbage collection while a header is parsed lets another thread run.
    threshold = gc.get_threshold()
    gc.set_threshold(5, 10**6, 10**6)
    gc.callbacks.append(release_gil)
    try:
        assert all(choroidkit.Runtime(threads=4).map(load_at_depth, range(40)))
    finally:
        gc.callbacks.remove(release_gil)
        gc.set_threshold(*threshold)
