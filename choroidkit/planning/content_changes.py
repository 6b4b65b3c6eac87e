"""Update the read options that were given for one scan when its file's content changes."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from choroidkit.data.read_options import Reading, format_flag
from choroidkit.errors import UsageError
from choroidkit.inputs.source import Source
from choroidkit.io.messages import logger
from choroidkit.planning.plan import SourceFinder, build_plan, group_source_settings
from choroidkit.settings import precedence
from choroidkit.settings.precedence import FOVEA_OPTIONS, GROUPING_OPTIONS, remove_read_options
from choroidkit.store.cache_validation import compute_content_hash, fingerprint_files
from choroidkit.store.store import RequestedJobs, Store

_NO_OPTIONS = Reading()


def apply_content_changes(
    stored: RequestedJobs, store: Store, finder: SourceFinder, input_paths: Collection[Path] = ()
) -> RequestedJobs:
    """Return `stored` with each scan's specific read options moved to the file with its content.

    An option is specific unless a job with several scans gives the same value through a directory
    or a list. A scan with unknown content loses its specific fovea.

    Args:
        stored: The jobs and settings before this run.
        store: The results directory, which is only read.
        finder: The run's source discovery.
        input_paths: Scans to check even if they have no specific options yet.
    """
    distinct_options = {group.reading for group in stored.scan_settings}
    has_fovea = any(options.given().keys() & FOVEA_OPTIONS for options in distinct_options)
    if not (len(distinct_options) > 1 or has_fovea or input_paths or stored.content_hashes):
        return stored
    tracker = _ContentTracker(stored, store, finder)
    if stored.content_hashes or any(map(tracker.has_changed, tracker.iter_candidates(input_paths))):
        return tracker.move_options()
    return stored


class _ContentTracker:
    def __init__(self, stored: RequestedJobs, store: Store, finder: SourceFinder) -> None:
        self._stored, self._store, self._finder = stored, store, finder
        self._shared_options = _collect_shared_options(stored, finder)

    def iter_candidates(self, input_paths: Collection[Path]) -> Iterator[Source]:
        """Yield the stored scans that have specific options or are among `input_paths`."""
        for group in self._stored.scan_settings:
            has_specific_options: dict[int, bool] = {}  # by `id`, since hashing a `Reading` is slow
            for entry in group.inputs:
                first_file = (*entry.files, entry.path)[0]
                shared = self._shared_options.get(first_file, _NO_OPTIONS)
                if id(shared) not in has_specific_options:
                    specific = _select_specific_options(group.reading, shared)
                    has_specific_options[id(shared)] = bool(specific.given())
                if has_specific_options[id(shared)] or entry.path in input_paths:
                    yield self._finder.get_source((entry.path, first_file))

    def has_changed(self, source: Source) -> bool:
        return self._load_previous_hash(source.id) not in (None, self._compute_current_hash(source))

    def move_options(self) -> RequestedJobs:
        plan = build_plan(self._stored, self._store, self._finder)
        table = dict(plan.stored_settings)
        # By source id, the new hash of each stored scan whose content has changed.
        new_hashes: dict[str, str] = {}
        # By content hash, the id of each scan whose file no longer has that content.
        origin_ids: dict[str, str] = {}
        for source_id, (stored_source, _) in table.items():
            source = plan.sources.get(source_id)
            current_hash = source and self._compute_current_hash(source)
            previous_hash = self._load_previous_hash(source_id)
            if previous_hash is None or previous_hash == current_hash:
                continue
            if current_hash:
                new_hashes[source_id] = current_hash
            if current_hash or not os.path.exists(stored_source.files[0]):
                origin_ids[previous_hash] = source_id

        def select_specific_options(source_id: str) -> Reading:
            source, settings = plan.stored_settings[source_id]
            return _select_specific_options(settings.read_options, self._get_shared_options(source))

        for source_id, content_hash in new_hashes.items():
            source, settings = table[source_id]
            removed, added = select_specific_options(source_id), _NO_OPTIONS
            if origin_id := origin_ids.get(content_hash):
                added = select_specific_options(origin_id)
                _log_moved_options(added, table[origin_id][0], source)
            else:
                _log_replaced_content(removed, source)
                removed = _select_options(removed, FOVEA_OPTIONS)
            names = removed.given()
            read_options = remove_read_options(settings.read_options, names).updated(
                _select_options(self._get_shared_options(source), names).updated(added)
            )
            table[source_id] = source, replace(settings, read_options=read_options)

        # A new file may have the previous content of a changed one, as after shifting names by one.
        for source_id in plan.sources.keys() - table.keys() if new_hashes else ():
            source = plan.sources[source_id]
            origin_id = origin_ids.get(self._compute_current_hash(source) or "")
            if origin_id and origin_id in new_hashes:
                origin, settings = plan.stored_settings[origin_id]
                added = select_specific_options(origin_id)
                _log_moved_options(added, origin, source)
                read_options = settings.read_options.updated(plan.settings[source_id].read_options)
                table[source_id] = (
                    source,
                    replace(settings, read_options=read_options.updated(added)),
                )

        pending_hashes = {
            source_id: content_hash
            for source_id, content_hash in {**self._stored.content_hashes, **new_hashes}.items()
            if self._load_measured_hash(source_id) not in (None, content_hash)
        }
        return self._stored._replace(
            scan_settings=group_source_settings(table.values()), content_hashes=pending_hashes
        )

    def _get_shared_options(self, source: Source) -> Reading:
        return self._shared_options.get(source.files[0], _NO_OPTIONS)

    def _load_measured_hash(self, source_id: str) -> str | None:
        fingerprints = self._store.get_scan_directory(source_id).load_state().stamps
        return compute_content_hash(fingerprints, 0) if fingerprints else None

    def _load_previous_hash(self, source_id: str) -> str | None:
        """Return the hash of the content that the stored settings describe, if it is known."""
        return self._stored.content_hashes.get(source_id) or self._load_measured_hash(source_id)

    def _compute_current_hash(self, source: Source) -> str | None:
        """Return the content hash of the files of `source`, or None if they are unreadable."""
        if source.files and not source.is_unreachable:
            with suppress(OSError):  # reading the source will report the error
                state = self._store.get_scan_directory(source.id).load_state()
                return compute_content_hash(fingerprint_files(source.files, state), 0)
        return None


def _collect_shared_options(stored: RequestedJobs, finder: SourceFinder) -> Mapping[Path, Reading]:
    """Return the options that directories and lists of several scans give, by scan's first file."""
    options_by_file: dict[Path, Reading] = {}
    for job in stored.jobs:
        try:
            sources = finder.search(job).sources
        except UsageError:  # the plan reports it
            continue
        named_paths = {entry.path for entry in job.inputs}
        # By the `id` of the previous options, which are retained so that it is not reused.
        merged_options = {id(_NO_OPTIONS): (_NO_OPTIONS, job.reading)}
        for source in sources if len(sources) > 1 else ():
            if source.files and source.path not in named_paths:
                previous = options_by_file.get(source.files[0], _NO_OPTIONS)
                if id(previous) not in merged_options:
                    merged = precedence.inherit_read_options(previous, job)
                    merged_options[id(previous)] = previous, merged if job.inherits else job.reading
                options_by_file[source.files[0]] = merged_options[id(previous)][1]
    return options_by_file


def _select_options(read_options: Reading, names: Collection[str]) -> Reading:
    return remove_read_options(read_options, read_options.given().keys() - set(names))


def _select_specific_options(read_options: Reading, shared: Reading) -> Reading:
    """Return the `read_options` that differ from `shared`, except those that group files."""
    names = {name for name, _ in read_options.given().items() - shared.given().items()}
    return _select_options(read_options, names - GROUPING_OPTIONS)


def _format_flags(read_options: Reading) -> str:
    return ", ".join(map(format_flag, read_options.given()))


def _log_moved_options(read_options: Reading, origin: Source, target: Source) -> None:
    if flags := _format_flags(read_options):
        logger.info(f"{target.path} was {origin.path}, and keeps its {flags}.")


def _log_replaced_content(specific: Reading, source: Source) -> None:
    if flags := _format_flags(_select_options(specific, FOVEA_OPTIONS)):
        logger.warning(f"{source.path} has changed, so its earlier {flags} no longer applies.")
    if flags := _format_flags(remove_read_options(specific, FOVEA_OPTIONS)):
        logger.warning(
            f"{source.path} has changed, and keeps its {flags}. --unset NAME removes one."
        )
