"""Output directories, in which a manifest distinguishes a command's files from the user's."""

import itertools
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from choroidkit.errors import UsageError
from choroidkit.io.atomic import replace_atomically, wrap_write_errors, write_atomically
from choroidkit.io.messages import logger
from choroidkit.io.migrations import find_format_1_outputs


class OutputDirectory:
    """The files that `command` has written under the directory `path`.

    An untracked file is never replaced or deleted. A tracked file that the user has modified is
    renamed first, with a warning. Names are POSIX paths relative to `path`.

    Attributes:
        written_names: The names that this instance has written.
    """

    def __init__(self, path: Path, command: str) -> None:
        self.path, self._command = path, command
        self._manifest_path = path / f".choroidkit-{command}.ledger"
        self.written_names: set[str] = set()
        self._load_manifest()

    def _load_manifest(self) -> None:
        # Each file's last two checksums, since a run may be killed between recording a checksum
        # and replacing the file. An empty list marks a claimed name, whose content is not checked.
        self._checksums: dict[str, list[str]] = {}
        if self._manifest_path.exists():
            for name, checksum in _iter_manifest_entries(self._manifest_path):
                self._checksums[name] = (
                    [*self._checksums.get(name, [])[-1:], checksum] if checksum else []
                )
        else:
            self._checksums = {
                name: [] for name in sorted(find_format_1_outputs(self.path, self._command))
            }

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise `UsageError` if any of `names` exists and is not tracked."""
        _check_is_directory(self.path)
        for name in names:
            if os.path.lexists(self.path / name) and not self.is_tracked(name):
                self._load_manifest()  # another run may have written it a moment ago
                if not self.is_tracked(name):
                    raise UsageError(
                        f"{self.path}: holds '{name}', which this command did not write; move it "
                        "away, or choose another --out"
                    )

    def is_tracked(self, name: str) -> bool:
        """Return True if `name` is in the manifest, or inside a claimed directory."""
        return name in self._checksums or self._checksums.get(name.split("/")[0]) == []

    def claim(self, names: Iterable[str]) -> None:
        """Permanently reserve files or directories that the command writes without this class."""
        names = list(names)
        self.check_writable(names)
        for name in names:
            if self._checksums.get(name) != [] or not self._manifest_path.exists():
                self._record_checksum(name, "")

    def track_existing(self, names: Iterable[str]) -> None:
        """Add those of `names` that are existing files to the manifest."""
        for name in names:
            if name not in self._checksums and (self.path / name).is_file():
                self._record_checksum(name, _compute_checksum(self.path / name))

    def is_unchanged(self, name: str) -> bool:
        """Return True if the file `name` exists and matches a recorded checksum."""
        path = self.path / name
        return path.is_file() and _compute_checksum(path) in self._checksums.get(name, ())

    @contextmanager
    def create_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path, which atomically becomes `name` if the block succeeds."""
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise ValueError(f"'{name}' is not a relative path inside {self.path}")
        self.check_writable([name])
        with replace_atomically(self.path / name) as temporary_path:
            yield temporary_path
            self._back_up_if_modified(name)
            checksum = _compute_checksum(temporary_path)
            if self._checksums.get(name, [])[-1:] != [checksum]:
                self._record_checksum(name, checksum)
        self.written_names.add(name)

    def write(self, name: str, content: bytes | str) -> None:
        with self.create_file(name) as path:
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def remove(self, name: str) -> None:
        """Delete the file `name` if it is tracked. If the user has modified it, rename it."""
        if name in self._checksums:
            with wrap_write_errors(self.path / name):
                self._back_up_if_modified(name)
                (self.path / name).unlink(missing_ok=True)
            del self._checksums[name]
            self.compact_manifest()

    def remove_stale(self, prefix: str = "") -> None:
        """Remove the tracked files that start with `prefix` and are not in `written_names`."""
        for name in [name for name, checksums in self._checksums.items() if checksums]:
            if name.startswith(prefix) and name not in self.written_names:
                self.remove(name)
        if not prefix:
            self.compact_manifest()

    def _back_up_if_modified(self, name: str) -> None:
        path = self.path / name
        if self._checksums.get(name) and path.is_file() and not self.is_unchanged(name):
            backup_names = (
                f"{path.stem} (your changes {count}){path.suffix}" for count in itertools.count(1)
            )
            backup_path = next(
                candidate
                for candidate in map(path.with_name, backup_names)
                if not candidate.exists()
            )
            path.rename(backup_path)
            logger.warning(
                f"{path} had been changed; that version is kept as '{backup_path.name}'."
            )

    def _record_checksum(self, name: str, checksum: str) -> None:
        if not self._manifest_path.exists() and self._checksums:
            self.compact_manifest()
        path = self.path / name
        # The existing file's checksum must stay valid until the new file has replaced it.
        existing_checksums = [_compute_checksum(path)] if checksum and path.is_file() else []
        self._checksums[name] = [*existing_checksums, checksum] if checksum else []
        with (
            wrap_write_errors(self._manifest_path),
            self._manifest_path.open("a", encoding="utf-8") as file,
        ):
            file.writelines(
                _format_manifest_entry(name, value) for value in [*existing_checksums, checksum]
            )

    def compact_manifest(self) -> None:
        """Rewrite the manifest without its superseded entries."""
        if self._checksums:
            entries = (
                (name, checksum)
                for name, checksums in self._checksums.items()
                for checksum in checksums or [""]
            )
            write_atomically(
                self._manifest_path, "".join(itertools.starmap(_format_manifest_entry, entries))
            )
        else:
            self._manifest_path.unlink(missing_ok=True)


@contextmanager
def hold_lock(lock_path: Path, log_wait: bool = True) -> Iterator[None]:
    """Exclude other threads and processes. The thread that holds the lock may take it again.

    The system releases the lock if the process is killed.
    """
    from filelock import FileLock, Timeout

    with wrap_write_errors(lock_path):
        lock = FileLock(lock_path.resolve(), is_singleton=True)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if log_wait:
                logger.info(f"Waiting for another run to finish with {lock_path.parent}")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def lock_output_directory(path: Path, command: str) -> Iterator[OutputDirectory]:
    """Wait for other commands that write to `path`, then load the manifest of `command`."""
    _check_is_directory(path)
    with hold_lock(path / ".choroidkit.lock"):
        yield OutputDirectory(path, command)


def claim_folder(path: Path, names: Iterable[str], command: str = "plugin") -> None:
    """Create an output directory, and reserve names in it for a command.

    The call waits for any command that has locked the directory. It holds the lock only until it
    returns.

    Args:
        path: The output directory.
        names: The files and subdirectories that the command will write. Scan searches skip them.
        command: The command's name. A later call with the same name may claim `names` again.

    Raises:
        UsageError: `path` is a file, or one of `names` exists and `command` did not write it.
        ChoroidkitError: The directory cannot be written.
    """
    with lock_output_directory(path, command) as output_directory:
        output_directory.claim(names)


def find_generated_paths(directory: Path, entry_names: Iterable[str]) -> set[Path]:
    """Return the paths that any command wrote under `directory`, which lists `entry_names`."""
    names = find_format_1_outputs(directory)
    for entry_name in entry_names:
        if entry_name.startswith(".choroidkit-") and entry_name.endswith(".ledger"):
            names |= {name for name, _ in _iter_manifest_entries(directory / entry_name)}
    return {directory / name for name in names}


def _check_is_directory(path: Path) -> None:
    if path.exists() and not path.is_dir():
        raise UsageError(f"{path}: is a file, not a folder; choose another --out")


def _compute_checksum(path: Path) -> str:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            checksum = zlib.crc32(block, checksum)
        return f"{file.tell()}-{checksum:08x}"


def _format_manifest_entry(name: str, checksum: str) -> str:
    return "\n" + json.dumps([name, checksum])


def _iter_manifest_entries(manifest_path: Path) -> Iterator[tuple[str, str]]:
    for line in manifest_path.read_bytes().splitlines():
        with suppress(ValueError, TypeError):  # a line truncated by a killed run
            name, checksum = json.loads(line)
            yield name, checksum
