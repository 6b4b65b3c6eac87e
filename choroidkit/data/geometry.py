"""A scan's pixel sizes, and its frames' positions on the fundus.

Positions are in millimetres on the fundus as an examiner sees it: x to the right, y upwards.
Angles are in degrees, anticlockwise from 3 o'clock.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

import numpy as np

from choroidkit.data.arrays import Array

Eye = Literal["left", "right"]
# A stack is several B-scans whose positions are unknown, or form no other pattern.
Pattern = Literal["line", "raster", "radial", "circle", "stack"]


@dataclass(frozen=True)
class Paths:
    """Each frame's path on the fundus. Its length is the column count times the pixel width.

    Positions are in mm as an examiner sees the fundus: x to the right, y upwards. Angles are in
    degrees, anticlockwise from 3 o'clock.

    Attributes:
        centres_mm: Shape (frames, 2): x and y of a line's midpoint, or of a circle's centre.
        angles_deg: Shape (frames,): the direction in which a line's column index increases, or
            the bearing of a circle's first column.
        clockwise: True if a circle's columns run clockwise.
        oriented: False if only the pattern's shape is known, so it may be rotated or mirrored.
        spaced: False if the frames' order and directions are known, but not their spacing.
        stated: True if the file states the directions, False if they are the format's default.
    """

    centres_mm: Array
    angles_deg: Array
    clockwise: bool = False
    oriented: bool = True
    spaced: bool = True
    stated: bool = False

    @classmethod
    def line(cls, angle_deg: float = 0.0, oriented: bool = True) -> "Paths":
        """Return one line through the origin, whose columns run towards `angle_deg`."""
        return cls(np.zeros((1, 2)), np.array([angle_deg]), oriented=oriented)

    @classmethod
    def circle(cls, start_deg: float, clockwise: bool, oriented: bool = True) -> "Paths":
        """Return one circle around the origin, whose first column is at the bearing `start_deg`."""
        return cls(np.zeros((1, 2)), np.array([start_deg]), clockwise, oriented, stated=oriented)

    @classmethod
    def raster(cls, count: int, step_um: float, angle_deg: float = 0.0) -> "Paths":
        """Return `count` parallel lines, `step_um` apart and centred on the origin.

        Their columns run towards `angle_deg`. At 0 degrees, a positive step orders them top down.
        """
        offsets = (np.arange(count) - (count - 1) / 2) * step_um / 1000
        return cls(
            offsets[:, None] * compute_unit_vector(angle_deg - 90), np.full(count, angle_deg)
        )

    @classmethod
    def radial(
        cls, count: int, first_deg: float = 0.0, clockwise: bool = False, oriented: bool = True
    ) -> "Paths":
        """Return `count` lines through the origin, evenly spaced over 180 degrees."""
        rotations_deg = np.arange(count) * 180 / count * (-1 if clockwise else 1)
        return cls(np.zeros((count, 2)), first_deg + rotations_deg, oriented=oriented)

    @classmethod
    def between(cls, starts_mm: Array, ends_mm: Array) -> "Paths":
        """Return lines from `starts_mm` to `ends_mm`, each of shape (frames, 2)."""
        dx, dy = (ends_mm - starts_mm).T
        return cls((starts_mm + ends_mm) / 2, np.degrees(np.arctan2(dy, dx)), stated=True)

    def compute_offsets_mm(self) -> Array:
        """Return each centre's signed offset perpendicular to the first frame, shape (frames,)."""
        offsets: Array = self.centres_mm @ compute_unit_vector(self.angles_deg[0] - 90)
        return offsets

    def infer_pattern(self) -> Pattern:
        """Return the pattern that these paths form, assuming that they are straight."""
        if len(self.angles_deg) == 1:
            return "line"
        relative_sines = np.abs(np.sin(np.radians(self.angles_deg - self.angles_deg[0])))
        if relative_sines.max() < 0.02:
            return "raster" if np.diff(np.sort(self.compute_offsets_mm())).min() > 1e-4 else "stack"
        bearings = np.sort(self.angles_deg % 180)
        gaps = np.diff(bearings, append=bearings[0] + 180)
        is_concentric = np.ptp(self.centres_mm, axis=0).max() < 0.1
        return "radial" if is_concentric and 0.1 < gaps.min() <= gaps.max() < 61 else "stack"


class ScaleOrigin(StrEnum):
    """Where a scan's pixel size came from."""

    # The device's own file.
    FILE = "file"
    # The header of a TIFF or NIfTI file, which any program may have written.
    IMAGE_HEADER = "image header"
    # The device's usual size, where the file states none.
    NOMINAL = "nominal"
    # The size of a protocol that the user named.
    PRESET = "preset"
    SCALE_BAR = "scale bar"
    USER = "user"
    # The user gave one of the two sizes.
    USER_AND_FILE = "user and file"


@dataclass(frozen=True)
class Geometry:
    """A scan's scale and position. None means unknown: a reader must not guess a value.

    Attributes:
        pattern: The arrangement of the frames.
        axial_um: The pixel height in micrometres.
        lateral_um: The pixel width in micrometres.
        scale_source: Text for the tables that says where the pixel sizes came from.
        eye: `left` or `right`.
        paths: The frames' positions on the fundus.
        axial_length_mm: The eye's axial length.
        reference_length_mm: The axial length that the device's lateral scale assumes.
        eye_specific: True if `lateral_um` is already corrected for this eye's axial length, and
            must not be corrected again.
        scale_origin: The kind of source that `scale_source` describes.
    """

    pattern: Pattern = "line"
    axial_um: float | None = None
    lateral_um: float | None = None
    scale_source: str = "unknown"
    eye: Eye | None = None
    paths: Paths | None = None
    axial_length_mm: float | None = None
    reference_length_mm: float | None = None
    eye_specific: bool = False
    scale_origin: ScaleOrigin = ScaleOrigin.FILE

    @property
    def stated_reference_mm(self) -> float | None:
        """`reference_length_mm`, or None if the device stored, and may have used, the eye's own."""
        return self.reference_length_mm if self.axial_length_mm is None else None

    @property
    def slice_um(self) -> float | None:
        """The median distance between a raster's frames, or None if unknown or not a raster."""
        if self.pattern != "raster" or self.paths is None or len(self.paths.angles_deg) < 2:
            return None
        if not self.paths.spaced:
            return None
        return float(np.median(np.diff(np.sort(self.paths.compute_offsets_mm()))) * 1000)


def is_same_pixel_size(size: float, reference: float, tolerance: float) -> bool:
    """Test whether two pixel sizes are equal within a relative tolerance.

    Args:
        size: The pixel size to test.
        reference: The pixel size to compare it with, in the same unit.
        tolerance: The maximum difference, as a fraction of `reference`.

    Returns:
        True if `size` is within `tolerance` of `reference`. False if either is NaN.
    """
    return abs(size - reference) <= tolerance * abs(reference)


def compute_unit_vector(angle_deg: float | Array) -> Array:
    """Return the x and y of the unit vector at `angle_deg`, along a new last axis."""
    radians = np.radians(angle_deg)
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1)
