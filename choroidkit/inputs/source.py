"""A source: the files that one reader reads together."""

import hashlib
import os
import re
import unicodedata
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from choroidkit.data.read_options import Reading, ReadingOptions


@dataclass(frozen=True)
class Source:
    """The files that one reader reads together, with their read options.

    Attributes:
        path: The file or directory that represents the source in the tables.
        files: The files to read, in order.
        reader: The name of the reader that claimed them.
        read_options: The effective read options.
        list_path: The scan list that names the source.
        columns: The user-defined columns of its row in that list.
        list_read_options: The read options of that row.
        error_message: Why it cannot be read, if discovery already knows.
        is_unreachable: True if the error may be transient, as with an unplugged drive. `path` may
            then be a directory or a scan list.
    """

    path: Path
    files: tuple[Path, ...] = ()
    reader: str | None = None
    read_options: Reading = field(default_factory=Reading)
    list_path: Path | None = None
    columns: dict[str, str] = field(default_factory=dict)
    list_read_options: ReadingOptions = field(default_factory=ReadingOptions)
    error_message: str = ""
    is_unreachable: bool = False

    @cached_property
    def id(self) -> str:
        # One directory can contain several series, so the first file identifies the source.
        first_file = self.files[0] if self.files else self.path
        # The same directory may be reached through a link, or typed in another letter case.
        canonical_path = os.path.normcase(
            os.path.join(os.path.realpath(first_file.parent), first_file.name)
        )
        digest = hashlib.sha256(os.fsencode(canonical_path)).hexdigest()[:10]
        stem = unicodedata.normalize("NFC", self.path.stem)
        return f"{re.sub(r'[^0-9A-Za-z_]+', '-', stem).strip('-')[:40] or 'scan'}-{digest}"

    def get_scan_id(self, part: int) -> str:
        """Return the id of the scan at index `part` of this source."""
        return self.id if part == 0 else f"{self.id}-{part + 1}"


def split_scan_id(scan_id: str) -> tuple[str, int]:
    """Return the source id and the part index. Inverse of `Source.get_scan_id`."""
    match = re.fullmatch(r"(.*-[0-9a-f]{10})-([0-9]{1,4})", scan_id)
    return (match[1], int(match[2]) - 1) if match else (scan_id, 0)
