"""SHA-256 of values and of files."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path
from typing import Any

# A file's size in bytes, and its mtime and ctime in nanoseconds.
Signature = tuple[int, int, int]


def hash_values(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()


def get_file_signature(path: Path) -> Signature:
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_hash(path: Path) -> str:
    """Compute a file's SHA-256. Recent hashes are cached until the file's size or times change.

    Args:
        path: The file to hash.

    Returns:
        The hexadecimal digest.

    Raises:
        OSError: The file cannot be read.
    """
    return _hash_file_cached(path, get_file_signature(path))


@lru_cache(maxsize=16)
def _hash_file_cached(path: Path, signature: Signature) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
