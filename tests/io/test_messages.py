"""The `choroidkit` logger, `say` and `Results.notes`."""

import logging
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

import choroidkit
from choroidkit import Execution, Exporter, Runtime

SETTINGS = {"method": "graph", "axial_um": 4, "lateral_um": 12}
LOGGER = logging.getLogger("choroidkit")


@pytest.fixture
def scan_path(line_phantom):
    Image.fromarray(line_phantom.pixels[0]).save("line.png")
    return "line.png"


@pytest.fixture
def logged_messages():
    messages, handler = [], logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    LOGGER.addHandler(handler)
    yield messages
    LOGGER.removeHandler(handler)


@pytest.mark.parametrize("jobs", [1, 2])
def test_worker_message_reaches_say_notes_and_handler_once(scan_path, logged_messages, jobs):
    choroidkit.estimate(scan_path, pictures=True, **SETTINGS)
    next(Path("choroidkit-out/scans").glob("*/*.png")).write_bytes(b"modified")
    logged_messages.clear()
    messages = []
    execution = Execution(jobs=jobs, say=messages.append)
    results = choroidkit.estimate(
        scan_path, pictures=True, execution=execution, **SETTINGS | {"axial_um": 5}
    )
    assert sum("had been changed" in message for message in messages) == 1
    assert messages == results.notes == logged_messages


def test_concurrent_calls_receive_only_messages_of_their_threads(scan_path):
    choroidkit.estimate(scan_path, **SETTINGS)
    barrier = threading.Barrier(2, timeout=30)

    def run_export(label):
        class LoggingExporter(Exporter):
            name = summary = "logging"

            def export_results(self, results, new_file):
                barrier.wait()
                Runtime(threads=2).map(LOGGER.warning, [label, label])
                barrier.wait()

        messages = []
        choroidkit.export(to=LoggingExporter(), out=label, say=messages.append)
        return messages

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run_export, "ab")) == [["a", "a"], ["b", "b"]]


def test_say_that_logs_does_not_recurse(scan_path):
    results = choroidkit.estimate(
        scan_path, sample=1, execution=Execution(say=LOGGER.info), **SETTINGS
    )
    assert results.notes == ["Sample: 1 of 1 sources, drawn with seed 0.", "Device: cpu."]


def test_application_logging_config_neither_prints_nor_drops_notes(scan_path):
    script = f"""
import logging.config, choroidkit
logging.config.dictConfig({{"version": 1}})
logging.basicConfig(level=logging.INFO)
print(*choroidkit.estimate("{scan_path}", sample=1, **{SETTINGS}).notes)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "Sample: 1 of 1 sources, drawn with seed 0. Device: cpu.\n"
    assert "Sample" not in process.stderr
