"""Manifests for `train` and `evaluate`: B-scans with a mask or with boundary curves."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from choroidkit.data.arrays import Array, Pixels, open_npz
from choroidkit.data.estimate import BOUNDARY_NAMES
from choroidkit.data.options import format_unknown_name
from choroidkit.data.read_options import Reading, ReadingOptions
from choroidkit.data.scan import Scan
from choroidkit.errors import ChoroidkitError, ScanError, UsageError, describe
from choroidkit.inputs.discovery import SourceDiscovery
from choroidkit.inputs.loading import preprocess_scan, read_source
from choroidkit.inputs.masks import MaskFile
from choroidkit.inputs.scan_list import PATH_COLUMNS, find_option_columns, parse_read_options
from choroidkit.io.table_reader import Table, TableRow, normalise_heading
from choroidkit.settings.job import InputEntry

_LABEL_COLUMNS = ("label", "mask", "curves")
_SPLIT_ALIASES = {
    "train": "train", "training": "train", "calibration": "calibration",
    "val": "val", "valid": "val", "validation": "val", "test": "test",
}  # fmt: skip


@dataclass(frozen=True)
class LabelledBScan:
    """One B-scan with its reference labels.

    Each array has shape (columns,), and is NaN where it is not labelled.

    Attributes:
        name: The image's file name, with the frame index if the file has several frames.
        scan: The preprocessed scan, with one frame.
        ilm: The row coordinate of the inner limiting membrane, in pixels.
        bm: The row coordinate of Bruch's membrane.
        csi: The row coordinate of the choroid-sclera interface.
        present: 1 where there is choroid, and 0 where there is known to be none.
        fovea_column: The fovea's distance from the left edge in pixels, or NaN.
        subject: The subject's identifier.
        weight: The relative sampling weight in training.
        repeat_group: An identifier shared by this subject's repeat scans of one fovea, or None.
    """

    name: str
    scan: Scan
    ilm: Array
    bm: Array
    csi: Array
    present: Array
    fovea_column: float
    subject: str
    weight: float
    repeat_group: str | None = None

    @property
    def image(self) -> Pixels:
        """The B-scan's pixels: uint8, shape (rows, columns)."""
        return self.scan.frames[0]


@dataclass(frozen=True)
class ManifestRow:
    """One row of a manifest. Its files are not read until `load` is called.

    Attributes:
        row: The row's cells and location.
        image: The scan's absolute path.
        label: The absolute path of the mask or the boundary curves.
        reading: The effective read options.
        choroid_label: The choroid's value or colour in the mask.
    """

    row: TableRow
    image: Path
    label: Path
    reading: Reading
    choroid_label: str | None

    @property
    def subject(self) -> str:
        """The `subject` cell. If it is empty, the file name, so each file is a separate subject."""
        return self.row.get_text("subject") or self.image.name

    @property
    def split(self) -> str | None:
        """`train`, `val`, `calibration`, `test`, or None. An unknown name raises `UsageError`."""
        name = self.row.get_text("split")
        if name and name.lower() not in _SPLIT_ALIASES:
            raise self.row.create_error(
                format_unknown_name("split", name, {*_SPLIT_ALIASES.values()})
            )
        return _SPLIT_ALIASES[name.lower()] if name else None

    def load(self) -> LabelledBScan:
        """Read the image and its label. Raise `UsageError`, naming the row, if one is invalid."""
        try:
            return self._load_labelled_bscan()
        except ChoroidkitError as error:
            raise UsageError(f"{self.row.location}: {error}") from error

    def _load_labelled_bscan(self) -> LabelledBScan:
        frame = self.row.parse_number("frame")
        try:
            scan = _load_scan(
                self.image,
                self.image.stat().st_mtime_ns,
                self.reading,
                int(self.row.parse_number("part") or 0),
            )
        except (ScanError, OSError) as error:
            raise ScanError(f"{self.image}: {describe(error)}") from error
        frame_count, window = len(scan.frames), scan.window
        if (frame is None and frame_count > 1) or not 0 <= (frame or 0) < frame_count:
            raise ScanError(
                f"{self.image} has {frame_count} frame(s): give a 'frame' index, from 0"
            )
        frame_index = int(frame or 0)
        if self.label.suffix.lower() in (".npz", ".csv", ".xlsx"):
            curves = _read_curves(self.label, frame_index, window.source_columns)
            window_columns = np.s_[window.left : window.left + scan.frames.shape[2]]
            curves |= {name: curves[name][window_columns] - window.top for name in BOUNDARY_NAMES}
            curves["present"] = curves["present"][window_columns]
            curves["fovea"] = curves["fovea"] - window.left
        else:
            bm, csi = MaskFile(self.label, self.choroid_label, self.image).extract_boundaries(
                scan, frame_index
            )[:2]
            unlabelled = np.full_like(bm, np.nan)
            curves = {"ilm": unlabelled, "bm": bm, "csi": csi, "present": unlabelled}
        if not np.isfinite(curves["bm"]).any():
            raise ScanError(f"{self.label}: labels no choroid")
        if (curves["csi"] < curves["bm"]).any():
            raise ScanError(f"{self.label}: the CSI lies above BM; rows count from the top")
        return LabelledBScan(
            self.image.name + (f" frame {frame_index}" if frame_count > 1 else ""),
            preprocess_scan(
                scan.select([frame_index]), Reading(polarity="white-on-black"), trim_padding=False
            ),
            curves["ilm"],
            curves["bm"],
            curves["csi"],
            np.where(np.isnan(curves["present"]) & np.isfinite(curves["bm"]), 1, curves["present"]),
            float(curves.get("fovea", math.nan)),
            self.subject,
            self.row.parse_number("weight") or 1.0,
            self.row.get_text("repeat_group") or None,
        )


def read_manifest(
    path: Path, reading: Reading | None = None, choroid_label: str | None = None
) -> list[ManifestRow]:
    """Read and validate a manifest, without reading its images.

    Args:
        path: A CSV file or an Excel workbook.
        reading: Default read options, which a row's cells override.
        choroid_label: The choroid's value or colour, in masks that contain several.

    Returns:
        The rows in file order. Each one's `load()` returns its `LabelledBScan`.

    Raises:
        UsageError: The table is unreadable or empty, a row lacks an image or a label or has an
            invalid cell, or a subject is in two splits.
    """
    table = Table(path, PATH_COLUMNS)
    if not table.find_column(_LABEL_COLUMNS):
        raise UsageError(f"{path}: needs a column named {' or '.join(_LABEL_COLUMNS)}")
    rows = list(_iter_manifest_rows(table, reading or Reading(), choroid_label))
    if not rows:
        raise UsageError(f"{path}: lists no scans")
    split_by_subject: dict[str, str | None] = {}
    for row in rows:
        if split_by_subject.setdefault(row.subject, row.split) != row.split:
            raise UsageError(f"{row.row.location}: subject '{row.subject}' is in two splits")
    return rows


def _iter_manifest_rows(
    table: Table, read_options: Reading, choroid_label: str | None
) -> Iterator[ManifestRow]:
    option_columns, image_key = find_option_columns(table), table.find_column(PATH_COLUMNS) or ""
    for row in table.rows:
        image = row.resolve_path(image_key)
        label = next(filter(None, map(row.resolve_path, _LABEL_COLUMNS)), None)
        if image is None or label is None:
            raise UsageError(f"{row.location}: needs both an image and a label")
        values = parse_read_options(row, option_columns)
        row_options = ReadingOptions.checked(values, row.location).as_reading(override=True)
        row_label = row.get_text("choroid_label") or choroid_label
        yield ManifestRow(row, image, label, read_options.updated(row_options), row_label)


@lru_cache(maxsize=1)  # consecutive rows are often frames of one volume
def _load_scan(path: Path, mtime_ns: int, read_options: Reading, part: int) -> Scan:
    """Load scan `part` of `path`. `mtime_ns` is only part of the cache key."""
    [source, *other_sources] = SourceDiscovery({}).find_sources(
        [InputEntry(path=Path(os.path.abspath(path)))], read_options
    )
    scans = read_source(source, {})
    if other_sources or part >= len(scans):
        raise ScanError("does not hold exactly the scan that the row names")
    return preprocess_scan(scans[part], read_options, trim_padding=False)


def _read_curves(path: Path, frame: int, column_count: int) -> dict[str, Array]:
    """Return each boundary and `present` with shape (column_count,), and `fovea` as a scalar."""
    if path.suffix.lower() == ".npz":
        try:
            with open_npz(path) as file:
                arrays = {
                    normalise_heading(name): file[name].astype(float)
                    for name in file
                    if name != "about"
                }
            arrays = {
                name: array[frame] if array.ndim == 2 else array for name, array in arrays.items()
            }
        except Exception as error:
            raise ScanError(f"{path}: cannot be read ({describe(error)})") from error
    else:
        table = Table(path, ["bm"])
        arrays = {
            name: np.array([row.parse_number(name) for row in table.rows], float)
            for name in (*BOUNDARY_NAMES, "present", "column")
            if name in table.headings
        }
        if (column_indices := arrays.pop("column", None)) is not None:
            if not np.isin(column_indices, np.arange(column_count)).all():
                raise ScanError(
                    f"{path}: 'column' must hold whole numbers from 0 to {column_count - 1}"
                )
            for name, values in list(arrays.items()):
                arrays[name] = np.full(column_count, np.nan)
                arrays[name][column_indices.astype(int)] = values
    curves = {
        name: arrays.get(name, np.full(column_count, np.nan))
        for name in (*BOUNDARY_NAMES, "present")
    }
    for name, values in curves.items():
        if values.shape != (column_count,):
            raise ScanError(f"{path}: '{name}' has {values.size} values for {column_count} columns")
    return curves | {"fovea": arrays.get("fovea", np.array(np.nan))}
