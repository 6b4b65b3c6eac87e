"""Permanently remove scans, or the results of one method, from a results directory."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from choroidkit.data.options import format_unknown_name
from choroidkit.errors import UsageError
from choroidkit.inputs.source import Source, split_scan_id
from choroidkit.io.atomic import write_atomically
from choroidkit.io.hashing import hash_values
from choroidkit.io.paths import resolve_user_path
from choroidkit.planning.plan import SourceFinder, build_plan
from choroidkit.planning.staleness import check_staleness
from choroidkit.results.tables import write_tables
from choroidkit.settings.job import Job
from choroidkit.store.cache_validation import FileFingerprints, compute_content_hash
from choroidkit.store.exclusions import (
    compute_content_fingerprints,
    compute_path_fingerprints,
    get_current_fingerprints,
)
from choroidkit.store.scan_directory import ScanDirectory
from choroidkit.store.schema import ResultKey
from choroidkit.store.store import RequestedJobs, Store
from choroidkit.store.tasks import Task

# Takes the keys of the retained results, and returns a context in which the report has no others.
ReportUpdater = Callable[[Collection[ResultKey]], AbstractContextManager[None]]


class _Journal:
    """The ids of the scans that one request removes, stored until the removal is complete.

    A killed removal may have deleted the records that identify them.

    Attributes:
        pending_scan_ids: The ids that an interrupted attempt stored, or None if there was none.
    """

    def __init__(self, store: Store, *request: str) -> None:
        self.path = store.path / f".forget-{hash_values(*request)}.json"
        self.pending_scan_ids: list[str] | None = (
            json.loads(self.path.read_bytes()) if self.path.exists() else None
        )


def remove_sources(
    names: Sequence[str], store: Store, confirm: Callable[[int], bool], update_report: ReportUpdater
) -> int:
    """Remove the sources that `names` match, and exclude them from later runs.

    If some scans have edits, `confirm` is called with their count, and must return True.

    Returns:
        The number of scans removed.
    """
    with store.acquire_lock():
        journal = _Journal(
            store, "sources", *sorted(str(resolve_user_path(name, Path())) for name in names)
        )
        requested, finder = store.load_requested_jobs(), SourceFinder()
        planned_sources = {
            key.scan_id: task.source
            for key, task in build_plan(requested, store, finder).tasks.items()
        }
        stored_sources = {
            split_scan_id(directory.scan_id)[0]: Task.from_record(record).source
            for directory in store.iter_scan_directories()
            for record in directory.load_valid_records()[:1]
        }
        selected: dict[str, Source | None] = {}
        for name in names:
            matches = _match_sources(name, planned_sources | stored_sources, store)
            if not matches and journal.pending_scan_ids is None:
                raise UsageError(f"{name}: is not in {store.path}; give its path or its `scan` id")
            selected |= matches
        sources = list(filter(None, selected.values()))
        file_fingerprints = [get_current_fingerprints(source, store) for source in sources]
        retained_ids = planned_sources.keys() - selected.keys()
        scan_ids = {
            directory.scan_id
            for directory in _iter_removed_directories(
                selected, file_fingerprints, retained_ids, store
            )
        }
        scan_ids.update(journal.pending_scan_ids or ())
        directories = list(map(store.get_scan_directory, sorted(scan_ids)))
        edited_count = sum(bool(directory.edit_files.list_files()) for directory in directories)
        if edited_count and not confirm(edited_count):
            raise UsageError("nothing was forgotten; there are edits, so confirm it or add --yes")

        # A retained copy of a removed file must not be excluded by its content.
        retained_fingerprints = {
            fingerprint
            for source_id in retained_ids
            for fingerprint in compute_content_fingerprints(
                store.get_scan_directory(source_id).load_state().stamps
            )
        }
        exclusions = (
            set[str]().union(*map(compute_content_fingerprints, file_fingerprints))
            - retained_fingerprints
        )
        exclusions = exclusions.union(
            *(compute_path_fingerprints(source, store) for source in sources)
        )
        jobs, scan_settings = (
            [
                pruned_job
                for job in group
                if (pruned_job := _remove_job_entries(job, sources)).inputs
            ]
            for group in (requested.jobs, requested.scan_settings)
        )
        requested = RequestedJobs(
            jobs,
            requested.excluded_fingerprints | exclusions,
            scan_settings,
            requested.content_hashes,
        )
        retained_keys = [key for key in store.list_result_keys() if key.scan_id not in scan_ids]
        with _commit_removal(store, journal, scan_ids, requested, update_report(retained_keys)):
            for directory in directories:
                directory.delete_all()
    return max(len(directories), len(sources))


def remove_method_results(method: str, store: Store, update_report: ReportUpdater) -> int:
    """Remove the results of `method` from every scan, but no edits. Return their count."""
    with store.acquire_lock():
        journal = _Journal(store, "method", method)
        jobs, exclusions, scan_settings, content_hashes = store.load_requested_jobs()
        methods = {job.recipe.method for job in (*jobs, *scan_settings)}
        if method not in methods and journal.pending_scan_ids is None:
            raise UsageError(format_unknown_name("method", method, methods))
        jobs, scan_settings = (
            [job for job in group if job.recipe.method != method] for group in (jobs, scan_settings)
        )
        requested = RequestedJobs(jobs, exclusions, scan_settings, content_hashes)
        keys = store.list_result_keys()
        scan_ids = {key.scan_id for key in keys if key.method == method}
        scan_ids.update(journal.pending_scan_ids or ())
        retained_keys = [key for key in keys if key.method != method]
        with _commit_removal(store, journal, scan_ids, requested, update_report(retained_keys)):
            for scan_id in sorted(scan_ids):
                store.get_scan_directory(scan_id).delete_record(method)
    return len(scan_ids)


@contextmanager
def _commit_removal(
    store: Store,
    journal: _Journal,
    scan_ids: Collection[str],
    requested: RequestedJobs,
    report_update: AbstractContextManager[None],
) -> Iterator[None]:
    """Save `requested`, let the block delete `scan_ids`, then write the tables and the report."""
    write_atomically(journal.path, json.dumps(sorted(scan_ids)))
    with report_update:
        store.stale_tables_marker.touch()
        store.save_requested_jobs(*requested)
        yield
        write_tables(check_staleness(build_plan(requested, store, SourceFinder()), store), store)
    journal.path.unlink()


def _match_sources(
    name: str, sources_by_id: dict[str, Source], store: Store
) -> dict[str, Source | None]:
    """Return the sources that `name` matches, by id. A scan that has only edits maps to None.

    `name` is a scan id, a source's path or one of its files, or a directory or list of sources.
    """
    source_id, path = split_scan_id(name)[0], resolve_user_path(name, Path())
    if source_id in sources_by_id:
        if (part_count := store.get_scan_directory(source_id).load_state().parts) > 1:
            raise UsageError(
                f"{name}: is one of {part_count} scans in {sources_by_id[source_id].path}; "
                "give that path to forget them all, or reject this one in review"
            )
        return {source_id: sources_by_id[source_id]}
    paths, matches = {path, path.resolve()}, dict[str, Source | None]()
    for source_id, source in sources_by_id.items():
        real_path = source.path.resolve()
        if not paths.isdisjoint(
            (
                source.path,
                *source.files,
                *source.path.parents,
                real_path,
                *real_path.parents,
                source.list_path,
            )
        ):
            matches[source_id] = source
    # A scan whose file is missing may have only edits.
    return matches or {
        directory.scan_id: None
        for directory in store.iter_scan_directories()
        if directory.scan_id in (name, Source(path).id)
    }


def _iter_removed_directories(
    selected_ids: Collection[str],
    file_fingerprints: Sequence[FileFingerprints],
    retained_ids: Collection[str],
    store: Store,
) -> Iterator[ScanDirectory]:
    """Yield the scan directories of `selected_ids`, and those of former paths of their files."""
    for directory in store.iter_scan_directories():
        source_id, part = split_scan_id(directory.scan_id)
        if source_id in selected_ids:
            yield directory
        elif source_id not in retained_ids:
            content_hashes = {estimate.content for estimate in directory.list_all_estimates()}
            content_hashes |= {edits.content for edits in directory.edit_files.load_readable()}
            if any(
                compute_content_hash(fingerprints, part) in content_hashes
                for fingerprints in file_fingerprints
            ):
                yield directory


def _remove_job_entries(job: Job, sources: Sequence[Source]) -> Job:
    """Return `job` without the entries of `sources`, so that their paths are no longer stored."""
    removed_entries = {
        (source.path, files) for source in sources for files in (source.files, source.files[:1])
    }
    removed_paths = {
        path for source in sources for path in (source.path, *source.files) if not path.is_dir()
    }
    inputs = tuple(
        entry
        for entry in job.inputs
        if entry.path not in removed_paths and (entry.path, entry.files) not in removed_entries
    )
    sample = job.sample and tuple(path for path in job.sample if path not in removed_paths)
    return job.model_copy(update={"inputs": inputs, "sample": sample})
