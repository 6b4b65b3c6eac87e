"""Recognise a renamed scan list, so that it keeps the settings of its previous name."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from choroidkit.errors import UsageError
from choroidkit.planning.plan import SourceFinder
from choroidkit.settings.job import InputEntry, Job
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task


def copy_jobs_of_renamed_lists(
    jobs: Sequence[Job], inputs: Sequence[InputEntry], store: Store
) -> list[Job]:
    """Return `jobs`, each followed by a copy for any list in `inputs` that is its list renamed.

    A new list is a missing one renamed if it names over half of that list's measured scans. The
    original job stays, since it retains the results of the scans that the new list omits.
    """
    stored_paths = {entry.path for job in jobs for entry in job.inputs}
    new_entries = [entry for entry in inputs if entry.path not in stored_paths]
    missing_paths = {path for path in stored_paths if new_entries and not os.path.lexists(path)}
    previous_files = _load_listed_files(missing_paths, store) if missing_paths else {}
    current_files = _find_listed_files(new_entries) if previous_files else {}
    new_paths = {
        previous_path: path
        for previous_path, measured_files in previous_files.items()
        for path, files in current_files.items()
        if 2 * len(measured_files & files) > len(measured_files)
    }
    updated_jobs = []
    for job in jobs:
        updated_jobs.append(job)
        if renamed_inputs := tuple(
            entry.model_copy(update={"path": new_paths[entry.path]})
            for entry in job.inputs
            if entry.path in new_paths
        ):
            updated_jobs.append(job.model_copy(update={"inputs": renamed_inputs}))
    return updated_jobs


def _load_listed_files(list_paths: Collection[Path], store: Store) -> dict[Path, set[Path]]:
    """Return the first file of each measured scan of `list_paths`, by the path of its list."""
    files_by_list: dict[Path, set[Path]] = defaultdict(set)
    for directory in store.iter_scan_directories():
        for record in directory.load_valid_records():
            source = Task.from_record(record).source
            if source.list_path and source.list_path in list_paths:
                files_by_list[source.list_path].update(source.files[:1])
    return files_by_list


def _find_listed_files(entries: Iterable[InputEntry]) -> dict[Path, set[Path]]:
    """Return the files of the scans that the lists among `entries` name, by the list's path."""
    try:
        # The run's own finder would cache this result, and then skip its strict search.
        sources = SourceFinder().search(Job(inputs=tuple(entries))).sources
    except UsageError:  # the strict search reports it
        return {}
    files_by_list: dict[Path, set[Path]] = defaultdict(set)
    for source in sources:
        if source.list_path:
            files_by_list[source.list_path].update(source.files)
    return files_by_list
