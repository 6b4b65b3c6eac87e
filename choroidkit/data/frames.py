"""The B-scans of one scan, loaded lazily as 8-bit images."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Pixels
from choroidkit.data.issue_types import classify_error
from choroidkit.errors import ScanError

MAX_FRAMES = 4096
MAX_SIDE_PX = 8192
MAX_FRAME_PIXELS = 4096 * 4096
MAX_PIXELS = 1024 * 2048 * 3072
MIN_SIDE_PX = 16
AS_STORED = "8 bits as stored"
STRETCHED = "each frame's range stretched linearly to 8 bits"


def check_size(frames: int, rows: int, columns: int) -> None:
    """Validate the dimensions that a file declares, before any memory is allocated for them.

    Args:
        frames: The number of B-scans.
        rows: The height of each, in pixels.
        columns: The number of A-scans in each.

    Raises:
        ScanError: The dimensions are too small for an OCT scan, or exceed the size limits.
    """
    size = f"{frames} frame(s) of {rows} rows and {columns} columns"
    if frames < 1 or min(rows, columns) < MIN_SIDE_PX:
        raise issue_types.IMAGE_TOO_SMALL.create_error(f"{size} is too small to be an OCT scan")
    if (
        frames > MAX_FRAMES
        or max(rows, columns) > MAX_SIDE_PX
        or rows * columns > MAX_FRAME_PIXELS
        or frames * rows * columns > MAX_PIXELS
    ):
        raise issue_types.SCAN_TOO_LARGE.create_error(
            f"{size} is over the limit: {MAX_FRAMES} frames, {MAX_SIDE_PX} pixels a side, "
            "4096 x 4096 pixels a frame and 1024 x 2048 x 3072 in all"
        )


def to_8_bits(image: Array) -> Pixels:
    """Convert an image to 8 bits by stretching its range over 0 to 255, as ImageJ displays it.

    Args:
        image: An array of shape (rows, columns), of any numeric type.

    Returns:
        A uint8 array of the same shape, or `image` itself if that is uint8. Extreme outliers are
        clipped, and non-finite values become 0.
    """
    if image.dtype == np.uint8:
        return image
    values = image.astype(np.float32)
    finite = np.isfinite(values)
    if not finite.all():
        values[~finite] = values[finite].min() if finite.any() else 0
    low, high = _compute_inlier_range(values)
    stretched: Array = np.rint((values - low) * (255 / (high - low) if high > low else 0))
    return stretched.clip(0, 255).astype(np.uint8)


def _compute_inlier_range(values: Array) -> tuple[float, float]:
    """Return the range without outliers, so that a hot pixel or a label cannot darken the image."""
    low, high = np.quantile(values[::3, ::3], [0.005, 0.995])
    margin = 0.6 * (high - low) or np.inf
    inliers = values[(values >= low - margin) & (values <= high + margin)]
    return float(inliers.min()), float(inliers.max())


class Frames:
    """A lazy sequence of B-scans. Each item is a read-only uint8 array of shape (rows, columns).

    Indexing raises `ScanError` if the frame cannot be decoded or has the wrong shape.

    Args:
        shape: The numbers of frames, rows and columns, which `check_size` validates.
        load: Returns the frame at an index, in any numeric type. It must be thread-safe.
        costly: True if `load` has to decode. The frame cache then holds 256 MiB instead of 8 MiB.

    Attributes:
        shape: (frames, rows, columns).
    """

    def __init__(
        self, shape: tuple[int, int, int], load: Callable[[int], Array], costly: bool = False
    ) -> None:
        check_size(*shape)
        self.shape = shape
        self._load = load
        self._cache: dict[int, Pixels] = {}
        self._cache_capacity = max(1, (256 if costly else 8) * 2**20 // (shape[1] * shape[2]))

    @classmethod
    def of(cls, pixels: Array) -> "Frames":
        """Wrap `pixels`, of shape (rows, columns) or (frames, rows, columns)."""
        if pixels.ndim not in (2, 3):
            raise ScanError(f"expected rows x columns or frames x rows x columns: {pixels.shape}")
        stack = pixels[None] if pixels.ndim == 2 else pixels
        return cls((stack.shape[0], stack.shape[1], stack.shape[2]), lambda index: stack[index])

    @classmethod
    def unreadable(cls, cause: str) -> "Frames":
        """Return frames that raise `ScanError(cause)` on access, to fail one scan of a file."""

        def raise_error(index: int) -> Array:
            raise ScanError(cause)

        return cls((1, MIN_SIDE_PX, MIN_SIDE_PX), raise_error)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Pixels]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int) -> Pixels:
        index = range(len(self))[index]
        if index in self._cache:
            return self._cache[index]
        try:
            loaded = self._load(index)
        except ScanError as error:
            raise ScanError(classify_error(error, issue_types.FILE_UNREADABLE)) from error
        except Exception as error:
            issue = classify_error(error, issue_types.FILE_UNREADABLE)
            raise ScanError(
                issue.with_context(f"frame {index} cannot be decoded (", ")")
            ) from error
        if loaded.shape != self.shape[1:]:
            raise ScanError(f"frame {index} has size {loaded.shape}, not {self.shape[1:]}")
        frame = to_8_bits(loaded).view()
        frame.flags.writeable = False
        if len(self._cache) < self._cache_capacity:
            self._cache[index] = frame
        return frame

    def spread(self, max_count: int) -> list[int]:
        """Return the indices of up to `max_count` evenly spaced frames."""
        count = min(max_count, len(self))
        return [int((step + 0.5) * len(self) / count) for step in range(count)]

    def select(self, indices: Sequence[int]) -> "Frames":
        """Return a lazy view of the frames at `indices`, in that order."""
        return Frames((len(indices), *self.shape[1:]), lambda index: self[indices[index]])

    def changed(self, transform: Callable[[Pixels], Array]) -> "Frames":
        """Return a lazy view that applies `transform` to each frame. Its shape must not vary."""
        row_count, column_count = transform(self[0]).shape
        return Frames((len(self), row_count, column_count), lambda index: transform(self[index]))
