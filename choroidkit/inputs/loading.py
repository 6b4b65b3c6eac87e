"""Read a source, apply its read options and preprocess its scans."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.geometry import Geometry, ScaleOrigin
from choroidkit.data.read_options import AXIAL_RANGE_UM, LATERAL_RANGE_UM, SLICE_RANGE_UM, Reading
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError
from choroidkit.inputs import preprocessing
from choroidkit.inputs.geometry_overrides import apply_geometry_overrides
from choroidkit.inputs.overlays import find_white_lines, remove_white_lines
from choroidkit.inputs.source import Source
from choroidkit.plugin.registry import get_registry, wrap_plugin_errors
from choroidkit.plugin.steps import Reader

MAX_SCAN_LENGTH_MM = 45.0
MAX_SCAN_DEPTH_MM = 20.0


def read_source(source: Source, step_options: Mapping[str, Mapping[str, Any]]) -> list[Scan]:
    """Return the scans in `source`, before preprocessing. Raise `ScanError` if it is unreadable."""
    if source.error_message or source.reader is None:
        raise ScanError(source.error_message)
    reader = get_registry().create_step(Reader, source.reader, step_options)
    with wrap_plugin_errors(reader):
        scans = reader.read(source.files, source.read_options)
        if not (
            isinstance(scans, list) and scans and all(isinstance(scan, Scan) for scan in scans)
        ):
            raise TypeError("read() must return a list of one or more Scan objects")
    return [replace(scan, source=source.path) for scan in scans]


def preprocess_scan(scan: Scan, read_options: Reading, trim_padding: bool = True) -> Scan:
    """Return `scan` as estimators receive it: cropped, white on black, with its final geometry.

    Raises:
        ScanError: The crop or a pixel size is invalid, or `trim_padding` is True and the image
            contains a fundus panel.
    """
    if read_options.crop:
        scan = _crop_scan(scan, *read_options.crop)
    scan = apply_geometry_overrides(scan, read_options)
    trimmed_scan = _trim_padding(scan)
    sample_frames = [trimmed_scan.frames[index] for index in trimmed_scan.frames.spread(3)]
    if trim_padding:
        scan = trimmed_scan
    if read_options.polarity == "black-on-white" or (
        read_options.polarity is None and preprocessing.is_black_on_white(sample_frames)
    ):
        scan = replace(scan, frames=scan.frames.changed(np.invert))
        scan = scan.noting("black on white, inverted")
        sample_frames = list(map(np.invert, sample_frames))
    if any(find_white_lines(frame) is not None for frame in sample_frames):
        scan = replace(scan, frames=scan.frames.changed(remove_white_lines))
        scan = scan.noting("white lines that were drawn over the B-scan were filled in")
    if (
        trim_padding
        and not read_options.crop
        and (bscan_columns := preprocessing.find_bscan_columns(scan.frames[0]))
    ):
        left, width = scan.window.left + bscan_columns[0], bscan_columns[1] - bscan_columns[0]
        raise issue_types.NO_BSCAN.create_error(
            "a fundus image seems to lie beside the B-scan, or the scan is turned sideways; give "
            "the B-scan's place with --crop, probably "
            f"{left},{scan.window.top},{width},{scan.frames.shape[1]}"
        )
    _validate_scale(scan)
    return scan


def load_preview_scan(
    source: Source, step_options: Mapping[str, Mapping[str, Any]], part: int
) -> Scan:
    """Load scan `part` of a source that failed, for example on its scale. For display only."""
    read_options = source.read_options
    minimal_options = Reading(
        reader=read_options.reader, pattern=read_options.pattern, crop=read_options.crop
    )
    scans = read_source(replace(source, read_options=minimal_options), step_options)
    scan = scans[min(part, len(scans) - 1)]
    scan = _trim_padding(_crop_scan(scan, *read_options.crop) if read_options.crop else scan)
    if not read_options.crop and preprocessing.find_bscan_columns(scan.frames[0]):
        raise issue_types.NO_BSCAN.create_error("the B-scan cannot be told from what surrounds it")
    return scan


def _crop_scan(scan: Scan, left: int, top: int, width: int, height: int) -> Scan:
    """Crop to a rectangle in source pixels. The reader may have applied the crop already."""
    window, pattern = scan.window, scan.geometry.pattern
    window.check_crop(left, top, width, height)
    margins = (left, window.source_columns - left - width)
    if (pattern == "radial" and margins[0] != margins[1]) or (pattern == "circle" and any(margins)):
        raise issue_types.CROP_INVALID.create_error(
            f"--crop would move this {pattern} scan on the fundus; keep its width"
        )
    top, left = top - window.top, left - window.left
    return scan.cut(max(0, top), top + height, max(0, left), left + width)


def _trim_padding(scan: Scan) -> Scan:
    column_count = scan.frames.shape[2]
    top, bottom, left, right = preprocessing.find_unpadded_bounds(
        [scan.frames[index] for index in scan.frames.spread(9)]
    )
    if scan.geometry.pattern == "circle":  # the columns span 360 degrees
        left, right = 0, column_count
    elif scan.geometry.pattern == "radial":  # the lines must cross at their middle column
        left = min(left, column_count - right)
        right = column_count - left
    return scan.cut(top, bottom, left, right)


def _validate_scale(scan: Scan) -> None:
    geometry, (_, row_count, column_count) = scan.geometry, scan.frames.shape
    axial_um, lateral_um = geometry.axial_um, geometry.lateral_um
    for size_um, (low, high), max_size_um, flag in (
        (axial_um, AXIAL_RANGE_UM, MAX_SCAN_DEPTH_MM * 1000 / row_count, "--axial-um"),
        (lateral_um, LATERAL_RANGE_UM, MAX_SCAN_LENGTH_MM * 1000 / column_count, "--lateral-um"),
        (geometry.slice_um, SLICE_RANGE_UM, np.inf, "--slice-um"),
    ):
        if size_um is not None and not low <= size_um <= min(high, max_size_um):
            raise issue_types.PIXEL_SIZE_IMPOSSIBLE.create_error(
                f"a pixel size of {size_um:g} um (from {geometry.scale_source}) is impossible for "
                f"this scan of the retina; give the right one with {flag}"
                f"{_format_override_hint(geometry)}"
            )
    if axial_um and lateral_um and axial_um > 2 * lateral_um:
        raise issue_types.PIXEL_SIZE_IMPOSSIBLE.create_error(
            f"pixels {axial_um:g} um tall and {lateral_um:g} um wide "
            f"(from {geometry.scale_source}) look swapped; give the right sizes with --axial-um "
            f"and --lateral-um{_format_override_hint(geometry)}"
        )


def _format_override_hint(geometry: Geometry) -> str:
    return "" if geometry.scale_origin == ScaleOrigin.USER else ", and add --override"
