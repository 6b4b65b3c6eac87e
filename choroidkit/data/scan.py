"""One scan: its pixels, geometry and acquisition metadata. It holds no patient identifiers."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array
from choroidkit.data.frames import AS_STORED, Frames
from choroidkit.data.geometry import Geometry


@dataclass(frozen=True)
class Window:
    """The position of a scan's frames in the source image, in pixels.

    Attributes:
        top: The source row of the frames' first row.
        left: The source column of the frames' first column.
        source_rows: The source image's height.
        source_columns: The source image's width.
    """

    top: int
    left: int
    source_rows: int
    source_columns: int

    def check_crop(self, left: int, top: int, width: int, height: int) -> None:
        """Raise `ScanError` if the rectangle, in source pixels, extends past the source image."""
        if left + width > self.source_columns or top + height > self.source_rows:
            raise issue_types.CROP_INVALID.create_error(
                f"--crop reaches outside the image, of width {self.source_columns} and height "
                f"{self.source_rows}"
            )


@dataclass(frozen=True)
class Fundus:
    """The device's fundus image. It can identify a person, so it is loaded only for display.

    Attributes:
        load: Returns the image.
        tracks: Shape (frames, points, 2): x and y of evenly spaced points from each frame's left
            edge to its right, in the fundus image's pixels, with y downwards.
    """

    load: Callable[[], Array]
    tracks: Array


@dataclass(frozen=True)
class Scan:
    """The B-scans of one acquisition, as a reader returns them.

    Attributes:
        frames: The B-scans, with the vitreous at the top.
        geometry: The pixel sizes, the eye and the frames' positions.
        boundaries: The device's segmentation by boundary name, such as `bm`: row coordinates of
            shape (frames, columns), with NaN where there is no value.
        intensity: How the stored values were converted to 8 bits. CVI depends on it.
        instrument: The device's name.
        time: The time of acquisition.
        date: The date of acquisition.
        notes: Messages for the user about how the scan was read.
        doubts: Issues or plain messages about the scale or the orientation. With any, the scan's
            rows have the status `review` at best.
        fundus: The device's fundus image.
        revision: A reader increments this instead of its `version` when a change affects the
            pixels of only some scans.
        cut_from: The frames' position in the file's image, if they are a crop of it.
        source: The source's path. The core sets it.
    """

    frames: Frames
    geometry: Geometry = field(default_factory=Geometry)
    boundaries: Mapping[str, Array] = field(default_factory=dict)
    intensity: str = AS_STORED
    instrument: str | None = None
    time: datetime.time | None = None
    date: datetime.date | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    fundus: Fundus | None = None
    revision: int = 0
    cut_from: Window | None = None
    source: Path | None = None

    @property
    def window(self) -> Window:
        """`cut_from`, or the whole image if the frames are not cropped."""
        return self.cut_from or Window(0, 0, *self.frames.shape[1:])

    def noting(self, note: str) -> "Scan":
        """Return a copy with `note` appended to `notes`."""
        return replace(self, notes=(*self.notes, note))

    def select(self, indices: Sequence[int]) -> "Scan":
        """Return a copy with only the frames at `indices`, and their paths and boundaries."""
        paths, frame_indices = self.geometry.paths, list(indices)
        if paths is not None:
            centres, angles = paths.centres_mm[frame_indices], paths.angles_deg[frame_indices]
            paths = replace(paths, centres_mm=centres, angles_deg=angles)
        return replace(
            self,
            frames=self.frames.select(frame_indices),
            geometry=replace(self.geometry, paths=paths),
            boundaries={
                name: boundary[frame_indices] for name, boundary in self.boundaries.items()
            },
            fundus=self.fundus and replace(self.fundus, tracks=self.fundus.tracks[frame_indices]),
        )

    def cut(self, top: int, bottom: int, left: int, right: int) -> "Scan":
        """Return the scan with each frame cropped to `[top:bottom, left:right]`."""
        if (top, left, bottom, right) == (0, 0, *self.frames.shape[1:]):
            return self
        window = self.window
        return replace(
            self,
            frames=self.frames.changed(lambda frame: frame[top:bottom, left:right]),
            boundaries={
                name: boundary[:, left:right] - top for name, boundary in self.boundaries.items()
            },
            cut_from=replace(window, top=window.top + top, left=window.left + left),
        )

    def in_source(self, pixels: Array) -> Array:
        """Zero-pad `pixels`, of shape (rows, columns), to its position in the source image."""
        window, (_, row_count, column_count) = self.window, self.frames.shape
        row_padding = (window.top, window.source_rows - window.top - row_count)
        column_padding = (window.left, window.source_columns - window.left - column_count)
        return np.pad(pixels, (row_padding, column_padding))

    def blank(self) -> Array:
        """Return a float32 array of NaN, of shape (frames, columns)."""
        return np.full((len(self.frames), self.frames.shape[2]), np.nan, np.float32)
