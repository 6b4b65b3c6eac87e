"""Identify excluded sources by fingerprints, so that the store does not retain their names."""

from collections.abc import Collection
from contextlib import suppress

from choroidkit.inputs.source import Source
from choroidkit.io.hashing import hash_values
from choroidkit.io.paths import format_portable_path
from choroidkit.store.cache_validation import FileFingerprints, fingerprint_files
from choroidkit.store.store import Store


def compute_path_fingerprints(source: Source, store: Store) -> set[str]:
    """Return hashes of the source's paths, which do not change when the study is moved."""
    return {
        hash_values(format_portable_path(path, store.path))
        for path in source.files or [source.path]
    }


def compute_content_fingerprints(fingerprints: FileFingerprints) -> set[str]:
    """Return each file's size and hash, which do not change when the file is renamed."""
    return {f"{size} {sha}" for size, _, _, sha in fingerprints.values()}


def get_current_fingerprints(source: Source, store: Store) -> FileFingerprints:
    """Return the source files' fingerprints, or the stored ones if the files cannot be read."""
    state = store.get_scan_directory(source.id).load_state()
    with suppress(OSError):
        return fingerprint_files(source.files, state)
    return state.stamps


class ExclusionFilter:
    """A predicate that is True for a source whose paths or contents are all in `fingerprints`."""

    def __init__(self, fingerprints: Collection[str], store: Store) -> None:
        self._fingerprints, self._store = set(fingerprints), store
        self._sizes = {int(entry.split()[0]) for entry in fingerprints if " " in entry}

    def __call__(self, source: Source) -> bool:
        if not self._fingerprints:
            return False
        if compute_path_fingerprints(source, self._store) <= self._fingerprints:
            return True
        with suppress(OSError):  # hash only files whose size matches
            if source.files and all(file.stat().st_size in self._sizes for file in source.files):
                state = self._store.get_scan_directory(source.id).load_state()
                fingerprints = fingerprint_files(source.files, state)
                return compute_content_fingerprints(fingerprints) <= self._fingerprints
        return False
