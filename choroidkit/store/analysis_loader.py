"""Rebuild an `Analysis`, with its pixels, from a stored record."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from choroidkit.analysis.analyse import analyse_scan
from choroidkit.analysis.profile_cache import ProfileCache
from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.analysis.step_factory import get_step_set
from choroidkit.data import issue_types
from choroidkit.data.estimate import Fovea
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError, UsageError, describe
from choroidkit.inputs.loading import preprocess_scan, read_source
from choroidkit.io.hashing import hash_values
from choroidkit.plugin.runtime import Runtime
from choroidkit.store import arrays
from choroidkit.store.cache_validation import (
    CacheValidator,
    FileFingerprints,
    compute_content_hash,
    fingerprint_files,
)
from choroidkit.store.scan_directory import CorruptFileError, ScanDirectory
from choroidkit.store.schema import Record, StoredEstimate
from choroidkit.store.store import Store
from choroidkit.store.stored_issues import load_whole_issue
from choroidkit.store.tasks import Task

# A B-scan narrower than this fraction of its image has other content beside it, not only a border.
_MIN_WIDTH_FRACTION = 0.9


def load_analysis(
    record: Record, store: Store, runtime: Runtime, apply_edits: bool = True
) -> Analysis:
    """Return the analysis of `record` without running an estimator.

    If `apply_edits` is True, the currently effective edits are applied. Raise `ScanError` if
    `record` has no estimate or its scan cannot be loaded.
    """
    if record.estimate is None:
        raise ScanError(load_whole_issue(record))
    task, directory = Task.from_record(record), store.get_scan_directory(record.scan)
    task = replace(task, config=task.config.drop_uninstalled_steps())
    try:
        scan, _ = reload_scan(record, task, store)
        analysis = analyse_stored_estimate(
            scan, task, record.estimate, directory, runtime, detect_fovea=False
        )
    except UsageError as error:  # a plugin was uninstalled
        raise ScanError(describe(error)) from error
    if apply_edits:
        analysis.apply_edits(directory.edit_files.load_effective(record.content, task.config).edits)
    restore_lumens(analysis, task, directory)
    return analysis


def verify_source_unchanged(record: Record, store: Store) -> FileFingerprints:
    """Return the source files' fingerprints. Raise `ScanError` unless they match `record`."""
    source = Task.from_record(record).source
    try:
        fingerprints = fingerprint_files(
            source.files, store.get_scan_directory(source.id).load_state()
        )
    except OSError as error:
        raise ScanError(
            f"the scan cannot be opened ({describe(error)}); if it has moved, measure it again"
        ) from error
    if compute_content_hash(fingerprints, record.part) != record.content:
        raise issue_types.FILE_CHANGED.create_error(
            "the file has changed since it was measured; measure it again"
        )
    return fingerprints


def reload_scan(record: Record, task: Task, store: Store) -> tuple[Scan, FileFingerprints]:
    """Read the scan of `record`. Raise `ScanError` if its files or reader revision changed."""
    fingerprints = verify_source_unchanged(record, store)
    scans = read_source(task.source, task.config.options)[record.part :]
    if scans and record.estimate and record.estimate.has_older_revision:
        scans[0] = read_older_revision(scans[0], task, record.part, record.estimate) or scans[0]
    if not scans or (record.estimate and record.estimate.revision != scans[0].revision):
        raise issue_types.OUT_OF_DATE.create_error(
            "this version reads the file differently; measure it again"
        )
    return scans[0], fingerprints


def read_older_revision(scan: Scan, task: Task, part: int, stored: StoredEstimate) -> Scan | None:
    """Return `scan` with the A-scans that `stored` was estimated from, or None if it cannot be.

    That is possible if the only change in the reader is that it now cuts a border off the image.
    The rows above and below the B-scan stay cut off, since they may show a patient's name.
    """
    window, (_, row_count, column_count) = scan.window, scan.frames.shape
    if scan.cut_from is None or column_count < _MIN_WIDTH_FRACTION * window.source_columns:
        return None
    read_options = task.source.read_options
    uncropped_options = read_options.model_copy(
        update={"crop": (0, 0, window.source_columns, window.source_rows)}
    )
    with suppress(ScanError):
        original = read_source(
            replace(task.source, read_options=uncropped_options), task.config.options
        )[part]
        restored = original.cut(window.top, window.top + row_count, 0, window.source_columns)
        # The stored fovea's column counts from the edge that remains after padding is trimmed.
        before, after = (
            preprocess_scan(candidate, read_options) for candidate in (original, restored)
        )
        has_same_columns = (
            before.window.left == after.window.left
            and before.frames.shape[2] == after.frames.shape[2]
        )
        if has_same_columns and original.revision == stored.revision:
            return restored
    return None


def analyse_stored_estimate(
    scan: Scan,
    task: Task,
    stored: StoredEstimate,
    directory: ScanDirectory,
    runtime: Runtime,
    detect_fovea: bool = True,
) -> Analysis:
    """Load the arrays of `stored` from `directory`, and return their analysis on `scan`."""
    path = directory.get_arrays_path(stored)
    if not arrays.is_complete_archive(path):
        raise CorruptFileError(path)
    estimate = replace(arrays.load_estimate(path), fovea=stored.fovea and Fovea(*stored.fovea))
    steps = get_step_set(task.config)
    analysis = analyse_scan(scan, task.source.read_options, steps, runtime, estimate, detect_fovea)
    analysis.estimate_key, analysis.replaced_accepted = stored.key, stored.replaced_accepted
    analysis.predates_assumed_fovea = stored.predates_assumed_fovea
    return analysis


def restore_lumens(analysis: Analysis, task: Task, directory: ScanDirectory) -> None:
    """Load the cached lumen masks whose key matches the current boundaries, if there are any."""
    for cache, key in _iter_lumen_cache_keys(analysis, task):
        path = directory.get_lumens_path(task.config.method, cache.quantifier.name)
        cache.packed_lumens |= arrays.load_lumens(path, key)


def save_lumens(analysis: Analysis, task: Task, directory: ScanDirectory) -> None:
    for cache, key in _iter_lumen_cache_keys(analysis, task):
        path = directory.get_lumens_path(task.config.method, cache.quantifier.name)
        arrays.save_lumens(path, key, cache.packed_lumens)


def _iter_lumen_cache_keys(analysis: Analysis, task: Task) -> Iterator[tuple[ProfileCache, str]]:
    """Yield each profile cache that has a costly segmenter, with the cache key of its masks."""
    for cache in analysis.profile_caches:
        if (segmenter := cache.segmenter) and segmenter.costly:
            steps = (segmenter, cache.quantifier)
            try:
                step_versions = CacheValidator(task).list_step_versions(*steps)
            except ScanError:
                continue
            corrections = analysis.edits.corrections if analysis.edits else []
            options = [step.options for step in steps]
            yield (
                cache,
                hash_values(
                    analysis.estimate_key,
                    corrections,
                    analysis.outputs.infer,
                    analysis.lateral_factor,
                    step_versions,
                    options,
                ),
            )
