"""The results directory as a whole: its format version, lock, job list and scan directories."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from choroidkit.errors import UsageError, describe
from choroidkit.inputs.source import split_scan_id
from choroidkit.io.atomic import PARTIAL_SUFFIX, write_atomically
from choroidkit.io.messages import logger
from choroidkit.io.output_directory import OutputDirectory, hold_lock
from choroidkit.io.paths import relocate_path
from choroidkit.settings.job import Job
from choroidkit.store import migrations
from choroidkit.store.scan_directory import ScanDirectory
from choroidkit.store.schema import FORMAT_VERSION, JobList, ResultKey

# The file that records the format version of a results directory.
_MARKER_FILENAME = "choroidkit.json"
_JOBS_FILENAME = "jobs.json"
_OUTPUT_FILENAMES = (
    "pipeline.toml", "methods.md", "frames.csv",
    "estimates.csv", "measurements.csv", "measurements-wide.csv",
)  # fmt: skip


class RequestedJobs(NamedTuple):
    """The jobs, exclusions and settings that the user has requested for a results directory."""

    jobs: list[Job]
    # The fingerprints of the excluded sources.
    excluded_fingerprints: set[str]
    # Each scan's settings, as `group_scan_settings` returns them. They override those of `jobs`.
    scan_settings: list[Job]
    # See `JobList.content_hashes`.
    content_hashes: Mapping[str, str] = {}


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.abspath(path))

    @property
    def exists(self) -> bool:
        return (self.path / _MARKER_FILENAME).exists() and self.open_output_directory().is_tracked(
            "scans"
        )

    def open(self) -> "Store":
        self._read_format_version()
        if not self.exists:
            raise UsageError(
                f"{self.path}: no results here; run `choroidkit quantify INPUT` first, "
                "or name the results directory"
            )
        return self

    def create(self) -> "Store":
        self._read_format_version()
        outputs = self.open_output_directory()
        outputs.check_writable(_OUTPUT_FILENAMES)
        outputs.claim(["scans", _JOBS_FILENAME, _MARKER_FILENAME])
        (self.path / "scans").mkdir(exist_ok=True)
        if not (self.path / _MARKER_FILENAME).exists():
            self._save_format_version()
        return self

    def open_output_directory(self) -> OutputDirectory:
        """Return the output directory for the tables and the other top-level files."""
        return OutputDirectory(self.path, "results")

    @contextmanager
    def acquire_lock(self, log_wait: bool = True) -> Iterator[None]:
        """Hold the exclusive write lock. The operating system releases it if the process dies."""
        with hold_lock(self.path / ".lock", log_wait):
            for partial_path in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                partial_path.unlink()
            yield

    def load_requested_jobs(self) -> RequestedJobs:
        """Return the stored jobs, with their paths relocated if the results directory moved."""
        path = self.jobs_path
        try:
            stored = migrations.parse_job_list(path.read_bytes())
            jobs = list(map(Job.model_validate, stored.jobs))
            scan_settings = list(map(Job.model_validate, stored.scan_settings))
        except (FileNotFoundError, ValueError):
            if path.exists():
                logger.warning(
                    f"{path} is damaged, and is made again from the results. Give your INPUTs "
                    "again, and repeat `choroidkit forget` for any scans that you had excluded."
                )
            stored = self._rebuild_job_list()
            jobs, scan_settings = list(map(Job.model_validate, stored.jobs)), []
        if (original_path := Path(stored.folder)) != self.path:
            jobs, scan_settings = (
                [
                    job.map_paths(lambda path: relocate_path(path, original_path, self.path))
                    for job in group
                ]
                for group in (jobs, scan_settings)
            )
        return RequestedJobs(jobs, set(stored.forgotten), scan_settings, stored.content_hashes)

    def save_requested_jobs(
        self,
        jobs: Iterable[Job],
        excluded_fingerprints: Iterable[str],
        scan_settings: Iterable[Job],
        content_hashes: Mapping[str, str],
    ) -> None:
        job_list = JobList(
            folder=str(self.path),
            jobs=tuple(job.serialise() for job in jobs),
            forgotten=tuple(sorted(excluded_fingerprints)),
            scan_settings=tuple(group.serialise() for group in scan_settings),
            content_hashes=dict(content_hashes),
        )
        self.open_output_directory().claim([_JOBS_FILENAME])
        write_atomically(self.jobs_path, job_list.model_dump_json(indent=1))
        if self._read_format_version() != FORMAT_VERSION:
            self._save_format_version()

    @property
    def jobs_path(self) -> Path:
        return self.path / _JOBS_FILENAME

    @property
    def stale_tables_marker(self) -> Path:
        """This file exists while some record is newer than the tables or the methods text."""
        return self.path / ".tables-behind"

    def get_scan_directory(self, scan_id: str) -> ScanDirectory:
        return ScanDirectory(self.path / "scans" / scan_id, self.path / ".edits.lock")

    def iter_scan_directories(self) -> Iterator[ScanDirectory]:
        scans_path = self.path / "scans"
        names: Sequence[str] = sorted(os.listdir(scans_path)) if scans_path.is_dir() else ()
        is_scan_id = re.compile(r"\w[\w-]*-[0-9a-f]{10}(-[0-9]+)?").fullmatch
        return map(self.get_scan_directory, filter(is_scan_id, names))

    def list_result_keys(self) -> list[ResultKey]:
        return [
            ResultKey(directory.scan_id, method)
            for directory in self.iter_scan_directories()
            for method in directory.list_methods()
        ]

    def _rebuild_job_list(self) -> JobList:
        records = (
            (record, self.get_scan_directory(split_scan_id(directory.scan_id)[0]).load_state())
            for directory in self.iter_scan_directories()
            for record in directory.load_valid_records()
        )
        return migrations.rebuild_job_list(records, self.path)

    def _read_format_version(self) -> int:
        marker = self.path / _MARKER_FILENAME
        if not marker.is_file():
            return FORMAT_VERSION
        try:
            version = json.loads(marker.read_bytes())["format"]
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{marker}: damaged ({describe(error)}); delete it") from error
        if version not in migrations.SUPPORTED_FORMATS:
            raise UsageError(f"{self.path}: has format {version}; upgrade choroidkit to open it")
        return int(version)

    def _save_format_version(self) -> None:
        write_atomically(self.path / _MARKER_FILENAME, json.dumps({"format": FORMAT_VERSION}))
