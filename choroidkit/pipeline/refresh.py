"""Apply graders' saved edits to the stored records and tables. No estimator runs."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from choroidkit.errors import ScanError, UsageError
from choroidkit.io.atomic import wrap_write_errors
from choroidkit.io.messages import defer_messages
from choroidkit.pipeline.worker import reapply_edits
from choroidkit.planning.plan import SourceFinder, build_plan
from choroidkit.planning.staleness import check_staleness
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet
from choroidkit.results.results import Results, unwrap_results
from choroidkit.results.table_updates import patch_tables
from choroidkit.results.tables import write_tables
from choroidkit.store.scan_directory import ScanDirectory
from choroidkit.store.schema import Record
from choroidkit.store.store import Store


def load_results(directory: str | os.PathLike[str]) -> ResultSet:
    """Open `directory`, apply pending edits, and return its results with warnings in `notes`."""
    with defer_messages() as messages:
        results = refresh_results(Store(directory).open(), Runtime())
    notes = dict.fromkeys(message.text for message in messages)
    results.notes = [*notes, *results.out_of_date, *filter(None, [results.grader_filter_note])]
    if not any(record.regions for record in results.iter_records()):
        results.table_name = "estimates"
    return results


def resolve_result_set(results: str | os.PathLike[str] | Results) -> ResultSet:
    """Return the `ResultSet` of open `results`, or load it if `results` is a directory."""
    return unwrap_results(results) if isinstance(results, Results) else load_results(results)


def refresh_results(store: Store, runtime: Runtime) -> ResultSet:
    """Return the results of `store`. It writes only if edits are pending or tables are stale."""
    requested, finder = store.load_requested_jobs(), SourceFinder()
    results = ResultSet(store, check_staleness(build_plan(requested, store, finder), store))
    if store.stale_tables_marker.exists() or any(
        _iter_records_with_new_edits(results, store.iter_scan_directories())
    ):
        with store.acquire_lock(log_wait=False):
            # A run that held the lock may have changed the jobs.
            if (current := store.load_requested_jobs()) != requested:
                results = ResultSet(
                    store, check_staleness(build_plan(current, store, finder), store)
                )
            store.save_requested_jobs(*current)
            _apply_edits(results, store.iter_scan_directories(), runtime)
            write_tables(results.staleness, store)
    return results


def refresh_rows(results: ResultSet, scan_ids: Collection[str], runtime: Runtime) -> None:
    """Apply the edits of `scan_ids` and patch their table rows, deferring the methods text.

    The caller must hold the store's lock, and no run may have changed the store since `results` was
    loaded.
    """
    _apply_edits(results, map(results.store.get_scan_directory, scan_ids), runtime)
    if not patch_tables(results, scan_ids):
        write_tables(results.staleness, results.store)


def _apply_edits(
    results: ResultSet, directories: Iterable[ScanDirectory], runtime: Runtime
) -> None:
    store = results.store
    for record in _iter_records_with_new_edits(results, directories):
        task = results.get_task(record)
        with wrap_write_errors(store.stale_tables_marker):
            store.stale_tables_marker.touch()
        with suppress(ScanError, UsageError):  # the staleness report gives the cause
            reapply_edits(record, task, store, runtime)
        if task.get_key() in results.staleness.tasks:
            results.staleness.check_task(task.get_key(), store)


def _iter_records_with_new_edits(
    results: ResultSet, directories: Iterable[ScanDirectory]
) -> Iterator[Record]:
    """Yield the records in `directories` whose effective edits differ from the applied ones."""
    for directory in directories:
        for record in (
            directory.load_valid_records() if directory.edit_files.directory.exists() else ()
        ):
            with suppress(ScanError):
                edits = directory.edit_files.load_effective(
                    record.content, results.get_task(record).config
                )
                if record.estimate and edits.hash != record.edits:
                    yield record
