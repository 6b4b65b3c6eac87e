"""Resolve the paths that users type, and relocate stored paths after a study is moved."""

import os
import unicodedata
from pathlib import Path


def resolve_user_path(text: str, base_directory: Path) -> Path:
    """Return the absolute path for `text`, from a list or a pipeline file in `base_directory`.

    `text` may use either kind of slash, and either Unicode normalisation form (NFC or NFD).
    """
    literal_path = Path(os.path.abspath(base_directory / os.path.expanduser(text)))
    if os.path.exists(literal_path):
        return literal_path
    path = Path(os.path.abspath(base_directory / os.path.expanduser(text.replace("\\", "/"))))
    if str(path).isascii():
        return path
    resolved = Path(path.anchor)
    for part in path.parts[1:]:
        spellings = (part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part))
        resolved /= next(
            (spelling for spelling in spellings if os.path.exists(resolved / spelling)), part
        )
    return resolved


def relocate_path(path: Path, old_directory: Path, new_directory: Path) -> Path:
    """Return the location of `path` after its results directory has moved.

    A path under the parent of `old_directory` moves to the parent of `new_directory`, unless it
    exists only at its old location.
    """
    if old_directory.parent == new_directory.parent or not path.is_relative_to(
        old_directory.parent
    ):
        return path
    moved_path = new_directory.parent / path.relative_to(old_directory.parent)
    return moved_path if os.path.exists(moved_path) or not os.path.exists(path) else path


def format_portable_path(path: Path, results_directory: Path) -> str:
    """Return `path` in POSIX form, relative to `results_directory` if under the same parent.

    The scans and their results can then be moved together.
    """
    if path.is_relative_to(results_directory.parent):
        return Path(os.path.relpath(path, results_directory)).as_posix()
    return path.as_posix()
