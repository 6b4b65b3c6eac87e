"""Move edits and estimates by content hash when a file is renamed, moved or swapped."""

from collections.abc import Iterator
from contextlib import suppress

from choroidkit.data import issue_types
from choroidkit.data.issues import has_type
from choroidkit.errors import ScanError
from choroidkit.inputs.source import Source, split_scan_id
from choroidkit.io.messages import logger
from choroidkit.planning.scope import RunScope
from choroidkit.planning.staleness import StalenessReport
from choroidkit.store.cache_validation import (
    CacheValidator,
    FileFingerprints,
    compute_content_hash,
    fingerprint_files,
)
from choroidkit.store.scan_directory import ScanDirectory
from choroidkit.store.schema import ResultKey, StoredEstimate
from choroidkit.store.store import Store


class _ContentIndex:
    """The current content hashes of the sources in `report`. Files are hashed on demand."""

    def __init__(
        self, report: StalenessReport, store: Store, scope: RunScope | None = None
    ) -> None:
        self._store, self._scope = store, scope
        sources = (task.source for task in report.tasks.values())
        self.sources = {source.id: source for source in sources if not source.error_message}
        self._fingerprints: dict[str, FileFingerprints] = {}
        self._sources_by_hash: dict[int, dict[str, Source]] = {}
        # Among copies of a file, one with no current result is most likely the moved file.
        self._stale_ids = {key.scan_id for key in report.stale}

    def hash_source(self, source: Source, part: int) -> str:
        if source.id not in self._fingerprints:
            self._fingerprints[source.id] = {}
            with suppress(OSError):  # reading the source will report the error
                self._fingerprints[source.id] = fingerprint_files(
                    source.files, self._store.get_scan_directory(source.id).load_state()
                )
        return compute_content_hash(self._fingerprints[source.id], part)

    def hash_scan(self, scan_id: str) -> str | None:
        source_id, part = split_scan_id(scan_id)
        return (
            self.hash_source(self.sources[source_id], part) if source_id in self.sources else None
        )

    def find_source(self, content_hash: str, part: int) -> Source | None:
        """Return the source in scope whose scan `part` has `content_hash`, or None."""
        if part not in self._sources_by_hash:
            ordered_sources = sorted(
                self.sources.values(), key=lambda source: source.id in self._stale_ids
            )
            self._sources_by_hash[part] = {
                self.hash_source(source, part): source for source in ordered_sources
            }
        match = self._sources_by_hash[part].get(content_hash)
        return (
            match if match and (self._scope is None or self._scope.has_source(match.id)) else None
        )


def relocate_moved_scans(report: StalenessReport, scope: RunScope, store: Store) -> bool:
    """Move estimates and edits to the scans that now have their content.

    Returns:
        True if anything moved, in which case `report` is out of date.
    """
    content_index = _ContentIndex(report, store, scope)
    changed_ids = {
        key.scan_id for key, cause in report.stale.items() if cause.type == issue_types.FILE_CHANGED
    }
    # A source that is inaccessible but not missing has not moved.
    inaccessible_ids = {
        key.scan_id
        for key, unreachable in report.retained.items()
        if not has_type(unreachable.source.error_message, issue_types.FILE_MISSING)
    }
    has_moved_estimates, relocated_paths = False, []
    for directory in store.iter_scan_directories():
        source_id, part = split_scan_id(directory.scan_id)
        if directory.scan_id in inaccessible_ids:
            continue
        is_displaced = source_id in changed_ids or source_id not in content_index.sources
        for estimate in directory.list_all_estimates() if is_displaced else ():
            if (
                new_source := content_index.find_source(estimate.content, part)
            ) and new_source.id != source_id:
                store.get_scan_directory(new_source.get_scan_id(part)).import_estimate(
                    estimate, directory
                )
                key = ResultKey(directory.scan_id, estimate.recipe["method"])
                if key in report.retained or key in report.orphaned:
                    directory.delete_record(key.method)
                has_moved_estimates = True
        for edits in directory.edit_files.load_readable():
            matches_content = edits.content == content_index.hash_scan(directory.scan_id)
            if not matches_content and (
                new_source := content_index.find_source(edits.content, part)
            ):
                store.get_scan_directory(new_source.get_scan_id(part)).edit_files.import_edits(
                    edits
                )
                directory.edit_files.remove(edits)
                relocated_paths.append(new_source.path)
    if relocated_paths:
        logger.info(
            f"Edits have followed {len(set(relocated_paths))} moved file(s), "
            f"such as {relocated_paths[0]}."
        )
    return has_moved_estimates or bool(relocated_paths)


def copy_edits(report: StalenessReport, origin: Store, store: Store, remeasure: bool) -> None:
    """Copy the edits in `origin` to `store`, the results directory of a replay.

    Unless `remeasure` is True, accepted estimates that the current steps would not reproduce are
    copied too.
    """
    content_index = _ContentIndex(report, store)
    for directory in origin.iter_scan_directories():
        part = split_scan_id(directory.scan_id)[1]
        for edits in directory.edit_files.load_readable():
            unchanged_id = (
                directory.scan_id
                if split_scan_id(directory.scan_id)[0] in content_index.sources
                else None
            )
            new_source = None if unchanged_id else content_index.find_source(edits.content, part)
            if target_id := unchanged_id or (new_source and new_source.get_scan_id(part)):
                store.get_scan_directory(target_id).edit_files.import_edits(edits)
                for estimate in (
                    ()
                    if remeasure
                    else _iter_irreproducible_estimates(directory, target_id, report)
                ):
                    store.get_scan_directory(target_id).import_estimate(estimate, directory)


def _iter_irreproducible_estimates(
    directory: ScanDirectory, target_id: str, report: StalenessReport
) -> Iterator[StoredEstimate]:
    """Yield the accepted estimates in `directory` that the task of `target_id` cannot rebuild."""
    for estimate in directory.list_all_estimates():
        task = report.tasks.get(ResultKey(split_scan_id(target_id)[0], estimate.recipe["method"]))
        with suppress(ScanError):
            is_accepted = directory.edit_files.has_accepted(estimate.key)
            if task and is_accepted:
                key = CacheValidator(task).compute_estimate_key(estimate.content, estimate.revision)
                if key != estimate.key or estimate.has_older_revision:
                    yield estimate
