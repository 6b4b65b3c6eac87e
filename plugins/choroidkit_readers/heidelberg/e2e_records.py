"""Parse the index of an .e2e file, and group its records by series."""

import struct
from collections import defaultdict
from dataclasses import dataclass, field

from choroidkit import ScanError, issue_types
from choroidkit_readers.binary import FileSpan

MULTI_VOLUME_MAGIC, _MULTI_VOLUME_HEADER_BYTES = b"E2EMultipleVolumeFile", 64
_INDEX_HEADER_BYTES, _RECORD_HEADER_BYTES = 52, 60
# A record's offset and size; its patient, study, series and slice IDs; its role and its type.
_INDEX_ENTRY = struct.Struct("<4x2I4x4iH2xI4x")
_MAX_ENTRIES = 1_000_000
_IMAGE_TYPE, _FRAME_HEADER_TYPE = 0x40000000, 10004
_FUNDUS_ROLE = 0
# Byte offset of the laterality letter in each record type that has one.
_LATERALITY_OFFSETS = {11: 14, 3: 4}


@dataclass
class Series:
    """The records of one series. `headers` and `images` are keyed by slice ID."""

    headers: dict[int, FileSpan] = field(default_factory=dict)
    images: dict[int, FileSpan] = field(default_factory=dict)
    fundus: FileSpan | None = None
    laterality_codes: list[str] = field(default_factory=list)


def read_series(file: FileSpan) -> list[Series]:
    if file.read_text(0, len(MULTI_VOLUME_MAGIC)) == MULTI_VOLUME_MAGIC.decode():
        file = file.slice(
            "the file", _MULTI_VOLUME_HEADER_BYTES, file.size - _MULTI_VOLUME_HEADER_BYTES
        )
    series_by_id: dict[tuple[int, ...], Series] = defaultdict(Series)
    for (
        start,
        size,
        patient_id,
        study_id,
        series_id,
        slice_id,
        role,
        record_type,
    ) in _read_index_entries(file):
        if not start or record_type not in (_IMAGE_TYPE, _FRAME_HEADER_TYPE, *_LATERALITY_OFFSETS):
            continue
        series = series_by_id[patient_id, study_id, series_id]
        record = file.slice("a record", start + _RECORD_HEADER_BYTES, size)
        if record_type == _FRAME_HEADER_TYPE:
            series.headers[slice_id] = record
        elif record_type in _LATERALITY_OFFSETS:
            series.laterality_codes += (
                [record.read_text(_LATERALITY_OFFSETS[record_type], 1)]
                if size > _LATERALITY_OFFSETS[record_type]
                else []
            )
        elif role == _FUNDUS_ROLE:
            series.fundus = record
        else:
            series.images.setdefault(slice_id, record)
    return [series for series in series_by_id.values() if series.headers]


def _read_index_entries(file: FileSpan) -> list[tuple[int, ...]]:
    """Return the index entries, oldest first. The index is a linked list, newest block first."""
    blocks: dict[int, bytes] = {}
    [offset], remaining_entries = file.unpack("I", 76), _MAX_ENTRIES
    while offset:
        header = file.slice("the index", offset, _INDEX_HEADER_BYTES)
        entry_count, _, previous_offset = header.unpack("3I", 36)
        remaining_entries -= max(entry_count, 50)
        if offset in blocks or header.read_text(0, 12) != "MDbDir":
            raise ScanError("damaged: its index is broken")
        if remaining_entries < 0:
            raise issue_types.SCAN_TOO_LARGE.create_error(
                f"it has over {_MAX_ENTRIES:,} records; export fewer scans at a time"
            )
        start = offset + _INDEX_HEADER_BYTES
        blocks[offset], offset = (
            file.slice("the index", start, entry_count * _INDEX_ENTRY.size).read(),
            previous_offset,
        )
    return list(_INDEX_ENTRY.iter_unpack(b"".join(reversed(blocks.values()))))
