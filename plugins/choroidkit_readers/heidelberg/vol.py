"""Heidelberg's raw .vol export."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from choroidkit import Array, Candidate, Frames, Fundus, Reader, Reading, Scan, check_size
from choroidkit_readers.binary import FileSpan, parse_optional_size
from choroidkit_readers.heidelberg import layout
from choroidkit_readers.laterality import apply_laterality

_HEADER_BYTES = 2048
_CIRCLE_PATTERN, _RADIAL_AND_CIRCLES_PATTERN = 2, 6
_TRAILING_CIRCLE_COUNT = 3


class VolReader(Reader):
    name = "heidelberg-vol"
    summary = "Heidelberg .vol: lines, volumes, radial sets and circles."
    extensions = (".vol",)

    def accepts(self, file: Candidate) -> bool:
        return file.head.startswith(b"HSF-OCT-")

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        file = _VolFile(FileSpan(files[0]))
        line_counts = {
            _CIRCLE_PATTERN: 0,
            _RADIAL_AND_CIRCLES_PATTERN: file.frame_count - _TRAILING_CIRCLE_COUNT,
        }
        circle_flags = [
            index >= line_counts.get(file.pattern, file.frame_count)
            for index in range(file.frame_count)
        ]
        return [
            file.build_scan(frame_indices, circle_flags[frame_indices[0]])
            for frame_indices in layout.split_series(circle_flags)
        ]


class _VolFile:
    def __init__(self, file: FileSpan) -> None:
        self.file = file
        self.column_count, self.frame_count, self.row_count = file.unpack("3i", 12)
        self.fundus_column_count, self.fundus_row_count = file.unpack("2I", 48)
        self.pattern, self.frame_header_bytes = file.unpack("iI", 96)
        check_size(self.frame_count, self.row_count, self.column_count)
        self.frame_bytes = self.frame_header_bytes + self.row_count * self.column_count * 4
        start = _HEADER_BYTES + self.fundus_column_count * self.fundus_row_count
        self.frame_data = file.slice(
            f"{self.frame_count} frame(s)", start, self.frame_count * self.frame_bytes
        )

    def build_scan(self, frame_indices: list[int], is_circle: bool) -> Scan:
        endpoints_mm = np.array(
            [self.frame_data.unpack("4d", index * self.frame_bytes + 16) for index in frame_indices]
        )
        lateral_mm, _, axial_mm = self.file.unpack("3d", 24)
        if is_circle and self.pattern == _RADIAL_AND_CIRCLES_PATTERN:
            # The header's pixel width applies to the lines only.
            length_mm = layout.compute_path_length(endpoints_mm, is_circle) or 0
            lateral_mm = length_mm / self.column_count
        pixel_sizes_um = (
            parse_optional_size(axial_mm * 1000),
            parse_optional_size(lateral_mm * 1000),
        )
        shape = (len(frame_indices), self.row_count, self.column_count)
        scan = Scan(
            Frames(shape, lambda index: self.read_frame(frame_indices[index])),
            layout.build_geometry(*pixel_sizes_um, endpoints_mm, is_circle),
            intensity=layout.FOURTH_ROOT_INTENSITY,
            instrument=layout.INSTRUMENT,
            fundus=self._build_fundus(endpoints_mm, is_circle),
            revision=int(len(frame_indices) < self.frame_count),
        )
        if capture_time := layout.parse_filetime(*self.file.unpack("Q", 88)):
            scan = replace(scan, time=capture_time.time(), date=capture_time.date())
        return apply_laterality(scan, [self.file.read_text(84, 4)])

    def read_frame(self, index: int) -> Array:
        start = index * self.frame_bytes + self.frame_header_bytes
        span = self.frame_data.slice(
            f"frame {index}", start, self.frame_bytes - self.frame_header_bytes
        )
        return layout.apply_fourth_root(
            span.read_image(0, "<f4", self.row_count, self.column_count)
        )

    def _build_fundus(self, endpoints_mm: Array, is_circle: bool) -> Fundus | None:
        pixel_mm = self.file.unpack("2d", 56)
        shape = (self.fundus_row_count, self.fundus_column_count)
        if not (
            min(shape)
            and min(pixel_mm) > 1e-4
            and layout.compute_path_length(endpoints_mm, is_circle)
        ):
            return None
        span = self.file.slice("the fundus image", _HEADER_BYTES, shape[0] * shape[1])
        return Fundus(
            lambda: span.read_image(0, "u1", *shape),
            layout.compute_tracks(endpoints_mm, is_circle) / pixel_mm,
        )
