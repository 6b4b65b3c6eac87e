"""Atomic file writes."""

import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from choroidkit.errors import ChoroidkitError, describe

PARTIAL_SUFFIX = ".partial"


class WriteError(ChoroidkitError):
    """A file could not be written. Its previous content is unchanged."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} and run the command again. Finished work is kept"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    temporary_path = path.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    with wrap_write_errors(path):
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            _replace_with_retries(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def wrap_write_errors(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and convert an `OSError` to a `WriteError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise create_write_error(path, error) from error


def create_write_error(path: Path, error: OSError) -> WriteError:
    is_locked = isinstance(error, PermissionError) and path.exists()
    advice = "close it in Excel or any other program" if is_locked else "put that right"
    return WriteError(f"{path}: cannot be written ({describe(error)}); {advice}")


def _replace_with_retries(temporary_path: Path, path: Path) -> None:
    # On Windows, a reader or a virus scanner blocks the move for as long as it has the file open.
    for _ in range(10):
        with suppress(PermissionError):
            temporary_path.replace(path)
            return
        time.sleep(0.05)
    temporary_path.replace(path)


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write a file atomically, and create its parent directories.

    Args:
        path: The file to create or replace.
        content: Bytes, or text to encode as UTF-8.

    Raises:
        ChoroidkitError: The file cannot be written. Its previous content is unchanged.
    """
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
