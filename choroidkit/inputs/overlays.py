"""Remove lines that a device or a grader drew over a B-scan."""

import numpy as np

from choroidkit.data.arrays import Array, Pixels

# A drawn line is this bright in long stretches. JPEG compression dims the rest to the second value.
_MIN_LINE_INTENSITY, _MIN_DIMMED_INTENSITY = 232, 195
_MAX_LINE_ROWS = 3
# White this near the top or bottom edge is a frame, or the tip of a wedge of padding.
_BORDER_ROWS = 8
# It ends abruptly: the next pixel above or below is this much darker. Saturated tissue fades.
_MIN_EDGE_STEP = 70
# It continues through this fraction of the image's width, and at least this many columns.
_MIN_LENGTH_FRACTION, _MIN_LENGTH_COLUMNS = 0.2, 60
# Its pixels may be this many rows apart where it is steep.
_LINK_ROWS = 4
# This fraction of the columns that it spans show its abrupt edge.
_MIN_EDGE_FRACTION = 0.8


def find_white_lines(image: Pixels, min_intensity: int = _MIN_LINE_INTENSITY) -> Array | None:
    """Return the mask of long, thin, white lines in `image`, or None if it has none."""
    min_length = max(_MIN_LENGTH_COLUMNS, _MIN_LENGTH_FRACTION * image.shape[1])
    columns, starts, ends = _find_thin_white_runs(image, min_intensity)
    intensity = image[starts, columns].astype(int)
    outside = np.minimum(image[starts - 1, columns], image[ends, columns])
    has_edge = intensity - outside >= _MIN_EDGE_STEP
    if len(np.unique(columns[has_edge])) < _MIN_EDGE_FRACTION * min_length:
        return None

    from scipy import ndimage

    linked = np.zeros(image.shape, bool)
    for offset in range(_LINK_ROWS):
        linked[np.minimum(starts + offset, len(image) - 1), columns] = True
    labels = ndimage.label(linked, np.ones((3, 3)))[0][starts, columns]
    mask = np.zeros(image.shape, bool)
    for label in np.flatnonzero(np.bincount(labels) >= min_length):
        is_member = labels == label
        length = np.ptp(columns[is_member]) + 1
        edge_count = len(np.unique(columns[is_member & has_edge]))
        if length >= min_length and edge_count >= _MIN_EDGE_FRACTION * length:
            for offset in range(_MAX_LINE_ROWS):
                mask[np.minimum(starts + offset, ends - 1)[is_member], columns[is_member]] = True
    return mask if mask.any() else None


def remove_white_lines(image: Pixels) -> Pixels:
    """Fill in the white lines of `image`, and the stretches of them that compression dimmed."""
    masks = (
        find_white_lines(image, level) for level in (_MIN_LINE_INTENSITY, _MIN_DIMMED_INTENSITY)
    )
    if not (found_masks := [mask for mask in masks if mask is not None]):
        return image
    return np.rint(fill_overlay(image * 1.0, np.any(found_masks, 0))).astype(np.uint8)


def _find_thin_white_runs(image: Pixels, min_intensity: int) -> tuple[Array, Array, Array]:
    """Return the column, first row and end row of each short vertical run of white pixels."""
    is_white = image >= min_intensity
    is_white[[0, -1]] = False
    rows, columns = np.divmod(np.flatnonzero(is_white[1:] != is_white[:-1]), image.shape[1])
    order = np.argsort(columns, kind="stable")
    starts, ends = (rows[order] + 1).reshape(-1, 2).T
    is_thin = ends - starts <= _MAX_LINE_ROWS
    is_thin &= (starts > _BORDER_ROWS) & (ends < len(image) - _BORDER_ROWS)
    return columns[order][::2][is_thin], starts[is_thin], ends[is_thin]


def fill_overlay(intensity: Array, overlay_mask: Array) -> Array:
    """Interpolate each pixel in `overlay_mask` along the axis on which its gap is shorter.

    Args:
        intensity: An image of shape (rows, columns).
        overlay_mask: Booleans of the same shape, True where something was drawn over the image.

    Returns:
        A floating-point copy of `intensity`, with the masked pixels replaced.
    """
    gap_height, vertical_fill = _interpolate_vertically(intensity, overlay_mask)
    gap_width, horizontal_fill = (
        array.T for array in _interpolate_vertically(intensity.T, overlay_mask.T)
    )
    return np.where(
        overlay_mask, np.where(gap_height <= gap_width, vertical_fill, horizontal_fill), intensity
    )


def _interpolate_vertically(intensity: Array, overlay_mask: Array) -> tuple[Array, Array]:
    """Return each pixel's gap height, and its value interpolated between the gap's ends."""
    row_count = len(intensity)
    rows = np.arange(row_count)[:, None]
    above = np.maximum.accumulate(np.where(overlay_mask, -1, rows))
    below = np.minimum.accumulate(np.where(overlay_mask, row_count, rows)[::-1])[::-1]
    gap_height = below - above
    above, below = np.where(above < 0, below, above), np.where(below == row_count, above, below)
    value_above, value_below = (
        np.take_along_axis(intensity, end_rows.clip(0, row_count - 1), 0)
        for end_rows in (above, below)
    )
    return gap_height, value_above + (value_below - value_above) * (rows - above) / np.maximum(
        below - above, 1
    )
