"""Serialise a volume's thickness map. Coordinates run from 0 to 1, from the top left."""

from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Array
from choroidkit.figures.maps import FundusGrid, compute_colour_range
from choroidkit.regions.coordinates import interpolate_ascans
from choroidkit.regions.directions import get_direction_name
from choroidkit.regions.placement import build_scan_layout
from choroidkit.review.images import encode_data_url
from choroidkit.surface.frame_suggestion import suggest_next_frame

_MAP_SIZE_PX = 240
# Five stops of the viridis colour map. Importing Matplotlib would delay the page's start-up.
_COLOUR_STOPS = np.array(
    [(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)]
)
_MISSING_CSI_COLOUR = (150, 58, 20)


def serialize_map(analysis: Analysis) -> dict[str, Any] | None:
    scan, estimate = analysis.scan, analysis.estimate
    frame_count, _, column_count = scan.frames.shape
    if frame_count == 1:
        return None
    frame_endpoints, ascan_indices, weights, units_per_mm = _compute_map_geometry(analysis)
    thickness = interpolate_ascans(
        estimate.thickness * (scan.geometry.axial_um or 1), ascan_indices, weights
    )
    nearest_indices = np.take_along_axis(ascan_indices, weights.argmax(0)[None], 0)[0]
    is_csi_missing, is_interpolated, is_propagated = (
        mask.ravel()[nearest_indices] & weights.any(0)
        for mask in (estimate.lost, estimate.bridged, estimate.steered)
    )
    low, high = compute_colour_range(thickness)
    stops = np.linspace(low, high, len(_COLOUR_STOPS))
    channels = [np.interp(np.nan_to_num(thickness), stops, levels) for levels in _COLOUR_STOPS.T]
    pixels = np.stack([*channels, 255 * (np.isfinite(thickness) | is_csi_missing)], axis=1)
    y, x = np.divmod(np.arange(_MAP_SIZE_PX**2), _MAP_SIZE_PX)
    pixels[is_interpolated & ~is_propagated & ((x + y) % 6 < 2), :3] *= 0.3
    pixels[is_propagated & (x % 6 < 2) & (y % 6 < 1), :3] = 255
    pixels[is_csi_missing, :3] = _MISSING_CSI_COLOUR

    frames, edges = np.nonzero(np.diff(estimate.drawn, axis=1, prepend=False, append=False))
    is_oriented = bool(units_per_mm and scan.geometry.paths and scan.geometry.paths.oriented)
    return {
        "image": encode_data_url(
            Image.fromarray(pixels.reshape(_MAP_SIZE_PX, _MAP_SIZE_PX, 4).astype(np.uint8))
        ),
        "lines": frame_endpoints.round(4).tolist(),
        # For each drawn segment: its frame, and its start and end as fractions of the frame's
        # width.
        "drawn": np.column_stack([frames[::2], edges.reshape(-1, 2) / column_count]).tolist(),
        "range": (round(low), round(high)),
        "per_mm": units_per_mm,
        "sides": [
            get_direction_name(bearing, scan.geometry.eye)
            for bearing in (0, 90, 180, 270)
            if is_oriented
        ],
        "helpful": suggest_next_frame(estimate, scan),
    }


@lru_cache(maxsize=1)
def _compute_map_geometry(analysis: Analysis) -> tuple[Array, Array, Array, float | None]:
    """Return the frames' endpoints, A-scan indices and weights, and the map units per mm.

    The endpoints have the shape (frames, 2, 2). The flat A-scan indices and their interpolation
    weights have the shape (2, map pixels). The scale is None if the positions are unknown.
    """
    frame_count, _, column_count = analysis.scan.frames.shape
    if layout := build_scan_layout(analysis.scan):
        grid = FundusGrid(layout, _MAP_SIZE_PX)
        left, right, _, top = grid.extent_mm
        endpoints_mm = layout.compute_position(
            np.arange(frame_count)[:, None], np.array([0, column_count])
        )
        return (
            (endpoints_mm - (left, top)) * (1, -1) / (right - left),
            *grid.locate_ascans(),
            1 / (right - left),
        )
    # Without known frame positions, stack the frames at equal spacing.
    frame_endpoints = np.array(
        [[(x, (frame + 0.5) / frame_count) for x in (0, 1)] for frame in range(frame_count)]
    )
    frame, column = (
        np.arange(_MAP_SIZE_PX) * length // _MAP_SIZE_PX for length in (frame_count, column_count)
    )
    ascan_indices = np.tile((frame[:, None] * column_count + column).ravel(), (2, 1))
    return frame_endpoints, ascan_indices, np.full(ascan_indices.shape, 0.5), None
