"""One frame with its estimate: the input of a quantifier."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from choroidkit.data.arrays import Array, Pixels
from choroidkit.data.estimate import Estimate
from choroidkit.data.geometry import Geometry
from choroidkit.data.scan import Scan


@dataclass(frozen=True)
class BScan:
    """One frame of a scan, with its boundaries and masks.

    Attributes:
        scan: The scan that contains the frame.
        estimate: The estimate of the whole scan, in the scan's pixels.
        frame: The frame's index, from 0.
        find_lumen: Maps a frame index to its `lumen` and `shows_lumen`. The core sets it for a
            quantifier that has a segmenter.
    """

    scan: Scan
    estimate: Estimate
    frame: int
    find_lumen: Callable[[int], tuple[Array, Array]] | None = None

    @property
    def geometry(self) -> Geometry:
        return self.scan.geometry

    @cached_property
    def image(self) -> Pixels:
        """The frame's pixels: read-only uint8, shape (rows, columns)."""
        return self.scan.frames[self.frame]

    def curve(self, name: str) -> Array:
        """Return this frame's values of one array of the estimate.

        Args:
            name: An array field of `Estimate`, such as `bm` or `thickness`.

        Returns:
            A float copy of shape (columns,), in pixels. All NaN if the estimate lacks the array.
        """
        values: Array | None = getattr(self.estimate, name)
        if values is None:
            return np.full(self.scan.frames.shape[2], np.nan)
        return np.array(values[self.frame], float)

    @cached_property
    def choroid(self) -> Array:
        """Boolean mask (rows, columns) of the pixels whose centres lie between BM and the CSI."""
        return mask_between(self.curve("bm"), self.curve("csi"), self.scan.frames.shape[1])

    @property
    def lumen(self) -> Array:
        """Boolean mask (rows, columns) of the choroid pixels that the segmenter labels lumen."""
        return self._segmentation[0]

    @property
    def shows_lumen(self) -> Array:
        """Boolean mask (columns,) of the columns that the segmenter could classify."""
        return self._segmentation[1]

    @cached_property
    def _segmentation(self) -> tuple[Array, Array]:
        if self.find_lumen is None:
            raise ValueError("only a quantifier that names a segmenter has a lumen")
        return self.find_lumen(self.frame)


def rows_between(top: Array, bottom: Array, rows: int) -> tuple[Array, Array]:
    """Compute each column's range of rows whose centres lie between two boundaries.

    Args:
        top: The upper boundary's row coordinate in each column, or NaN. Shape (columns,).
        bottom: The lower boundary's row coordinate, likewise.
        rows: The image height in pixels.

    Returns:
        The start (inclusive) and stop (exclusive) row indices, each int16 of shape (columns,).
        The range is empty where either boundary is NaN.
    """
    is_finite = np.isfinite(top) & np.isfinite(bottom)
    start, stop = (
        np.ceil(np.where(is_finite, edge, 0) - 0.5).clip(0, rows) for edge in (top, bottom)
    )
    return start.astype(np.int16), np.maximum(start, stop).astype(np.int16)


def mask_between(top: Array, bottom: Array, rows: int) -> Array:
    """Build the mask of the pixels whose centres lie between two boundaries.

    Args:
        top: The upper boundary's row coordinate in each column, or NaN. Shape (columns,).
        bottom: The lower boundary's row coordinate, likewise.
        rows: The image height in pixels.

    Returns:
        A boolean array of shape (rows, columns).
    """
    start, stop = rows_between(top, bottom, rows)
    row_indices = np.arange(rows, dtype=np.int16)[:, None]
    mask: Array = (row_indices >= start) & (row_indices < stop)
    return mask


def edges_of(mask: Array) -> tuple[Array, Array]:
    """Find the top and bottom edge of a mask in each column.

    Args:
        mask: A boolean array of shape (rows, columns).

    Returns:
        The row coordinates of the first true pixel's top edge and of the last one's bottom edge.
        Each has shape (columns,), and is NaN in empty columns.
    """
    is_filled = mask.any(0)
    top = np.where(is_filled, mask.argmax(0), np.nan)
    return top, np.where(is_filled, len(mask) - mask[::-1].argmax(0), np.nan)
