"""Writing the tables of a results directory."""

import errno
import io

import pytest

import builders
from stored_results import GRAPH_FLAGS


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


class FullDiskFile(io.BytesIO):
    write = raise_disk_full


@pytest.mark.parametrize(
    "open_spool",
    [
        raise_disk_full,
        lambda: io.BufferedRandom(FullDiskFile(), buffer_size=16),
        lambda: io.BufferedRandom(FullDiskFile(), buffer_size=2**20),
    ],
    ids=["open", "write", "flush"],
)
def test_full_disk_while_spooling_names_the_table(cli, monkeypatch, read_whole_rows, open_spool):
    with monkeypatch.context() as patch:
        patch.setattr("choroidkit.results.tables.TemporaryFile", lambda dir: open_spool())
        outcome = cli("quantify", builders.write_small_line_scan("a.dcm"), *GRAPH_FLAGS)
    assert outcome.exit_code == 1
    assert "estimates.csv: cannot be written (No space left on device)" in outcome.stderr
    assert cli("quantify").exit_code == 0 and read_whole_rows()["a.dcm"]["status"] == "ok"
