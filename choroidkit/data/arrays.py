"""The array and row types that steps exchange, and thread-safe reading of NumPy files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pixels = NDArray[np.uint8]
Value = str | int | float | None
Row = dict[str, Value]

# NumPy parses each array's header with `ast`, which Python 3.11 cannot run in two threads at once.
_NUMPY_FILE_LOCK = Lock()


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, Array]]:
    """Yield the arrays of the `.npz` file at `path`. Each is read when it is accessed."""
    with _NUMPY_FILE_LOCK, np.load(path) as archive:
        yield archive


def open_npy(path: Path) -> Array:
    """Return a read-only memory map of the `.npy` file at `path`."""
    with _NUMPY_FILE_LOCK:
        array: Array = np.load(path, mmap_mode="r")
    return array
