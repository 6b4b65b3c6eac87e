import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

import builders
from builders import write_small_line_scan
from choroidkit.analysis import step_factory
from choroidkit.cli.main import main
from choroidkit.plugin.registry import STEP_KINDS, Registry, RegistryEntry, get_registry
from choroidkit.store import cache_validation
from choroidkit.testing import phantom
from stored_results import GRAPH_FLAGS

# The other cores run other tests, and threads that wait for a core are very slow.
os.environ.setdefault("OMP_NUM_THREADS", "1")
REAL_SCANS = Path(__file__).parents[2] / "shared" / "data"


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        return json.loads(self.stdout)

    @property
    def rows_by_region(self):
        return {row["region"]: row for row in self.rows}


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run a command line in this process. `cli.json(...)` adds `--format json`."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CliResult(exit_info.value.code, *capsys.readouterr())

    run_command.json = lambda *arguments: run_command(*arguments, "--format", "json")
    return run_command


@pytest.fixture
def read_output_table():
    def read_table(name="measurements", directory="choroidkit-out"):
        return builders.read_table(Path(directory, f"{name}.csv"))

    return read_table


@pytest.fixture
def install_steps(monkeypatch):
    """Return a function that sets which step classes are installed beside the built-in ones."""

    def clear_caches():
        step_factory._build_cached_step_set.cache_clear()
        cache_validation._normalise_config.cache_clear()

    def set_installed_steps(*steps):
        registry = Registry()
        for step in steps:
            [kind] = (kind for kind, base in STEP_KINDS.items() if issubclass(step, base))
            registry.entries.append(RegistryEntry(step, kind, "mine", "mine", "1"))
        # Replacing all attributes also discards the cached properties.
        monkeypatch.setattr(get_registry(), "__dict__", registry.__dict__)
        clear_caches()

    yield set_installed_steps
    clear_caches()


@pytest.fixture(scope="session")
def line_phantom():
    return phantom()


@pytest.fixture
def real_scans_directory():
    if not REAL_SCANS.is_dir():
        pytest.skip("the real scans are not here")
    return REAL_SCANS


@pytest.fixture
def read_whole_rows(read_output_table):
    def read_rows():
        return {
            Path(row["source"]).name: row for row in read_output_table() if row["region"] == "whole"
        }

    return read_rows


@pytest.fixture
def quantified_scan_list(cli):
    for index, name in enumerate("abc"):
        write_small_line_scan(f"scans/{name}.dcm", 200 + 40 * index)
    Path("list.csv").write_text("path,subject\nscans/a.dcm,1\nscans/b.dcm,2\nscans/c.dcm,3\n")
    assert cli("quantify", "list.csv", *GRAPH_FLAGS).exit_code == 0
