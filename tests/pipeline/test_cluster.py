"""Failures of a Dask cluster, on a scheduler and a worker that each test starts on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import builders
from builders import wait_until

BLOCK_IMPORT_CODE = "import sys; sys.modules['choroidkit'] = None"
QUANTIFY_COMMAND = ("quantify", "line.dcm", "--method", "graph", "--scheduler")


@pytest.fixture
def start_process():
    processes = []

    def spawn_process(*arguments, stderr=subprocess.DEVNULL):
        command = [sys.executable, *arguments]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=stderr, text=True)
        )
        return processes[-1]

    yield spawn_process
    for process in processes:
        process.kill()
        process.communicate()


def start_dask(start_process, setup_code, *arguments):
    return start_process(
        "-c", f"{setup_code}\nfrom dask.__main__ import main; main()", *arguments,
        "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0",
        "--scheduler-file", "cluster.json",
    )  # fmt: skip


@pytest.fixture
def scheduler(start_process):
    """The process and the address of a scheduler that cannot import choroidkit."""
    builders.write_small_line_scan("line.dcm")
    process = start_dask(start_process, BLOCK_IMPORT_CODE, "scheduler", "--port", "0")
    path = Path("cluster.json")
    wait_until(lambda: path.exists() and path.read_text().endswith("\n}"))
    return process, json.loads(path.read_text())["address"]


@pytest.mark.parametrize(
    ("worker_setup_code", "expected_code", "expected_message"),
    [
        ("", 0, "1 ok"),
        (BLOCK_IMPORT_CODE, 1, "ModuleNotFoundError"),
        ("import choroidkit; choroidkit.__version__ = '0.0.1'", 1, "it has version 0.0.1"),
    ],
    ids=["installed", "missing", "other version"],
)
def test_only_workers_need_this_choroidkit_version(
    cli, start_process, scheduler, worker_setup_code, expected_code, expected_message
):
    start_dask(start_process, worker_setup_code, "worker", "--no-nanny", "--nthreads", "1")
    outcome = cli(*QUANTIFY_COMMAND, scheduler[1])
    assert outcome.exit_code == expected_code and expected_message in outcome.stderr


def test_lost_scheduler_gives_one_error_line(start_process, scheduler):
    scheduler_process, address = scheduler
    process = start_process("-m", "choroidkit", *QUANTIFY_COMMAND, address, stderr=subprocess.PIPE)
    assert "Waiting for a worker" in process.stderr.readline()
    scheduler_process.kill()
    [message] = process.stderr.read().splitlines()
    assert process.wait() == 1 and f"scheduler at {address} was lost" in message
