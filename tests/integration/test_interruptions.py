"""Concurrent writers, killed commands and full disks."""

import contextlib
import errno
import gc
import itertools
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import builders
import choroidkit
from choroidkit.io.output_directory import OutputDirectory


def quantify_study(*flags, cli):
    rows = ["path,subject,visit,eye"]
    for name, visit in (("public", 1), ("private", 2)):
        rows.append(
            f"{builders.write_small_line_scan(f'{name}.dcm', 200 + 20 * visit)},s1,{visit},right"
        )
    Path("list.csv").write_text("\n".join(rows))
    assert cli("quantify", "list.csv", "--method", "graph", *flags).exit_code == 0


def read_files(directory):
    paths = (path for path in Path(directory).rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


WRITERS = {
    "summarise": lambda region, **arguments: choroidkit.summarise(regions=region, **arguments),
    "compare": lambda region, **arguments: choroidkit.compare(
        "choroidkit-out",
        "choroidkit-out",
        columns=["thickness_um" if region == "whole" else "thickness_px"],
        **arguments,
    ),
    "export": lambda region, **arguments: choroidkit.export(
        to="xlsx", options={"xlsx": {"regions": [region]}}, **arguments
    ),
}


@pytest.mark.parametrize("command", WRITERS)
def test_second_writer_waits_for_first_and_replaces_its_files(cli, monkeypatch, command):
    quantify_study(cli=cli)
    write_output, messages = WRITERS[command], []
    is_writing, is_waiting = threading.Event(), threading.Event()
    create_file = OutputDirectory.create_file

    def pause_first_writer(self, name):
        if not is_writing.is_set():
            is_writing.set()
            assert is_waiting.wait(30)
        return create_file(self, name)

    def record_message(message):
        messages.append(message)
        if message.startswith("Waiting for another run"):
            is_waiting.set()

    monkeypatch.setattr(OutputDirectory, "create_file", pause_first_writer)
    with ThreadPoolExecutor(1) as pool:
        first_call = pool.submit(write_output, "whole", out="output")
        assert is_writing.wait(30)
        write_output("subfoveal", out="output", say=record_message)
        first_call.result()
    write_output("subfoveal", out="expected")
    assert read_files("output").keys() == read_files("expected").keys()
    for path in Path("expected").glob("*.csv"):
        assert Path("output", path.name).read_bytes() == path.read_bytes()
    assert not any("had been changed" in message for message in messages)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("exporter", "max_bytes"),
    [("xlsx", 1500), ("xlsx", 7000), ("imagej", 1500), ("nifti", 1500), ("pictures", 1500)],
)
def test_export_without_space_gives_one_error_and_no_partial_file(cli, exporter, max_bytes):
    resource = pytest.importorskip("resource")
    quantify_study(cli=cli)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        result = cli("export", "--to", exporter)
        gc.collect()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    [message] = result.stderr.splitlines()
    assert result.exit_code == 1 and os.strerror(errno.EFBIG) in message and "cannot be" in message
    assert not read_files("choroidkit-export")
    assert not list(Path("choroidkit-export").glob("*.partial"))
    assert cli("export", "--to", exporter).exit_code == 0


class Killed(BaseException):
    pass


def kill_after(patch, operation_count):
    """After `operation_count` renames and deletions, all others fail, as in a killed process."""
    counter = itertools.count()

    def wrap_operation(operation):
        def call_operation(path, *arguments, **keywords):
            is_cleanup = str(path).endswith(".lock") or not os.path.exists(path)
            if not is_cleanup and next(counter) >= operation_count:
                raise Killed
            return operation(path, *arguments, **keywords)

        return call_operation

    for name in ("replace", "unlink", "rmdir"):
        patch.setattr(os, name, wrap_operation(getattr(os, name)))


@pytest.mark.parametrize("arguments", [{"sources": "private.dcm"}, {"method": "graph"}])
def test_repeating_killed_forget_completes_it(cli, monkeypatch, arguments):
    for name in ("private.dcm", "public.dcm")[: 2 if "sources" in arguments else 1]:
        cli(
            "estimate",
            builders.write_small_line_scan(name, 40 * len(name) - 200),
            "--method",
            "graph",
            "--pictures",
        )
    builders.save_action("private.dcm", {"kind": "accept"})
    choroidkit.report()
    shutil.copytree("choroidkit-out", "original")
    assert choroidkit.forget(**arguments, confirm=True) == 1
    expected_files = read_files("choroidkit-out")

    for operation_count in itertools.count():
        shutil.rmtree("choroidkit-out")
        shutil.copytree("original", "choroidkit-out")
        with monkeypatch.context() as patch, contextlib.suppress(Killed):
            kill_after(patch, operation_count)
            choroidkit.forget(**arguments, confirm=True)
            break
        if not list(Path("choroidkit-out/scans").glob("private*/*.record.json")):
            assert not list(Path("choroidkit-out/report").rglob("private*"))
        assert choroidkit.forget(**arguments, confirm=True) == 1
        assert read_files("choroidkit-out") == expected_files
        if "sources" in arguments:
            for path in Path("choroidkit-out").rglob("*"):
                assert "private" not in path.name
                assert path.is_dir() or b"private" not in path.read_bytes()
    assert operation_count > 10
    with pytest.raises(choroidkit.UsageError):
        choroidkit.forget(**arguments, confirm=True)
