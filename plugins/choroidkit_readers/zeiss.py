"""The headerless .img cubes of Zeiss Cirrus."""

import datetime
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from choroidkit import (
    Candidate,
    Frames,
    Geometry,
    NotAScanError,
    Paths,
    Reader,
    Reading,
    ScaleOrigin,
    Scan,
    ScanError,
    issue_types,
)
from choroidkit_readers.binary import FileSpan
from choroidkit_readers.laterality import apply_laterality
from choroidkit_readers.reference_lengths import REFERENCE_LENGTHS_MM

# The (frames, rows, columns) of a cube, by file size in bytes.
CUBE_SHAPES = {67_108_864: (128, 1024, 512), 40_960_000: (200, 1024, 200)}
WIDTH_UM, DEPTH_UM = 6000.0, 2000.0
# The (rows, columns) of a high-definition line. The file name gives the number of lines.
LINE_SHAPE = (1024, 1024)


class ZeissReader(Reader):
    name = "zeiss"
    summary = "Zeiss Cirrus .img: cubes and sets of HD lines."
    extensions = (".img",)
    priority = -1

    def accepts(self, file: Candidate) -> bool:
        # The format has no header, so match the suffix or the file size.
        return bool(file.head) and (
            file.path.suffix.lower() == ".img" or file.path.stat().st_size in CUBE_SHAPES
        )

    def screen(self, files: Sequence[Path]) -> None:
        self._reject_unsupported_file(files)
        cube_z_name = re.sub(r"_cube_raw(?=\.img$)", "_cube_z", files[0].name, flags=re.IGNORECASE)
        if cube_z_name != files[0].name and files[0].with_name(cube_z_name).is_file():
            raise NotAScanError("a Cirrus cube_raw, whose acquisition is read from its cube_z")

    def _reject_unsupported_file(self, files: Sequence[Path]) -> None:
        if re.search(r"_(lslo|iris|noise|hidef|slo)\.img$", files[0].name, re.IGNORECASE):
            raise NotAScanError(issue_types.NO_BSCAN.with_message("a Cirrus side file, not a cube"))
        if re.search("anterior|cornea|pachymetry", files[0].name, re.IGNORECASE):
            raise NotAScanError(
                issue_types.NO_BSCAN.with_message("a Cirrus scan of the front of the eye")
            )

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        self._reject_unsupported_file(files)
        file, file_name = FileSpan(files[0]), files[0].name
        _, row_count, column_count = shape = _infer_shape(file_name, file.size)
        frames = Frames(
            shape,
            lambda index: file.read_image(index, "u1", row_count, column_count)[::-1, ::-1].copy(),
        )
        scan = Scan(frames, Geometry("raster"), instrument="Zeiss Cirrus")
        if shape[1:] == LINE_SHAPE:  # the operator sets the length, angle and spacing
            paths = Paths.line(oriented=False) if len(frames) == 1 else None
            geometry = Geometry(
                "stack",
                DEPTH_UM / row_count,
                None,
                "zeiss nominal",
                paths=paths,
                scale_origin=ScaleOrigin.NOMINAL,
            )
            scan = replace(scan, geometry=geometry)
        # Other protocols have the same file size, so only the name gives the cube's size in mm.
        elif re.search(r"(macular|optic[ _]?dis[ck])[ _]?cube", file_name, re.IGNORECASE):
            scan = replace(scan, geometry=_build_cube_geometry(*shape))
        else:
            scan = scan.noting(
                "the name does not say Macular Cube or Optic Disc Cube, so no pixel size is assumed"
            )
        if capture_time := _parse_capture_time(file_name):
            scan = replace(scan, time=capture_time.time(), date=capture_time.date())
        return [
            apply_laterality(scan, re.findall(r"(?<![A-Za-z0-9])O[DS](?![A-Za-z0-9])", file_name))
        ]


def _infer_shape(file_name: str, file_size: int) -> tuple[int, int, int]:
    shapes_by_size = CUBE_SHAPES
    if match := re.search(r"HD[ _](\d\d?)[ _]Line", file_name, re.IGNORECASE):
        shapes_by_size = {
            int(match[1]) * LINE_SHAPE[0] * LINE_SHAPE[1]: (int(match[1]), *LINE_SHAPE)
        }
    if file_size not in shapes_by_size:
        raise ScanError(
            f"truncated, or a Cirrus protocol that is not known: it has {file_size:,} bytes, not "
            + " or ".join(f"{size:,}" for size in shapes_by_size)
        )
    return shapes_by_size[file_size]


def _build_cube_geometry(frame_count: int, row_count: int, column_count: int) -> Geometry:
    return Geometry(
        "raster",
        DEPTH_UM / row_count,
        WIDTH_UM / column_count,
        "zeiss nominal",
        paths=Paths.raster(frame_count, WIDTH_UM / frame_count),
        reference_length_mm=REFERENCE_LENGTHS_MM["zeiss"],
        scale_origin=ScaleOrigin.NOMINAL,
    )


def _parse_capture_time(file_name: str) -> datetime.datetime | None:
    match = re.search(r"_(\d+-\d+-\d{4}_\d+-\d+-\d+)_", file_name)
    try:
        return datetime.datetime.strptime(match[1] if match else "", "%m-%d-%Y_%H-%M-%S")
    except ValueError:
        return None
