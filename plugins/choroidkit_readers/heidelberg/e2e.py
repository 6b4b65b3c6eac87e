"""Heidelberg's .e2e files. Their coordinates are in degrees, so they give no distances."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from choroidkit import (
    Array,
    Candidate,
    Frames,
    Fundus,
    Reader,
    Reading,
    Scan,
    ScanError,
    issue_types,
)
from choroidkit_readers.binary import FileSpan, parse_optional_size
from choroidkit_readers.heidelberg import layout
from choroidkit_readers.heidelberg.e2e_records import MULTI_VOLUME_MAGIC, Series, read_series
from choroidkit_readers.laterality import apply_laterality

_CIRCLE_SCAN_TYPE = 2
_NOMINAL_MM_PER_DEGREE = 0.3  # used only to infer the pattern
_FUNDUS_FIELD_DEG = 30
_IMAGE_HEADER_BYTES = 20


class E2EReader(Reader):
    name = "heidelberg-e2e"
    summary = "Heidelberg .e2e, with any number of series."
    version = "2"
    extensions = (".e2e",)

    def accepts(self, file: Candidate) -> bool:
        return file.head.startswith((b"CMDb", MULTI_VOLUME_MAGIC))

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        scans = []
        for series in read_series(FileSpan(files[0])):
            try:
                scans += _build_series_scans(series, reading)
            except ScanError as error:
                issue = issue_types.classify_error(error, issue_types.FILE_UNREADABLE)
                scans.append(Scan(Frames.unreadable(issue)))
        if not scans:
            raise issue_types.NO_BSCAN.create_error("holds no B-scans, or is truncated")
        return scans


class _Frame(NamedTuple):
    position: int
    declared_count: int
    shape: tuple[int, int]
    axial_mm: float
    # The x and y of the start, then those of the end or of a circle's centre.
    endpoints_deg: tuple[float, ...]
    is_circle: bool
    filetime: int
    image: FileSpan


def _build_series_scans(series: Series, read_options: Reading) -> list[Scan]:
    slice_ids = series.headers.keys() & series.images.keys()
    frames = [
        _parse_frame(series.headers[slice_id], series.images[slice_id])
        for slice_id in sorted(slice_ids)
    ]
    frames.sort(key=lambda frame: frame.position)
    declared_count = max([len(series.headers), *(frame.declared_count for frame in frames)])
    if len(frames) < declared_count:
        raise ScanError(f"truncated: this series has {len(frames)} of its {declared_count} B-scans")
    groups = layout.split_series([frame.is_circle for frame in frames])
    # The user's pixel width applies to the series' first scan, and so determines mm per degree.
    first_frame = frames[groups[0][0]]
    length_deg = layout.compute_path_length(
        np.array([first_frame.endpoints_deg]), first_frame.is_circle
    )
    mm_per_degree = None
    if read_options.lateral_um and length_deg:
        mm_per_degree = read_options.lateral_um / 1000 * first_frame.shape[1] / length_deg
    return [
        apply_laterality(
            _build_scan([frames[index] for index in group], series, mm_per_degree),
            series.laterality_codes,
        )
        if group is groups[0]
        else _build_additional_circle(frames[group[0]], series, mm_per_degree)
        for group in groups
    ]


def _parse_frame(header: FileSpan, image: FileSpan) -> _Frame:
    row_count, column_count, *endpoints_deg = header.unpack("2I4f", 4)
    declared_count, position, scan_type, *centre, filetime = header.unpack("3I2f4xQ", 64)
    is_circle, [axial_mm] = scan_type == _CIRCLE_SCAN_TYPE, header.unpack("f", 36)
    endpoints_deg = [*endpoints_deg[:2], *centre] if is_circle else endpoints_deg
    return _Frame(
        position,
        declared_count,
        (row_count, column_count),
        axial_mm,
        tuple(endpoints_deg),
        is_circle,
        filetime,
        image,
    )


def _build_scan(frames: list[_Frame], series: Series, mm_per_degree: float | None) -> Scan:
    first_frame, endpoints_deg = frames[0], np.array([frame.endpoints_deg for frame in frames])
    endpoints_mm = endpoints_deg * (mm_per_degree or _NOMINAL_MM_PER_DEGREE)
    geometry = layout.build_geometry(
        parse_optional_size(round(first_frame.axial_mm * 1000, 5)),
        None,
        endpoints_mm,
        first_frame.is_circle,
    )
    paths = geometry.paths and replace(geometry.paths, spaced=mm_per_degree is not None)
    scan = Scan(
        Frames(
            (len(frames), *first_frame.shape),
            lambda index: _build_intensity_table()[_read_pixels(frames[index].image, "<u2")],
        ),
        replace(geometry, paths=paths),
        intensity=layout.FOURTH_ROOT_INTENSITY,
        instrument=layout.INSTRUMENT,
        fundus=_build_fundus(series.fundus, endpoints_deg, first_frame.is_circle),
    )
    capture_time = layout.parse_filetime(first_frame.filetime)
    return (
        replace(scan, time=capture_time.time(), date=capture_time.date()) if capture_time else scan
    )


def _build_additional_circle(frame: _Frame, series: Series, mm_per_degree: float | None) -> Scan:
    """Return a circle after the series' first scan, with a pixel width from its circumference.

    The user's pixel width applies to the first scan only, and must not replace this one.
    """
    scan = apply_laterality(_build_scan([frame], series, mm_per_degree), series.laterality_codes)
    length_deg = layout.compute_path_length(np.array([frame.endpoints_deg]), is_circle=True)
    if not (length_deg and mm_per_degree):
        return scan
    lateral_um = length_deg * mm_per_degree * 1000 / frame.shape[1]
    scale_source = "heidelberg, and the given width of the series' first scan"
    return replace(
        scan, geometry=replace(scan.geometry, lateral_um=lateral_um, scale_source=scale_source)
    )


def _build_fundus(record: FileSpan | None, endpoints_deg: Array, is_circle: bool) -> Fundus | None:
    """Return the fundus image, or None if it is absent or the scan exceeds the assumed field.

    No known record stores the field of view, so `_FUNDUS_FIELD_DEG` is assumed.
    """
    if record is None or record.size < _IMAGE_HEADER_BYTES:
        return None
    if (
        not layout.compute_path_length(endpoints_deg, is_circle)
        or np.abs(endpoints_deg).max() > 0.51 * _FUNDUS_FIELD_DEG
    ):
        return None
    row_count, column_count = record.unpack("2I", 12)
    tracks_deg = layout.compute_tracks(endpoints_deg, is_circle)
    tracks = (tracks_deg / _FUNDUS_FIELD_DEG + 0.5) * (column_count, row_count)
    return Fundus(lambda: _read_pixels(record, "u1"), tracks)


def _read_pixels(record: FileSpan, dtype: str) -> Array:
    pixels = record.slice("an image", _IMAGE_HEADER_BYTES, record.size - _IMAGE_HEADER_BYTES)
    return pixels.read_image(0, dtype, *record.unpack("2I", 12))


@cache
def _build_intensity_table() -> Array:
    """Return the 8-bit intensity of each 16-bit raw value.

    A raw value is an unsigned float: 6 exponent bits above 10 mantissa bits.
    """
    raw_values = np.arange(2**16)
    return layout.apply_fourth_root((1024 + (raw_values & 1023)) * 2.0 ** ((raw_values >> 10) - 73))
