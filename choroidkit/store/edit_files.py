"""Store graders' edits: one file for each grader and scan content, which no run overwrites."""

import datetime
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from choroidkit.data import issue_types
from choroidkit.edits import adjudication
from choroidkit.edits.actions import AcceptAction, Edits
from choroidkit.errors import ChoroidkitError, ScanError, UsageError
from choroidkit.io.atomic import write_atomically
from choroidkit.io.hashing import hash_values
from choroidkit.settings.processing_config import ProcessingConfig

DEFAULT_GRADER = "default"
_FILENAME_PATTERN = re.compile(r"[0-9a-f]{12}\..+\.json")


class ConflictError(ChoroidkitError):
    """The edits' revision differs from the one that the caller loaded."""


class EffectiveEdits(NamedTuple):
    edits: Edits | None
    # True if the only edits were made before the source file changed.
    has_outdated_edits: bool

    @property
    def hash(self) -> str:
        if self.edits:
            return hash_values(self.edits.model_dump(mode="json"))
        return "set aside" if self.has_outdated_edits else ""


def validate_grader_name(name: str) -> str:
    """Return `name` stripped. It becomes part of a filename, and is compared without case."""
    if not re.fullmatch(r"\w[\w .-]{0,39}", name.strip()):
        raise UsageError(f"'{name}': a grader's name is up to 40 letters, digits, spaces or . _ -")
    return name.strip()


def get_utc_timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="microseconds")


class EditFiles:
    """The edit files of one scan."""

    def __init__(self, directory: Path, lock_path: Path) -> None:
        self.directory, self._lock_path = directory, lock_path

    def list_files(self) -> list[Path]:
        paths = self.directory.iterdir() if self.directory.is_dir() else ()
        return sorted(path for path in paths if _FILENAME_PATTERN.fullmatch(path.name))

    def load_all(self) -> list[Edits]:
        return list(map(_load_edits, self.list_files()))

    def load_readable(self) -> list[Edits]:
        """Like `load_all`, but return no edits if a file is corrupt, so other scans proceed."""
        try:
            return self.load_all()
        except ScanError:
            return []

    def load_for_grader(self, grader: str, content: str) -> Edits:
        path = self._get_path(grader, content)
        return _load_edits(path) if path.exists() else Edits(grader=grader, content=content)

    def load_effective(self, content: str, config: ProcessingConfig) -> EffectiveEdits:
        if not config.edits:
            return EffectiveEdits(None, False)
        candidates = self.load_all()
        if name := (config.grader or "").casefold():
            candidates = [edits for edits in candidates if edits.grader.casefold() == name]
        effective = adjudication.resolve_effective_edits(
            [edits for edits in candidates if edits.content == content]
        )
        return EffectiveEdits(
            effective, not effective and any(edits.active_actions for edits in candidates)
        )

    def has_accepted(self, estimate_key: str) -> bool:
        """Return True if any grader accepted `estimate_key`, or a corrupt file may say so."""
        try:
            verdicts = [edits.verdict for edits in self.load_all()]
        except ScanError:
            return True
        return any(
            isinstance(verdict, AcceptAction) and verdict.estimate_key == estimate_key
            for verdict in verdicts
        )

    def update(
        self, grader: str, content: str, revision: int, change: Callable[[Edits], Edits]
    ) -> None:
        """Apply `change` to `grader`'s edits and save them.

        Raise `ConflictError` unless they are still at `revision`.
        """
        from filelock import FileLock

        with FileLock(self._lock_path):
            edits = self.load_for_grader(grader, content)
            if edits.revision != revision:
                raise ConflictError(
                    "This scan was changed in another tab. That version is shown now."
                )
            edits = change(edits).model_copy(
                update={"revision": revision + 1, "saved": get_utc_timestamp()}
            )
            write_atomically(self._get_path(grader, content), edits.model_dump_json())

    def import_edits(self, edits: Edits) -> None:
        """Copy `edits` here, unless the grader has newer ones. Back up the older of the two."""
        existing = self.load_for_grader(edits.grader, edits.content)
        path = self._get_path(edits.grader, edits.content)
        if existing != edits and existing.actions:
            older = min(existing, edits, key=lambda version: version.saved)
            backup_path = path.with_suffix(f".{older.revision}.earlier")
            write_atomically(backup_path, older.model_dump_json())
        if existing.saved < edits.saved:
            write_atomically(path, edits.model_dump_json())

    def remove(self, edits: Edits) -> None:
        self._get_path(edits.grader, edits.content).unlink(missing_ok=True)

    def _get_path(self, grader: str, content: str) -> Path:
        # The filename has the content hash, so edits to a changed file never replace older ones.
        return self.directory / f"{content[:12]}.{grader.casefold()}.json"


def _load_edits(path: Path) -> Edits:
    try:
        return Edits.model_validate_json(path.read_bytes())
    except ValidationError:
        raise ScanError(issue_types.EDITS_DAMAGED.create(path=path)) from None
