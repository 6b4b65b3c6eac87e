"""Topcon's .fda and .fds files."""

import datetime
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from choroidkit import (
    STRETCHED,
    Array,
    Candidate,
    Frames,
    Fundus,
    Geometry,
    NotAScanError,
    Paths,
    Reader,
    Reading,
    Scan,
    ScanError,
    check_size,
    issue_types,
)
from choroidkit_readers.binary import FileSpan, parse_optional_size
from choroidkit_readers.codecs import decode_frame
from choroidkit_readers.image.greyscale import to_greyscale
from choroidkit_readers.laterality import apply_laterality
from choroidkit_readers.reference_lengths import REFERENCE_LENGTHS_MM

# Scan modes.
LINE, CIRCLE, HORIZONTAL_CUBE, RADIAL, VERTICAL_CUBE = 0, 1, 2, 3, 6
LINE_SET_MODES = (4, 7, 11)
BOUNDARY_NAMES = {
    "RETINA_1": "ilm", "RETINA_4": "bm",
    "MULTILAYERS_1": "ilm", "MULTILAYERS_7": "bm", "MULTILAYERS_10": "csi",
}  # fmt: skip
_MAX_CHUNKS = 10_000
# Byte offset of the timestamp in each capture chunk. Byte 0 of these chunks is the laterality.
_CAPTURE_TIME_OFFSETS = {"@CAPTURE_INFO_02": 106, "@CAPTURE_INFO": 1}

Chunks = dict[str, list[FileSpan]]


class TopconReader(Reader):
    name = "topcon"
    summary = "Topcon .fda and .fds, with the device's contours."
    extensions = (".fda", ".fds")

    def accepts(self, file: Candidate) -> bool:
        return file.head.startswith(b"FOCT")

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        file = FileSpan(files[0])
        if file.read_text(4, 3) == "FAA":
            raise NotAScanError(
                issue_types.NO_BSCAN.with_message(
                    "a Topcon FAA file, which holds the front of the eye"
                )
            )
        chunks = _index_chunks(file)
        if "@IMG_SCAN_03" in chunks:
            mode, frames = _open_raw_frames(chunks["@IMG_SCAN_03"][0])
        elif "@IMG_JPEG" in chunks:
            mode, frames = _open_compressed_frames(chunks["@IMG_JPEG"][0])
        else:
            raise issue_types.NO_BSCAN.create_error(
                "holds no B-scans: it has neither @IMG_JPEG nor @IMG_SCAN_03"
            )
        geometry, notes = _build_geometry(chunks, mode, frames)
        fundus = _find_fundus(chunks, mode, len(frames))
        scan = Scan(frames, geometry, _read_contours(chunks, frames), notes=notes, fundus=fundus)
        if "@IMG_SCAN_03" in chunks:
            scan = replace(scan, intensity=STRETCHED)
        for chunk in chunks.get("@HW_INFO_03", [])[:1]:
            scan = replace(
                scan, instrument=f"Topcon {chunk.read_text(0, min(16, chunk.size))}".strip()
            )
        if capture_time := _read_capture_time(chunks):
            scan = replace(scan, time=capture_time.time(), date=capture_time.date())
        eye_fields = (
            chunk.unpack("B", 0) for name in _CAPTURE_TIME_OFFSETS for chunk in chunks.get(name, ())
        )
        return [apply_laterality(scan, ({0: "R", 1: "L"}.get(code) for [code] in eye_fields))]


def _index_chunks(file: FileSpan) -> Chunks:
    """Return the data span of each chunk in `file`, grouped by chunk name."""
    chunks: Chunks = defaultdict(list)
    # Some headers lack the 3-letter file type, so their first chunk starts at byte 12.
    offset, chunk_name = 12 if file.read_text(13, 1) == "@" else 15, "the header"
    for _ in range(_MAX_CHUNKS):
        [name_length] = file.unpack("B", offset)
        if name_length == 0:
            return dict(chunks)
        raw_name, size = file.unpack(f"{name_length}sI", offset + 1)
        if not re.fullmatch(rb"@[ -~]+", raw_name):
            raise ScanError(f"damaged: the chunk after {chunk_name} has no valid name")
        chunk_name = raw_name.decode()
        chunks[chunk_name].append(
            file.slice(f"the chunk {chunk_name}", offset + 5 + name_length, size)
        )
        offset += 5 + name_length + size
    raise ScanError(f"damaged: more than {_MAX_CHUNKS} chunks")


def _open_raw_frames(chunk: FileSpan) -> tuple[int, Frames]:
    """Return the scan mode and the uncompressed 16-bit frames of an @IMG_SCAN_03 chunk."""
    mode, column_count, row_count, _, frame_count = chunk.unpack("B4I", 0)
    check_size(frame_count, row_count, column_count)
    pixels = chunk.slice(f"{frame_count} frames", 22, frame_count * row_count * column_count * 2)
    return mode, Frames(
        (frame_count, row_count, column_count),
        lambda index: pixels.read_image(index, "<u2", row_count, column_count),
    )


def _open_compressed_frames(chunk: FileSpan) -> tuple[int, Frames]:
    """Return the scan mode and the lazily decoded frames of an @IMG_JPEG chunk."""
    [mode], (column_count, row_count, frame_count) = chunk.unpack("B", 0), chunk.unpack("3I", 9)
    check_size(frame_count, row_count, column_count)
    spans, offset = [], 25
    for index in range(frame_count):
        [size] = chunk.slice(f"frame {index} of {frame_count}", offset, 4).unpack("I", 0)
        spans.append(chunk.slice(f"frame {index} of {frame_count}", offset + 4, size))
        offset += 4 + size

    def load_frame(index: int) -> Array:
        return to_greyscale(decode_frame(spans[index].read(), index, row_count, column_count))

    return mode, Frames((frame_count, row_count, column_count), load_frame, costly=True)


def _build_geometry(chunks: Chunks, mode: int, frames: Frames) -> tuple[Geometry, tuple[str, ...]]:
    """Return the geometry for scan mode `mode`, and the scan's notes."""
    frame_count, _, column_count = frames.shape
    x_mm = y_mm = axial_um = 0.0
    for name, offset in (("@PARAM_SCAN_02", 21), ("@PARAM_SCAN_04", 12)):
        if name in chunks:
            x_mm, y_mm, axial_um = chunks[name][0].unpack("3d", offset)
    length_mm = {CIRCLE: 2 * math.pi * x_mm, VERTICAL_CUBE: y_mm}.get(mode, x_mm)
    geometry = Geometry(
        "stack",
        parse_optional_size(axial_um),
        parse_optional_size(length_mm * 1000 / column_count),
        "topcon" if axial_um or length_mm else "unknown",
        reference_length_mm=REFERENCE_LENGTHS_MM["topcon"],
    )
    for chunk in chunks.get("@GLA_LITTMANN_01", [])[:1]:
        # The offset depends on the firmware. Any value of 14 to 40 mm is an entered axial length.
        candidates_mm = [
            chunk.unpack("d", offset)[0] for offset in range(0, min(chunk.size, 64) - 7, 4)
        ]
        if axial_length_mm := next((value for value in candidates_mm if 14 < value < 40), None):
            geometry = replace(geometry, axial_length_mm=axial_length_mm)

    if mode in (HORIZONTAL_CUBE, VERTICAL_CUBE):
        raster_extent_mm, angle_deg = (y_mm, 0.0) if mode == HORIZONTAL_CUBE else (x_mm, 90.0)
        paths = (
            Paths.raster(frame_count, raster_extent_mm * 1000 / (frame_count - 1), angle_deg)
            if frame_count > 1 and 0 < raster_extent_mm < 100
            else None
        )
        if mode == VERTICAL_CUBE:  # the direction of its lines is undocumented
            paths = (
                replace(paths or Paths.line(angle_deg), oriented=False)
                if paths or frame_count == 1
                else None
            )
        return replace(geometry, pattern="raster" if frame_count > 1 else "line", paths=paths), ()
    if mode == RADIAL:
        return replace(
            geometry, pattern="radial", paths=Paths.radial(frame_count, oriented=False)
        ), ()
    if mode == CIRCLE:
        return replace(geometry, pattern="circle"), ()
    # The operator may rotate a line, so only its endpoints on the fundus give its direction.
    if frame_count == 1:
        endpoints = _read_scan_corners(chunks) if mode == LINE else None
        paths = Paths.line(oriented=False)
        if endpoints is not None:
            dx, dy = endpoints[1] - endpoints[0]
            paths = replace(Paths.line(math.degrees(math.atan2(-dy, dx))), stated=True)
        geometry = replace(geometry, pattern="line", paths=paths)
    if mode == LINE:
        return geometry, ()
    if mode in LINE_SET_MODES:
        return geometry, ()
    return replace(geometry, lateral_um=None), (
        f"Topcon scan mode {mode} is unknown, so its pixel width is too",
    )


def _read_scan_corners(chunks: Chunks) -> Array | None:
    """Return a line's endpoints or a cube's opposite corners, or None if none are stored.

    The array is (2, 2): the x and y of each point, in pixels of the fundus photograph.
    """
    for chunk in chunks.get("@REGIST_INFO", [])[:1]:
        corners = np.reshape(chunk.unpack("4i", 9) if chunk.size >= 25 else np.zeros(4), (2, 2))
        if (corners[0] != corners[1]).any():
            return corners.astype(float)
    return None


def _find_fundus(chunks: Chunks, mode: int, frame_count: int) -> Fundus | None:
    corners = _read_scan_corners(chunks)
    if corners is None or "@IMG_FUNDUS" not in chunks or mode not in (LINE, HORIZONTAL_CUBE):
        return None
    tracks = np.tile(corners, (frame_count, 1, 1))
    if mode == HORIZONTAL_CUBE:
        tracks[..., 1] = np.linspace(corners[0, 1], corners[1, 1], frame_count)[:, None]

    def load_image() -> Array:
        chunk = chunks["@IMG_FUNDUS"][0]
        column_count, row_count, size = chunk.unpack("2I12xI", 0)
        check_size(1, row_count, column_count)
        return decode_frame(
            chunk.slice("the fundus image", 24, size).read(), 0, row_count, column_count
        )

    return Fundus(load_image, tracks)


def _read_capture_time(chunks: Chunks) -> datetime.datetime | None:
    for name, offset in _CAPTURE_TIME_OFFSETS.items():
        with suppress(KeyError, ValueError, ScanError):
            return datetime.datetime(*chunks[name][0].unpack("6H", offset))
    return None


def _read_contours(chunks: Chunks, frames: Frames) -> dict[str, Array]:
    """Return the device's boundaries by name, as (frame, column) rows with NaN where invalid."""
    frame_count, row_count, column_count = frames.shape
    contours = {}
    for chunk in chunks.get("@CONTOUR_INFO", []):
        name, (data_type, width, height) = chunk.read_text(0, 20), chunk.unpack("H2I", 20)
        if width == column_count and frame_count <= height <= 4096 and data_type in (0, 0x100):
            span = chunk.slice(f"the contour {name}", 34, chunk.size - 34)
            with np.errstate(invalid="ignore", over="ignore"):
                values = span.read_image(0, "<f8" if data_type else "<u2", height, width).astype(
                    np.float32
                )
            # The stored values are heights above the bottom of the image.
            is_valid = (values > 0) & (values < row_count)
            contours[BOUNDARY_NAMES.get(name, name.lower())] = np.where(
                is_valid, row_count - values, np.nan
            )
    # Files differ in whether a contour's first row belongs to the first frame or to the last.
    candidates = [
        {
            name: values[::step][:frame_count]
            for name, values in contours.items()
            if len(values) >= frame_count
        }
        for step in (-1, 1)
    ]
    return max(candidates, key=lambda candidate: _score_contour_alignment(candidate, frames))


def _score_contour_alignment(contours: dict[str, Array], frames: Frames) -> float:
    """Return the intensity increase across the ILM plus the decrease across BM, over 5 frames."""
    score = 0.0
    for name, sign in (("ilm", 1), ("bm", -1)):
        for index in frames.spread(5) if name in contours else ():
            valid_columns = np.flatnonzero(np.isfinite(contours[name][index]))
            boundary_rows, image = contours[name][index, valid_columns].astype(int), frames[index]
            for offset in (-5, -3, -1, 1, 3, 5):
                intensity_sum = image[
                    (boundary_rows + offset).clip(0, len(image) - 1), valid_columns
                ].sum(dtype=float)
                score += sign * np.sign(offset) * intensity_sum
    return score
