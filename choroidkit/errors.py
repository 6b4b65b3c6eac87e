"""Errors whose message is meant for the user, and is shown without a traceback."""

import errno
from pathlib import Path


class ChoroidkitError(Exception):
    """An error that stops the command or the API call."""


class UsageError(ChoroidkitError):
    """An argument, an option or a user's file of settings is invalid."""


class TableError(UsageError):
    """A user's table is invalid.

    Attributes:
        path: The table's file.
        position: The row or cell at fault, such as `row 2`. Empty for the whole table.
        detail: The message without `path`.
    """

    def __init__(self, path: Path, reason: str, position: str = "") -> None:
        super().__init__(path, reason, position)
        self.path, self.position = path, position
        self.detail = f"{position}: {reason}" if position else reason

    def __str__(self) -> str:
        return f"{self.path}{',' if self.position else ':'} {self.detail}"


class ScanError(ChoroidkitError):
    """One scan cannot be measured, and the run continues. The message is its row's `reason`."""


class NotAScanError(ScanError):
    """A valid file of another kind, such as a photograph. A directory search skips it."""


class DeclinedError(ScanError):
    """An estimator found nothing to measure. A grader can still draw the boundaries."""


def is_access_error(error: BaseException | None) -> bool:
    """Return True if `error` or a cause of it is a failure to access a file, not bad content."""
    while error is not None:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            return True
        error = error.__cause__
    return False


def describe(error: BaseException) -> str:
    """Format an exception as a single line.

    Args:
        error: Any exception.

    Returns:
        The message of a `ChoroidkitError`, the system's text for an `OSError`, and otherwise the
        exception's type and message.
    """
    if isinstance(error, ChoroidkitError):
        text = str(error)
    elif isinstance(error, OSError) and error.strerror:
        text = error.strerror
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())
