"""Read choroid boundaries from ImageJ ROIs: a `.roi` file, or a ROI Manager `.zip`."""

import logging
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.errors import ScanError

ROI_SUFFIXES = (".roi", ".zip")
MAX_ROIS, MAX_ROI_BYTES = 200_000, 2**28
_MAX_CROSSINGS = 2_000_000
_NAME_PATTERNS = {
    "bm": r"bm|bruch.*|rpe|upper|inner|top",
    "csi": r"csi|csj|csb|sclera|lower|outer|bottom",
    "choroid": r"choroid|tca",
    "retina": r"ilm|r?nfl|gcl|ipl|inl|opl|onl|elm|ez|is.?os|retina",
}


@dataclass(frozen=True)
class _Shape:
    name: str
    # The slice number, from 1, or 0 if the shape is assigned to no slice.
    position: int
    is_line: bool
    is_rectangle: bool
    # Each has shape (points, 2): x and y from the image's top left corner. Outlines are closed.
    paths: list[Array]

    def has_name_of(self, structure: str) -> bool:
        pattern = rf"[\W\d_]*({_NAME_PATTERNS[structure]})[\W\d_]*"
        return bool(re.fullmatch(pattern, self.name, re.IGNORECASE))

    @property
    def width(self) -> float:
        return float(np.ptp(np.concatenate(self.paths)[:, 0]))

    def compute_edges(self, column_count: int) -> tuple[Array, Array]:
        """Return the minimum and maximum y at which the shape crosses each column's centre."""
        top, bottom = np.full((2, column_count), np.nan)
        for x, y in (path.T for path in self.paths):
            if self.is_line:  # include the columns that contain its end points
                x = x + np.where(x == x.min(), -1e-3, 0) + np.where(x == x.max(), 1e-3, 0)
            column_ranges = (
                np.ceil(np.sort([x[:-1], x[1:]], 0) - 0.5).clip(0, column_count).astype(int)
            )
            crossing_counts = column_ranges[1] - column_ranges[0]
            if crossing_counts.sum() > _MAX_CROSSINGS:
                raise ScanError(f"the ROI '{self.name}' is too intricate to be a boundary")
            segment = np.repeat(np.arange(len(crossing_counts)), crossing_counts)
            column = (
                column_ranges[0][segment]
                + np.arange(len(segment))
                - (crossing_counts.cumsum() - crossing_counts)[segment]
            )
            crossing_rows = (
                y[segment] + (column + 0.5 - x[segment]) * np.diff(y)[segment] / np.diff(x)[segment]
            )
            np.fmin.at(top, column, crossing_rows)
            np.fmax.at(bottom, column, crossing_rows)
        return top, bottom


class RoiSet:
    """The ROIs in the file `path`. With `name`, only those whose names contain that word."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        shapes = list(_iter_shapes(path))
        if name:
            word_pattern = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", re.IGNORECASE)
            shapes = [
                replace(shape, name=word_pattern.sub("", shape.name))
                for shape in shapes
                if word_pattern.search(shape.name)
            ]
        if not shapes:
            raise ScanError(f"it has no line or outline{f' named {name}' if name else ''}")
        self._shapes_by_position: dict[int, list[_Shape]] = defaultdict(list)
        for shape in shapes:
            self._shapes_by_position[shape.position].append(shape)
        self._max_xy = np.max([points.max(0) for shape in shapes for points in shape.paths], axis=0)

    def validate_bounds(self, frame_count: int, row_count: int, column_count: int) -> None:
        """Raise `ScanError` if the ROIs' slices or coordinates do not fit a scan of this size."""
        positions = self._shapes_by_position.keys()
        if frame_count > 1 and 0 in positions:
            raise ScanError(f"some of its ROIs are tied to none of the scan's {frame_count} slices")
        if max(positions) > frame_count and (frame_count > 1 or len(positions) > 1):
            raise ScanError(
                f"it has ROIs on slice {max(positions)}, and the scan has {frame_count}"
            )
        max_x, max_y = self._max_xy
        if max_x > 1.1 * column_count or max_y > 1.1 * row_count:
            raise ScanError(
                f"it reaches x = {max_x:.0f}, y = {max_y:.0f}, so it was drawn on a larger image "
                f"than this, of width {column_count} and height {row_count}"
            )

    def extract_boundaries(self, frame: int | None, column_count: int) -> tuple[Array, Array]:
        """Return BM and the CSI of `frame`, each (column_count,). With None, use all the ROIs."""
        if frame is None:
            shapes = [shape for group in self._shapes_by_position.values() for shape in group]
        else:
            shapes = self._shapes_by_position.get(frame + 1, [])
        bm, csi = _extract_by_name(shapes, column_count) or _extract_by_geometry(
            shapes, column_count
        )
        return np.where(csi >= bm, bm, np.nan), np.where(csi >= bm, csi, np.nan)


def _extract_by_name(shapes: Sequence[_Shape], column_count: int) -> tuple[Array, Array] | None:
    """Return BM and the CSI from the shapes that are named as such, or None if there are none."""

    def filter_shapes(structure: str, is_line: bool) -> list[_Shape]:
        return [
            shape for shape in shapes if shape.has_name_of(structure) and shape.is_line == is_line
        ]

    if (bm_lines := filter_shapes("bm", True)) and (csi_lines := filter_shapes("csi", True)):
        bm, csi = _merge_lines(bm_lines, column_count), _merge_lines(csi_lines, column_count)
        if (csi < bm).sum() > (csi > bm).sum():
            raise ScanError(f"its line '{csi_lines[0].name}' lies above '{bm_lines[0].name}'")
        return bm, csi
    outlines = filter_shapes("choroid", False)
    return _merge_outlines(outlines, column_count) if outlines else None


def _extract_by_geometry(shapes: Sequence[_Shape], column_count: int) -> tuple[Array, Array]:
    """Return BM and the CSI from two wide lines, or else from the outlines."""
    shapes = [shape for shape in shapes if not shape.has_name_of("retina")]
    # A rectangle beside other shapes only delimits a range of columns.
    shapes = [shape for shape in shapes if not shape.is_rectangle] or shapes
    # Calipers and scale marks are lines with a small horizontal extent.
    max_width = max((shape.width for shape in shapes), default=0)
    wide_shapes = [shape for shape in shapes if shape.width > 0.3 * max_width]
    lines = [shape for shape in wide_shapes if shape.is_line]
    outlines = [shape for shape in shapes if not shape.is_line]
    if len(lines) == len(wide_shapes) == 2:
        upper, lower = (_merge_lines([shape], column_count) for shape in lines)
        if np.nansum(lower - upper) < 0:
            (upper, lower), lines = (lower, upper), lines[::-1]
        if lines[0].has_name_of("csi") or lines[1].has_name_of("bm"):
            raise ScanError(f"its line '{lines[0].name}' lies above '{lines[1].name}'")
        return upper, lower
    if len(lines) > 1 or len(lines) == len(wide_shapes) == 1:
        raise ScanError(
            f"it has {len(lines)} line(s) across one B-scan, and needs two or an outline; name the "
            "two that bound the choroid BM and CSI"
        )
    return _merge_outlines(outlines, column_count)


def _merge_lines(lines: Sequence[_Shape], column_count: int) -> Array:
    """Return one y per column: the midpoint where `lines` double back or overlap."""
    tops, bottoms = zip(*(line.compute_edges(column_count) for line in lines), strict=True)
    return (np.fmin.reduce(tops) + np.fmax.reduce(bottoms)) / 2


def _merge_outlines(outlines: Sequence[_Shape], column_count: int) -> tuple[Array, Array]:
    """Return the top and bottom of `outlines`, which may be side by side or enclose lumens."""
    bm, csi = np.full((2, column_count), np.nan)
    edges = [(outline, *outline.compute_edges(column_count)) for outline in outlines]
    for shape, top, bottom in sorted(edges, key=lambda item: -np.nansum(item[2] - item[1])):
        overlap = np.isfinite(bm + top)
        area_outside = (np.maximum(bm - top, 0) + np.maximum(bottom - csi, 0))[overlap].sum()
        is_lumen = len(shape.paths) > 2 or shape.width < 0.25 * np.isfinite(bm).sum()
        if overlap.sum() > 4 and (area_outside > 0.02 * np.nansum(csi - bm) or not is_lumen):
            raise ScanError(
                "it has several outlines, one over another; name the right one choroid, or choose "
                "it with --mask-label"
            )
        bm, csi = np.where(np.isnan(bm), top, bm), np.where(np.isnan(csi), bottom, csi)
    return bm, csi


def _iter_shapes(path: Path) -> Iterator[_Shape]:
    from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

    logging.getLogger("roifile").setLevel(logging.CRITICAL)  # we raise our own errors
    line_types = (ROI_TYPE.LINE, ROI_TYPE.POLYLINE, ROI_TYPE.FREELINE)
    for file_name, content in _iter_roi_files(path):
        roi = ImagejRoi.frombytes(content)
        if roi.roitype in (ROI_TYPE.POINT, ROI_TYPE.ANGLE, ROI_TYPE.NOROI) or roi.text:
            continue
        is_line = roi.roitype in line_types
        # ImageJ counts a line's points from the middles of pixels, and an outline's from corners.
        paths = [np.array(points, float) + 0.5 * is_line for points in roi.coordinates(multi=True)]
        paths = [
            points if is_line else np.vstack([points, points[:1]])
            for points in paths
            if len(points) > 1
        ]
        if not all(np.isfinite(points).all() for points in paths):
            raise ScanError("a ROI is damaged")
        if roi.options & ROI_OPTIONS.SPLINE_FIT:
            paths = [_interpolate_spline(points, is_closed=not is_line) for points in paths]
        name = file_name if path.suffix.lower() == ".zip" else roi.name or ""
        position = roi.position or max(roi.z_position, roi.t_position)
        if not position and (
            default_name_match := re.fullmatch(r"(\d{4})-\d{4,5}-\d{4,5}(-\d+)?", name)
        ):
            position = int(default_name_match[1])
        is_rectangle = roi.roitype == ROI_TYPE.RECT and not roi.composite
        if paths:
            yield _Shape(name, max(0, position), is_line, is_rectangle, paths)


def _iter_roi_files(path: Path) -> Iterator[tuple[str, bytes]]:
    limit_message = f"it is over the limit of {MAX_ROIS:,} ROIs and 256 MiB"
    if path.stat().st_size > MAX_ROI_BYTES:
        raise ScanError(limit_message)
    if path.suffix.lower() == ".roi":
        yield path.stem, path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if len(members) > MAX_ROIS or sum(member.file_size for member in members) > MAX_ROI_BYTES:
            raise ScanError(limit_message)
        for member in members:
            name = member.filename.rpartition("/")[2]
            if name.lower().endswith(".roi") and not name.startswith("._"):
                yield name[:-4], archive.read(member)


def _interpolate_spline(knots: Array, is_closed: bool) -> Array:
    """Sample the curve of ImageJ's Fit Spline, of which the file stores only the `knots`."""
    from scipy.interpolate import CubicSpline

    steps = np.sqrt(np.hypot(*np.diff(knots, axis=0).T)).clip(1e-3)
    knot_parameters = np.append(0, steps.cumsum())
    curve = CubicSpline(knot_parameters, knots, bc_type="periodic" if is_closed else "natural")
    return curve(np.linspace(0, knot_parameters[-1], 20 * len(knots)))
