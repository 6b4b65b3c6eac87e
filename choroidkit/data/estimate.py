"""The output of an estimator for one scan."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.scan import Scan

BOUNDARY_NAMES = ("ilm", "bm", "csi")
LENGTH_FIELDS = (
    "thickness", "thickness_low", "thickness_high", "thickness_at_least", "thickness_declined"
)  # fmt: skip
# Values that edits write to `Estimate.inferred`, where an estimator writes only 0 or 1.
PROPAGATED, DRAWN, UNMEASURABLE = 2, -1, -2

# Values of `Fovea.source`. `DETECTED_BY` is followed by the name of the method that supplied it.
DETECTED, DETECTED_BY, SCAN_CENTRE = "detected", "detected by ", "scan centre"


class Fovea(NamedTuple):
    """The fovea's position in a scan.

    Attributes:
        frame: The index of the frame through the fovea, from 0.
        column: The distance from that frame's left edge, in pixels.
        source: How the position was obtained, as the column `fovea_source` reports it.
    """

    frame: int
    column: float
    source: str = DETECTED


def parse_fovea_method(source: str) -> str | None:
    """Return the method that a `Fovea.source` names, or None if it names none."""
    return source.removeprefix(DETECTED_BY) if source.startswith(DETECTED_BY) else None


class Patch(NamedTuple):
    """A rectangle of one frame with a single thickness.

    Attributes:
        frame: The frame's index, from 0.
        top: The row coordinate of the upper edge, in pixels.
        bottom: The row coordinate of the lower edge.
        left: The column coordinate of the left edge.
        right: The column coordinate of the right edge.
        thickness: The choroid's thickness in pixels, or NaN if the estimator declined the patch.
    """

    frame: int
    top: float
    bottom: float
    left: float
    right: float
    thickness: float


@dataclass(frozen=True)
class Estimate:
    """The choroid's thickness and boundaries in one scan.

    Every array has shape (frames, columns), is in the scan's pixels, and is NaN where it has no
    value. Row coordinate 0 is the top edge of the first pixel row, and column 0 its left edge.

    Attributes:
        thickness: The vertical distance from BM to the CSI.
        ilm: The row coordinate of the inner limiting membrane.
        bm: The row coordinate of Bruch's membrane.
        csi: The row coordinate of the choroid-sclera interface.
        thickness_low: The lower limit of each column's 90% interval.
        thickness_high: The upper limit of that interval.
        shared_error: The fraction of the interval's width that remains in a mean over many columns.
        thickness_at_least: In columns with choroid but no visible CSI, the depth below BM down to
            which choroid is visible.
        inferred: True where the CSI was not visible, and was interpolated from adjacent columns.
        fovea: The fovea, if the estimator detects it.
        patches: The rectangles that a patch-based estimator measured.
        doubts: Issues or plain messages: why the scan needs review, or why nothing was measured.
        device: The compute device that produced the estimate.
        figures: Scan-level values by name, which become columns of the tables.
        thickness_declined: The estimator's best guess where the CSI was not visible. The review
            page offers it to a grader.
    """

    thickness: Array
    ilm: Array | None = None
    bm: Array | None = None
    csi: Array | None = None
    thickness_low: Array | None = None
    thickness_high: Array | None = None
    shared_error: float = 1.0
    thickness_at_least: Array | None = None
    inferred: Array | None = None
    fovea: Fovea | None = None
    patches: tuple[Patch, ...] = ()
    doubts: tuple[str, ...] = ()
    device: str = "cpu"
    figures: dict[str, float | None] = field(default_factory=dict)
    thickness_declined: Array | None = None

    @property
    def measured(self) -> Array:
        """Boolean mask of the columns that have a thickness."""
        return np.isfinite(self.thickness)

    @property
    def bridged(self) -> Array:
        """Boolean mask of the measured columns whose CSI is inferred."""
        if self.inferred is None:
            return np.zeros(self.thickness.shape, bool)
        return (self.inferred > 0) & self.measured

    @property
    def steered(self) -> Array:
        """Boolean mask of the `bridged` columns that were propagated from a grader's edits."""
        return self.measured & (self.inferred == PROPAGATED)

    @property
    def drawn(self) -> Array:
        """Boolean mask of the measured columns whose CSI a grader drew."""
        return self.measured & (self.inferred == DRAWN)

    @property
    def unmeasurable(self) -> Array:
        """Boolean mask of the columns that a grader marked as unmeasurable."""
        return ~self.measured & (self.inferred == UNMEASURABLE)

    @property
    def lost(self) -> Array:
        """Boolean mask of the unmeasured columns that have choroid but no visible CSI."""
        if self.thickness_at_least is None:
            return np.zeros(self.thickness.shape, bool)
        is_csi_hidden: Array = np.isfinite(self.thickness_at_least) & ~self.measured
        return is_csi_hidden

    def arrays(self) -> dict[str, Array]:
        """Return the array fields that are not None, by name."""
        arrays_by_name = {
            name: getattr(self, name) for name in (*LENGTH_FIELDS, *BOUNDARY_NAMES, "inferred")
        }
        return {name: array for name, array in arrays_by_name.items() if array is not None}

    def in_source_pixels(self, scan: Scan) -> "Estimate":
        """Return a float32 copy in the coordinates of the image that `scan` was cropped from.

        Its arrays have shape (frames, source columns), with NaN outside `scan.window`.
        """
        window, column_count = scan.window, scan.frames.shape[2]

        def pad_to_source_width(values: Array) -> Array:
            padded = np.full((len(values), window.source_columns), np.nan, values.dtype)
            padded[:, window.left : window.left + column_count] = values
            return padded

        return self._translate(window.top, window.left, pad_to_source_width)

    def in_scan_pixels(self, scan: Scan) -> "Estimate":
        """Return a float32 copy in the coordinates of `scan`. Inverse of `in_source_pixels`."""
        window, column_count = scan.window, scan.frames.shape[2]
        return self._translate(
            -window.top, -window.left, lambda values: values[:, window.left :][:, :column_count]
        )

    def _translate(
        self, row_offset: int, column_offset: int, crop_or_pad: Callable[[Array], Array]
    ) -> "Estimate":
        arrays: dict[str, Any] = {
            name: crop_or_pad(
                (np.asarray(values, float) + row_offset * (name in BOUNDARY_NAMES)).astype("f4")
            )
            for name, values in self.arrays().items()
        }
        fovea = self.fovea and self.fovea._replace(column=self.fovea.column + column_offset)
        patch_offsets = np.array([0, row_offset, row_offset, column_offset, column_offset, 0])
        patch_values = np.reshape(self.patches, (-1, 6)) + patch_offsets
        patches = tuple(
            Patch(int(frame), *rest) for frame, *rest in patch_values.astype("f4").tolist()
        )
        return replace(self, fovea=fovea, patches=patches, **arrays)
