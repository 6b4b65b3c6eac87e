"""The `--pattern` and `--reader` with which earlier runs grouped a directory's files into scans."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from choroidkit.data.read_options import Reading
from choroidkit.inputs.source import Source
from choroidkit.io.hashing import file_hash
from choroidkit.settings.job import Job
from choroidkit.settings.precedence import GROUPING_OPTIONS, remove_read_options
from choroidkit.store.store import Store

# The grouping options of each directory whose files form one scan.
Groupings = dict[Path, Reading]


def load_groupings(scan_settings: Iterable[Job]) -> Groupings:
    """Return the groupings in the stored `scan_settings`."""
    return {
        entry.path: options
        for group in scan_settings
        if (options := _select_grouping_options(group.reading)).given()
        for entry in group.inputs
        if entry.files
    }


def find_moved_groupings(
    scan_settings: Sequence[Job], sources: Iterable[Source], store: Store
) -> Groupings:
    """Return the stored groupings of missing directories, by the new path of each directory.

    A directory is recognised by its first frame, which is one of the ungrouped `sources`.
    """
    groupings = load_groupings(scan_settings)
    missing_sources = (
        Source(entry.path, entry.files)
        for group in scan_settings
        for entry in group.inputs
        if entry.path in groupings and not os.path.exists(entry.path)
    )
    options_by_frame = {
        (name, fingerprint[3]): groupings[source.path]
        for source in missing_sources
        for name, fingerprint in store.get_scan_directory(source.id).load_state().stamps.items()
        if name == source.files[0].name
    }
    frame_names, moved_groupings = {name for name, _ in options_by_frame}, {}
    for path in (source.path for source in sources if source.path.name in frame_names):
        with suppress(OSError):  # reading the source will report the error
            if options := options_by_frame.get((path.name, file_hash(path))):
                moved_groupings[path.parent] = options
    return moved_groupings


def _select_grouping_options(read_options: Reading) -> Reading:
    return remove_read_options(read_options, read_options.given().keys() - GROUPING_OPTIONS)
