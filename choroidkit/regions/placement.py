"""Select the regions for a scan's pattern, and position them on the scan.

To add a region, yield it from `lines.iter_line_spans` for single lines and `fields.iter_fields` for
volumes, and define it for the methods text in `results/region_text.py`.
"""

from collections.abc import Sequence

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.estimate import Fovea
from choroidkit.data.geometry import Paths
from choroidkit.data.scan import Scan
from choroidkit.regions.fields import ScanLayout, iter_fields
from choroidkit.regions.grids import Grid
from choroidkit.regions.lines import build_span_region, iter_circle_sectors, iter_line_spans
from choroidkit.regions.region import Region

STANDARD_WIDTHS_MM = (1.5, 3.0, 6.0)
NO_SCALE_ISSUE = issue_types.PIXEL_SIZE_UNKNOWN.with_message(
    "the pixel width is unknown; give --lateral-um"
)
_NO_FOVEA = issue_types.NO_FOVEA.create()
_NO_POSITIONS = issue_types.POSITIONS_UNKNOWN.create()
_NO_DIRECTION = issue_types.POSITIONS_UNKNOWN.with_message(
    "the circle's start and direction are unknown; give --first-angle-deg and --rotation"
)
_NO_LATERALITY = issue_types.POSITIONS_UNKNOWN.with_message(
    "a grid needs the eye and the direction; give --eye, or --first-frame"
)


def build_scan_layout(scan: Scan) -> ScanLayout | None:
    """Return the layout of a raster or radial set, or None unless it covers a known area."""
    geometry = scan.geometry
    covers_area = len(scan.frames) > 1 and (geometry.pattern == "radial" or geometry.slice_um)
    if not covers_area or geometry.paths is None or geometry.lateral_um is None:
        return None
    return ScanLayout(
        geometry.pattern, geometry.paths, scan.frames.shape[2], geometry.lateral_um / 1000
    )


def build_whole_region(scan: Scan, frame: int | None = None) -> Region:
    """Return the region of every A-scan of the scan, or of `frame`, with equal weights."""
    frame_count, _, column_count = scan.frames.shape
    if frame is not None:
        indices, area_mm2 = frame * column_count + np.arange(column_count), None
    else:
        layout = build_scan_layout(scan)
        # A radial set's columns stand for unequal areas, so their plain mean gives no volume.
        area_mm2 = layout.compute_area_mm2() if layout and layout.pattern == "raster" else None
        indices = np.arange(frame_count * column_count)
    return Region(
        "whole", indices, np.full(len(indices), 1 / len(indices)), column_count, area_mm2, True
    )


def place_regions(
    scan: Scan, fovea: Fovea | None, widths_mm: Sequence[float], points_mm: Sequence[float]
) -> list[Region]:
    """Return `whole`, then the other regions. One that cannot be positioned has an `obstacle`."""
    geometry, column_count = scan.geometry, scan.frames.shape[2]
    regions = [build_whole_region(scan)]
    if geometry.pattern == "circle":
        paths = geometry.paths or Paths.circle(0, clockwise=False, oriented=False)
        sectors = iter_circle_sectors(paths, geometry.eye, column_count)
        if not paths.oriented:
            return regions + [Region(sector.name, obstacle=_NO_DIRECTION) for sector in sectors]
        return regions + list(sectors)

    if fovea is None:
        regions.append(Region("subfoveal", obstacle=_NO_FOVEA))
    else:
        regions.append(
            build_span_region("subfoveal", fovea.column, fovea.column, fovea.frame, column_count)
        )
    widths = list(dict.fromkeys([*STANDARD_WIDTHS_MM, *widths_mm]))
    issue = _NO_FOVEA if fovea is None else _NO_POSITIONS
    if geometry.lateral_um is None:
        issue = NO_SCALE_ISSUE

    if geometry.pattern == "line":
        for name, start, end in iter_line_spans(geometry, widths, sorted(set(points_mm))):
            if fovea is None or geometry.lateral_um is None:
                regions.append(Region(name, obstacle=issue))
            else:
                first, last = (
                    fovea.column + mm * 1000 / geometry.lateral_um for mm in (start, end)
                )
                regions.append(build_span_region(name, first, last, 0, column_count))
        return regions

    oriented = geometry.paths is not None and geometry.paths.oriented
    fields, layout = list(iter_fields(geometry.eye, oriented, widths)), build_scan_layout(scan)
    if fovea is None or layout is None:
        return regions + [Region(field.name, obstacle=issue) for field in fields]
    return regions + list(layout.iter_regions(fields, fovea))


def place_grid(scan: Scan, fovea: Fovea | None, grid: Grid) -> list[Region]:
    layout, eye = build_scan_layout(scan), scan.geometry.eye
    if layout and fovea and eye and layout.paths.oriented:
        return list(grid.iter_regions(layout, fovea, eye))
    issue = _NO_LATERALITY if layout and fovea else _NO_FOVEA if layout else _NO_POSITIONS
    return [Region(name, obstacle=issue) for name in grid.names]
