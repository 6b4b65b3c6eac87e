"""Remove artefacts, such as text, arrows and accidental marks, from a choroid mask."""

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.bscan import edges_of

# A detached component is an artefact if its area is below this fraction of the largest one's.
MAX_ARTEFACT_AREA_FRACTION = 0.25
# Components up to this many rows apart are merged, as when a grid line crosses the mask.
MAX_GAP_ROWS = 3


def remove_mask_artefacts(mask: Array) -> Array | None:
    """Return the boolean `mask`, of shape (rows, columns), without its artefact components.

    The result is the same object if there are none. It is None if two large components lie one
    above the other, so that the choroid is ambiguous.
    """
    if _is_single_solid_component(mask):
        return mask
    from scipy import ndimage

    labels, component_count = ndimage.label(mask, np.ones((3, 3)))
    areas, boxes = np.bincount(labels.ravel())[1:], ndimage.find_objects(labels)
    top, bottom = np.full((2, mask.shape[1]), np.nan)
    is_retained = np.zeros(component_count + 1, bool)
    for index in np.argsort(-areas, kind="stable"):
        rows, columns = boxes[index]
        component_top, component_bottom = np.add(
            edges_of(labels[rows, columns] == index + 1), rows.start
        )
        gaps = np.maximum(top[columns] - component_bottom, component_top - bottom[columns])
        is_small = areas[index] < MAX_ARTEFACT_AREA_FRACTION * areas.max()
        if np.isfinite(gaps).any():
            is_choroid = np.nanmedian(gaps) <= MAX_GAP_ROWS
            if not (is_choroid or is_small):
                return None
        else:  # no column in common with the retained components, as beyond the optic disc
            is_choroid = not is_small or _is_vertically_aligned(rows, columns, top, bottom)
        if is_choroid:
            is_retained[index + 1] = True
            top[columns] = np.fmin(top[columns], component_top)
            bottom[columns] = np.fmax(bottom[columns], component_bottom)
    return mask if is_retained[1:].all() else is_retained[labels]


def _is_single_solid_component(mask: Array) -> bool:
    top, bottom = edges_of(mask)
    filled_columns = np.flatnonzero(np.isfinite(top))
    if not filled_columns.size:
        return True
    top, bottom = (edge[filled_columns[0] : filled_columns[-1] + 1] for edge in (top, bottom))
    is_connected = (top[1:] <= bottom[:-1]) & (top[:-1] <= bottom[1:])
    return bool(is_connected.all() and mask.sum() == (bottom - top).sum())


def _is_vertically_aligned(rows: slice, columns: slice, top: Array, bottom: Array) -> bool:
    """Return True if the box `rows`, `columns` could continue the nearest choroid column."""
    choroid_columns = np.flatnonzero(np.isfinite(top))
    distances = np.maximum(columns.start - choroid_columns, choroid_columns - columns.stop)
    nearest = choroid_columns[distances.argmin()]
    is_tiny = max(rows.stop - rows.start, columns.stop - columns.start) < 12
    gap = max(top[nearest] - rows.stop, rows.start - bottom[nearest])
    return bool(gap <= MAX_GAP_ROWS + (0 if is_tiny else distances.min()))
