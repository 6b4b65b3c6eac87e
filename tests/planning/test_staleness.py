"""Detection of stale, unreachable and orphaned results."""

import errno
import os
import sys
from pathlib import Path

import pytest

import builders
from builders import write_small_line_scan
from choroidkit.testing import phantom
from stored_results import GRAPH_FLAGS, read_measurements_bytes


@pytest.mark.parametrize(
    ("modify_inputs", "expected"),
    [
        (
            lambda: write_small_line_scan("scans/b.dcm", 320),
            {"a": ("1", 200), "b": ("2", 320), "c": ("3", 280)},
        ),
        (
            lambda: Path("list.csv").write_text("path,subject\nscans/a.dcm,9\nscans/c.dcm,3\n"),
            {"a": ("9", 200), "c": ("3", 280)},
        ),
    ],
    ids=["a file is replaced", "the list is corrected"],
)
def test_stale_results_are_flagged_until_quantify_reruns(
    cli, quantified_scan_list, read_whole_rows, modify_inputs, expected
):
    assert cli("report").exit_code == 0
    modify_inputs()
    outcome = cli("report")
    assert outcome.exit_code == 1 and "Out of date" in outcome.stderr
    assert "Out of date" in Path("choroidkit-out/report/index.html").read_text(encoding="utf-8")
    assert "Out of date" in cli("quantify", write_small_line_scan("other.dcm"), *GRAPH_FLAGS).stderr
    assert any(row["out_of_date"] for row in read_whole_rows().values())
    cli("forget", "other.dcm")
    assert cli("quantify").exit_code == cli("report").exit_code == 0
    assert {
        name[0]: (row["subject"], pytest.approx(float(row["thickness_um"]), abs=15))
        for name, row in read_whole_rows().items()
    } == expected
    assert "out_of_date" not in read_whole_rows()["a.dcm"]


def test_raster_is_remeasured_after_a_frame_is_added(cli):
    frames = phantom(pattern="raster", frames=4, shape=(180, 140), axial_um=8, lateral_um=30).pixels
    for index, frame in enumerate(frames):
        builders.write_image(f"eye/{index}.png", frame)
        if index == 2:
            cli("quantify", "eye", "--pattern", "raster", *GRAPH_FLAGS)
    assert cli("report").exit_code == 1 and cli.json("quantify").rows[0]["frames"] == 4


def test_failed_scan_page_is_updated_with_its_list_row(cli):
    Path("empty.dcm").touch()
    for group in ("first-arm", "second-arm"):
        Path("list.csv").write_text(f"path,group\nempty.dcm,{group}\n")
        cli("quantify", "list.csv", *GRAPH_FLAGS), cli("report")
        [page] = Path("choroidkit-out/report/scans").glob("*.html")
        assert group in page.read_text(encoding="utf-8")


def test_unreachable_list_retains_its_rows(cli, quantified_scan_list):
    expected_bytes = read_measurements_bytes()
    Path("list.csv").rename("aside.csv")
    outcome = cli("quantify")
    assert (
        outcome.exit_code == 1
        and "list.csv" in outcome.stderr
        and read_measurements_bytes() == expected_bytes
    )


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")
@pytest.mark.parametrize("leaves_mount_point", [True, False])
def test_unmounted_drive_behind_symlink_retains_its_rows(cli, leaves_mount_point):
    write_small_line_scan("scans/a.dcm"), write_small_line_scan("drive/b.dcm")
    Path("scans/linked").symlink_to(Path("drive").absolute())
    cli("quantify", "scans", *GRAPH_FLAGS)
    expected_bytes = read_measurements_bytes()
    Path("drive").rename("unplugged")
    if leaves_mount_point:
        Path("drive").mkdir()
    outcome = cli("quantify", "scans", *GRAPH_FLAGS)
    assert "results are kept" in outcome.stderr and read_measurements_bytes() == expected_bytes


@pytest.mark.parametrize("locked_path", ["eye/0.png", "eye/2.png", "eye", "a.dcm"])
def test_transient_permission_error_retains_results(cli, monkeypatch, locked_path):
    frames = phantom(pattern="raster", frames=3, shape=(180, 140), axial_um=8, lateral_um=30).pixels
    for index, frame in enumerate(frames):
        builders.write_image(f"study/eye/{index}.png", frame)
    write_small_line_scan("study/a.dcm")
    command = ("quantify", "study", "--pattern", "raster", *GRAPH_FLAGS)
    cli(*command)
    expected_bytes = read_measurements_bytes()

    def wrap_with_permission_error(function):
        def wrapper(path, *arguments, **options):
            if Path(path) == Path("study", locked_path).absolute():
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments, **options)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", wrap_with_permission_error(Path.open))
        patch.setattr(os, "scandir", wrap_with_permission_error(os.scandir))
        outcome = cli(*command)
    assert (
        outcome.exit_code == 1
        and "Permission denied" in outcome.stderr
        and read_measurements_bytes() == expected_bytes
    )
    assert cli(*command).exit_code == 0 and read_measurements_bytes() == expected_bytes


def test_regrouping_replaces_frames_but_single_frame_input_retains_raster(cli, read_output_table):
    raster = phantom(pattern="raster", frames=3, shape=(180, 140), axial_um=8, lateral_um=30)
    for index, frame in enumerate(raster.pixels):
        builders.write_image(f"eye/{index}.png", frame)
    cli("quantify", "eye", *GRAPH_FLAGS)
    (
        cli("quantify", "eye", *GRAPH_FLAGS, "--pattern", "raster"),
        cli("quantify", "eye/1.png", *GRAPH_FLAGS),
    )
    assert sorted(row["frames"] for row in read_output_table("estimates")) == ["1", "3"]
