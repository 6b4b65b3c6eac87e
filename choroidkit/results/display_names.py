"""Build the scan names that the terminal, the report and the review queue display."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from choroidkit.io.table_reader import normalise_heading
from choroidkit.store.schema import Record

# Filenames that devices generate for exports, which do not identify the scan.
_GENERATED_FILENAME = re.compile(r"[0-9A-F]{7,8}\.xml|DICOMDIR")


class ScanNameParts(NamedTuple):
    """The components of a scan's display name."""

    scan: str
    # The subject, eye and visit. Empty if the scan list gives no subject.
    label: str
    path: str
    part: int

    @classmethod
    def from_record(cls, record: Record) -> "ScanNameParts":
        cells = {normalise_heading(name): cell for name, cell in record.source.columns.items()}
        eye = {"right": "OD", "left": "OS"}.get(record.facts.get("eye") or "")
        parts = [cells["subject"], eye, cells.get("visit")] if cells.get("subject") else []
        return cls(record.scan, " · ".join(filter(None, parts)), record.source.path, record.part)

    def format_name(self, path_depth: int) -> str:
        """Return the label followed by the last `path_depth` components of the path."""
        if not path_depth:
            return self.label
        parts = PurePath(self.path).parts
        # A generated filename is uninformative, so include its parent directory.
        component_count = path_depth + bool(
            _GENERATED_FILENAME.fullmatch(parts[-1]) and not self.label
        )
        tail = "/".join(parts[-component_count:]) + (f" ({self.part + 1})" if self.part else "")
        return " · ".join(filter(None, [self.label, tail]))


def build_display_names(scans: Iterable[ScanNameParts]) -> dict[str, str]:
    """Return each scan id's name, with as many path components as make it unique."""
    names: dict[str, str] = {}
    pending, path_depth = list({parts.scan: parts for parts in scans}.values()), 0
    while pending:
        groups = defaultdict(list)
        for parts in pending:
            groups[parts.format_name(path_depth)].append(parts)
        pending = []
        for name, group in groups.items():
            is_exhausted = all(len(PurePath(parts.path).parts) <= path_depth for parts in group)
            if (name and len(group) == 1) or is_exhausted:
                names |= {parts.scan: name for parts in group}
            else:
                pending += group
        path_depth += 1
    return names
