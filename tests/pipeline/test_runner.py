"""Replay, resumption and parallel execution of runs."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import builders
import choroidkit
from builders import wait_until
from choroidkit.testing import phantom
from choroidkit_estimators.networks.weight_file import get_shipped_weights_path
from cohorts import write_cohort
from stored_results import read_measurements_bytes

COMMAND = [sys.executable, "-m", "choroidkit"]
GRAPH_CVI_FLAGS = ("--method", "graph", "--cvi")


def count_records(directory="choroidkit-out"):
    return len(list(Path(directory).glob("scans/*/*.record.json")))


def test_replay_is_identical_regardless_of_worker_count_and_other_inputs(cli, read_output_table):
    write_cohort(3)
    builders.write_tiff_stack(
        "scans/volume.tif", phantom(pattern="raster", frames=10, shape=(300, 200)).pixels
    )
    cli("estimate", "scans/eye0.dcm", "--method", "direct")
    cli("quantify", "scans", "--cvi", "--cvi-radius", 9)
    cli("quantify", "scans/eye1.dcm", "--eye", "left", "--override")
    # The added file is not in the replay. The other files get new headers.
    write_cohort(4)
    replay = cli("run", "choroidkit-out/pipeline.toml", "--out", "again", "--jobs", 2)
    assert read_measurements_bytes("again") == read_measurements_bytes()
    assert [row | {"result": ""} for row in read_output_table("estimates", "again")] == [
        row | {"result": ""} for row in read_output_table("estimates")
    ]
    assert (
        "Differs from the record: the input eye0.dcm has changed" in replay.stderr
        and "figures" not in replay.stderr
    )
    assert (
        "matches the record"
        in cli("run", "again/pipeline.toml", "--out", "again").stderr
        + cli("run", "again/pipeline.toml", "--out", "third").stderr
    )
    single_scan_outcome = cli(
        "quantify", "scans/eye2.dcm", "--cvi", "--cvi-radius", 9, "--out", "alone"
    )
    assert single_scan_outcome.exit_code == 0 and read_output_table(directory="alone")[0][
        "cvi"
    ] == next(row["cvi"] for row in read_output_table() if "eye2" in row["scan"])
    methods = Path("again/methods.md").read_text(encoding="utf-8")
    assert (
        "radius 9 pixels" in methods
        and "doi:10.3390/jcm11113203" in methods
        and choroidkit.__version__ in methods
    )


def test_rerun_measures_only_changed_scans_and_drops_orphaned_rows(
    cli, read_output_table, monkeypatch
):
    write_cohort(3)
    cli("estimate", "scans", "--method", "direct")
    cli("quantify", "scans", *GRAPH_CVI_FLAGS)
    expected_bytes = read_measurements_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("hashlib.file_digest", None)
        assert "3 of 3 already up to date" in cli("quantify", "scans", *GRAPH_CVI_FLAGS).stderr
        cli("estimate", "scans", "--method", "graph")
    assert read_measurements_bytes() == expected_bytes

    original_stat = os.stat("scans/eye0.dcm")
    builders.write_dicom("scans/eye0.dcm", phantom(330, shape=(300, 300)).pixels)
    os.utime("scans/eye0.dcm", ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    Path("scans/eye2.dcm").unlink()
    outcome = cli.json("quantify", "scans", *GRAPH_CVI_FLAGS)
    assert "1 of 2 already" in outcome.stderr and outcome.rows[0]["thickness_um"] == pytest.approx(
        330, abs=20
    )
    assert [(row["scan"][:4], row["method"]) for row in read_output_table("estimates")] == [
        ("eye0", "direct"),
        ("eye0", "graph"),
        ("eye1", "direct"),
        ("eye1", "graph"),
    ]
    cli("quantify", "--cvi-k", 0.1)
    assert {row["cvi_protocol"] for row in read_output_table()} - {""} == {
        "imagej (radius 15, k 0.1, c 0)"
    }


def test_changed_weights_invalidate_results(cli):
    import safetensors.numpy

    shutil.copy(get_shipped_weights_path("direct"), "w.safetensors")
    command = ("estimate", write_cohort(1), "--method", "direct", "--weights", "w.safetensors")
    [original_row] = cli.json(*command).rows
    with safetensors.safe_open(get_shipped_weights_path("direct"), "numpy") as file:
        tensors, metadata = (
            safetensors.numpy.load_file(get_shipped_weights_path("direct")),
            file.metadata(),
        )
    tensors["output.bias"][0] += 0.1
    safetensors.numpy.save_file(tensors, "w.safetensors", metadata)
    [updated_row] = cli.json(*command).rows
    assert updated_row["thickness_um"] == pytest.approx(original_row["thickness_um"] + 20, abs=0.01)
    assert not Path(original_row["result"]).exists()


def test_same_named_files_get_distinct_ids_and_outputs_are_not_discovered(cli, read_output_table):
    write_cohort(1, "a"), write_cohort(1, "b")
    for _ in range(2):
        assert cli("quantify", ".", *GRAPH_CVI_FLAGS, "--pictures").exit_code == 0
        assert len({row["scan"] for row in read_output_table("estimates")}) == 2


def test_missing_input_retains_results_and_user_files_are_not_overwritten(cli):
    cli("quantify", write_cohort(1), *GRAPH_CVI_FLAGS)
    expected_bytes = read_measurements_bytes()
    Path("scans").rename("elsewhere")
    outcome = cli("quantify")
    assert (
        outcome.exit_code == 1
        and "earlier results are kept" in outcome.stderr
        and read_measurements_bytes() == expected_bytes
    )
    Path("estimates.csv").write_text("mine")
    assert cli("quantify", "elsewhere", *GRAPH_CVI_FLAGS, "--out", ".").exit_code == 2
    assert Path("estimates.csv").read_text() == "mine"


def test_concurrent_runs_resume_a_killed_run_with_identical_tables(cli):
    command = [*COMMAND, "quantify", write_cohort(24), *GRAPH_CVI_FLAGS]
    cli(*command[3:], "--out", "expected")
    with subprocess.Popen([*command, "--jobs", "2"], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: count_records() >= 2)
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_until(
        lambda: all(
            not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE for worker in workers
        )
    )
    assert count_records() < 24
    concurrent_runs = [
        subprocess.Popen(arguments, stdout=subprocess.DEVNULL)
        for arguments in (command, [*COMMAND, "run", "choroidkit-out/pipeline.toml"])
    ]
    assert [process.wait() for process in concurrent_runs] == [0, 0]
    assert read_measurements_bytes() == read_measurements_bytes("expected")
    assert not list(Path("choroidkit-out").rglob("*.partial"))


@pytest.mark.parametrize("allowed_write_count", [3, 6, 7, 12])
def test_full_disk_leaves_no_partial_files(cli, monkeypatch, allowed_write_count):
    cli("quantify", write_cohort(3), *GRAPH_CVI_FLAGS, "--out", "expected")
    writes = iter(range(allowed_write_count))

    def mock_fsync(_):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", mock_fsync)
        outcome = cli("quantify", "scans", *GRAPH_CVI_FLAGS)
    assert outcome.exit_code == 1 and "No space left" in outcome.stderr
    assert not list(Path("choroidkit-out").rglob("*.partial"))
    assert cli(
        "quantify", "scans", *GRAPH_CVI_FLAGS
    ).exit_code == 0 and read_measurements_bytes() == read_measurements_bytes("expected")


def test_locked_table_gives_error_and_is_written_by_next_run(cli, read_output_table, monkeypatch):
    cli("quantify", write_cohort(1), *GRAPH_CVI_FLAGS)
    expected_bytes, replace = read_measurements_bytes(), Path.replace

    def mock_replace(self, target):
        if target.name == "measurements.csv":
            raise PermissionError(errno.EACCES, "Permission denied")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", mock_replace)
        outcome = cli("quantify", "--eye", "left", "--override")
    assert (
        outcome.exit_code == 1
        and "measurements.csv" in outcome.stderr
        and "close it in Excel" in outcome.stderr
    )
    assert read_measurements_bytes() == expected_bytes
    assert "1 of 1 already" in cli("quantify").stderr and read_output_table()[0]["eye"] == "left"


def test_sample_is_deterministic(cli):
    write_cohort(6)
    first, second = (
        cli.json(
            "estimate", "scans", "--method", "graph", "--sample", 2, "--out", output_directory
        ).rows
        for output_directory in "ab"
    )
    assert [row["scan"] for row in first] == [row["scan"] for row in second] and len(first) == 2


def test_seed_without_sample_is_reported_as_unused(cli):
    Path("plan.toml").write_text(
        f'seed = 7\n[[job]]\ninputs = "{write_cohort(1)}"\nmethod = "graph"\n'
    )
    expected = "The seed 7 was not used, since no sample is drawn."
    assert expected in cli("run", "plan.toml").stderr
    assert expected in choroidkit.estimate("scans", seed=7).notes
    assert expected not in choroidkit.estimate("scans", sample=1, seed=7).notes


def test_cluster_run_completes_after_a_worker_is_killed(cli):
    cli("quantify", write_cohort(24), *GRAPH_CVI_FLAGS, "--out", "expected")
    dask, devnull_streams = (
        [sys.executable, "-m", "dask"],
        {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL},
    )
    loopback_flags = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "cluster.json",
    ]
    processes = [
        subprocess.Popen([*dask, "scheduler", "--port", "0", *loopback_flags], **devnull_streams)
    ]
    processes += [
        subprocess.Popen(
            [*dask, "worker", "--no-nanny", "--nthreads", "1", *loopback_flags], **devnull_streams
        )
        for _ in range(2)
    ]
    try:
        from distributed import Client

        with Client(scheduler_file="cluster.json", timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
            address = client.scheduler.address
        processes.append(
            subprocess.Popen(
                [*COMMAND, "quantify", "scans", *GRAPH_CVI_FLAGS, "--scheduler", address],
                **devnull_streams,
            )
        )
        wait_until(lambda: count_records() >= 2)
        processes[1].kill()
        assert count_records() < 24
        assert processes[-1].wait(90) == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert read_measurements_bytes() == read_measurements_bytes("expected")


def test_two_methods_run_in_worker_processes(cli, read_output_table):
    Path("plan.toml").write_text(
        f'[[job]]\ninputs = "{write_cohort(6)}"\nmethod = ["graph", "device"]\n'
    )
    cli("run", "plan.toml", "--jobs", 2)
    assert [row["status"] for row in read_output_table("estimates")] == ["failed", "ok"] * 6


def test_volume_with_missing_frame_retains_results_and_reports_the_gap(cli):
    for index, frame in enumerate(phantom(pattern="raster", frames=5, shape=(300, 200)).pixels):
        builders.write_image(f"eye/{index}.png", frame)
    command = ("quantify", "eye", "--pattern", "raster", "--method", "graph")
    cli(*command)
    expected_bytes = read_measurements_bytes()
    Path("eye/2.png").unlink()
    assert cli("quantify").exit_code == cli("run", "choroidkit-out/pipeline.toml").exit_code == 1
    assert read_measurements_bytes() == expected_bytes
    assert "missing after 1.png" in cli.json(*command).rows[0]["reason"]


def test_later_estimate_and_empty_mount_point_retain_outputs(cli, read_output_table):
    cli("quantify", write_cohort(1), *GRAPH_CVI_FLAGS, "--pictures")
    [overlay_path] = Path("choroidkit-out").glob("scans/*/*.png")
    overlay_path.unlink()
    cli("estimate", "scans", "--method", "graph", "--eye", "left", "--override")
    assert (
        read_output_table()[0]["eye"] == "left"
        and read_output_table()[0]["cvi"]
        and overlay_path.exists()
    )
    Path("scans/eye0.dcm").unlink()
    assert cli("quantify", "scans", *GRAPH_CVI_FLAGS).exit_code == 1 and any(
        row["cvi"] for row in read_output_table()
    )


def test_corrupted_file_fails_for_all_methods(cli, read_output_table):
    cli("estimate", write_cohort(1), "--method", "direct")
    Path("scans/eye0.dcm").write_bytes(b"damaged")
    cli("estimate", "scans", "--method", "graph")
    assert [row["status"] for row in read_output_table("estimates")] == ["failed"] * 2


def test_separately_measured_frames_of_a_series_replay_separately(cli, line_phantom):
    for name in "ab":
        cli(
            "quantify",
            builders.write_dicom(f"{name}.dcm", line_phantom.pixels, SeriesInstanceUID="1.2.3"),
            *GRAPH_CVI_FLAGS,
        )
    cli("run", "choroidkit-out/pipeline.toml", "--out", "again")
    assert read_measurements_bytes("again") == read_measurements_bytes()


def test_scan_directory_is_rejected_as_output_directory(cli):
    outcome = cli("estimate", write_cohort(1), "--out", "scans")
    assert outcome.exit_code == 2 and "holds scans" in outcome.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux allows such a name")
def test_non_utf8_filename_fails_only_its_own_scan(cli):
    shutil.copy(f"{write_cohort(1)}/eye0.dcm", os.fsdecode(b"scans/M\xfcller.dcm"))
    assert [row["status"] for row in cli.json("estimate", "scans", "--method", "graph").rows] == [
        "ok",
        "failed",
    ]
