"""Bounds-checked reads from a binary file. Each length is validated before allocation."""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from choroidkit import Array, ScanError


class FileSpan:
    """A named byte range of a file. It holds no open handle, so it is thread-safe."""

    def __init__(
        self, path: Path, name: str = "the file", start: int = 0, size: int | None = None
    ) -> None:
        self.path, self.name, self.start = path, name, start
        self.size = path.stat().st_size if size is None else size

    def slice(self, name: str, offset: int, size: int) -> "FileSpan":
        """Return the `size` bytes at `offset` in this span. `name` is used in error messages."""
        if offset < 0 or size < 0 or offset + size > self.size:
            raise ScanError(
                f"truncated or damaged: {name} needs bytes {offset} to {offset + size}, "
                f"but {self.name} has {self.size}"
            )
        return FileSpan(self.path, name, self.start + offset, size)

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.start)
            content = file.read(self.size)
        if len(content) < self.size:
            raise ScanError("the file became shorter while it was being read")
        return content

    def unpack(self, struct_format: str, offset: int) -> tuple[Any, ...]:
        """Return the little-endian values at `offset`. `struct_format` has no byte-order prefix."""
        span = self.slice("a header field", offset, struct.calcsize(f"<{struct_format}"))
        return struct.unpack(f"<{struct_format}", span.read())

    def read_text(self, offset: int, size: int) -> str:
        """Return the null-terminated Latin-1 string in the `size` bytes at `offset`."""
        return str(self.unpack(f"{size}s", offset)[0].split(b"\0")[0].decode("latin-1").strip())

    def read_image(self, index: int, dtype: str, row_count: int, column_count: int) -> Array:
        """Return image `index`, treating this span as contiguous images of equal size."""
        image_bytes = row_count * column_count * np.dtype(dtype).itemsize
        content = self.slice(f"frame {index}", index * image_bytes, image_bytes).read()
        return np.frombuffer(content, dtype).reshape(row_count, column_count)


def parse_optional_size(value: float) -> float | None:
    """Return None if `value` is 0, which devices write for an unknown size."""
    return None if value == 0 else float(value)
