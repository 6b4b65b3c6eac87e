"""Read a NIfTI file as B-scans. Its axis order is not stored, so it is inferred."""

import logging
import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.bscan import edges_of
from choroidkit.data.frames import MIN_SIDE_PX, check_size
from choroidkit.errors import ScanError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MAX_DECOMPRESSED_BYTES = 2**30
# The first word of the description of choroidkit's exports, whose axes are (columns, rows, frames).
NIFTI_MARK = "choroidkit"
_MICROMETRES_PER_UNIT = {"meter": 1e6, "mm": 1e3, "micron": 1.0}


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith(NIFTI_SUFFIXES)


class NiftiFile:
    """A NIfTI volume, with its axes ordered as (frames, rows, columns).

    Args:
        path: A `.nii` or `.nii.gz` file.
        scan_path: If `path` is a mask, its scan's file. The mask uses a NIfTI scan's axis order.

    Attributes:
        description: The words of the header's description field.

    Raises:
        ScanError: The file is damaged, exceeds a size limit, or is not one greyscale volume.
    """

    def __init__(self, path: Path, scan_path: Path | None = None) -> None:
        import nibabel

        logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # we raise our own errors
        self._scan_path = scan_path
        try:
            image: Any = nibabel.load(path, mmap="r")
            self._image = image
            self._voxel_shape = (*self._image.shape, 1, 1)[:3]
            byte_count = math.prod(self._image.shape) * self._image.get_data_dtype().itemsize
            self.description = self._image.header["descrip"].item().decode("latin-1").split()
            self._unit = self._image.header.get_xyzt_units()[0]
        except Exception as error:
            raise ScanError(
                f"damaged, or not named .nii or .nii.gz ({type(error).__name__})"
            ) from error
        if math.prod(self._image.shape[3:]) != 1 or self._image.get_data_dtype().kind not in "uif":
            raise ScanError("it has colours, or over three dimensions; save one grey volume")
        check_size(*sorted(self._voxel_shape))
        if path.suffix.lower() == ".gz" and byte_count > MAX_DECOMPRESSED_BYTES:
            raise ScanError("it unpacks to over 1 GiB; unpack it to .nii first")

    @property
    def is_choroidkit_export(self) -> bool:
        """True if choroidkit wrote the file, and its axes have not been reordered since."""
        return self.description[:1] == [NIFTI_MARK] and not self._has_reordered_axes

    @property
    def shape(self) -> tuple[int, int, int]:
        """(frames, rows, columns)."""
        frame_count, row_count, column_count = (self._voxel_shape[axis] for axis in self._layout[0])
        return frame_count, row_count, column_count

    @property
    def affine(self) -> Array:
        """The 4 x 4 matrix from voxel indices, in the file's axis order, to world coordinates."""
        return np.array(self._image.affine)

    @property
    def spacing_um(self) -> list[float | None]:
        """The frame, row and column spacing. None if invalid or 1, the usual placeholder."""
        return [self._sizes_um[axis] for axis in self._layout[0]]

    def read_frame(self, index: int) -> Array:
        """Return the unscaled frame `index`, shape (rows, columns), with the vitreous on top."""
        axes, is_upside_down = self._layout
        return np.array(self._voxels.transpose(axes)[index, :: -1 if is_upside_down else 1])

    @cached_property
    def _voxels(self) -> Array:
        try:
            return np.asanyarray(self._image.dataobj.get_unscaled()).reshape(
                self._voxel_shape, order="F"
            )
        except Exception as error:
            raise ScanError(f"truncated or damaged ({type(error).__name__})") from error

    @cached_property
    def _sizes_um(self) -> list[float | None]:
        sizes = [abs(float(size)) for size in self._image.header["pixdim"][1:4]]
        factor = _MICROMETRES_PER_UNIT.get(self._unit) or (1e3 if min(sizes) < 0.1 else None)
        return [
            float(f"{size * factor:.6g}") if factor and size != 1 and 0 < size < 1e6 else None
            for size in sizes
        ]

    @property
    def _has_reordered_axes(self) -> bool:
        """Another program may reorder the axes of an export, yet keep its description."""
        return bool(np.abs(self.affine[1, :3]).argmax() != 1 or self.affine[1, 1] > 0)

    @cached_property
    def _layout(self) -> tuple[tuple[int, ...], bool]:
        """The frame, row and column axes, and whether the vitreous is at the last row."""
        if self._scan_path and is_nifti(self._scan_path) and not self.is_choroidkit_export:
            return NiftiFile(self._scan_path)._layout
        if self._scan_path or self.is_choroidkit_export:
            return (2, 1, 0), False
        steps = tuple(slice(None, None, max(1, size // 160)) for size in self._voxel_shape)
        sample = np.nan_to_num(self._voxels[steps].astype(np.float32), posinf=0, neginf=0)
        # Intensity changes far more with depth than in any other direction.
        intensity_ranges = [np.ptp(sample.mean(tuple({0, 1, 2} - {axis}))) for axis in range(3)]
        row_axis = max(
            range(3),
            key=lambda axis: intensity_ranges[axis] * (self._voxel_shape[axis] >= MIN_SIDE_PX),
        )
        column_axis, frame_axis = sorted(
            {0, 1, 2} - {row_axis}, key=lambda axis: -self._voxel_shape[axis]
        )
        return (frame_axis, row_axis, column_axis), _is_upside_down(
            sample.transpose(frame_axis, row_axis, column_axis)
        )


def _is_upside_down(sample: Array) -> bool:
    """Detect a vertical flip: intensity rises abruptly at the retina and decays slowly below it."""
    row_count = sample.shape[1]
    strip_width = min(8, sample.shape[2])
    strips = sample[..., : sample.shape[2] // strip_width * strip_width].reshape(
        len(sample), row_count, -1, strip_width
    )
    profiles = np.moveaxis(strips.mean(3), 1, 2).reshape(-1, row_count)
    floor, peak = np.quantile(profiles, [0.15, 1], axis=1, keepdims=True)
    faint, bright = (profiles > floor + fraction * (peak - floor) for fraction in (0.15, 0.45))
    first, last = (edge[:, None] for edge in edges_of(bright.T))
    above, below = (
        faint & side for side in (np.arange(row_count) < first, np.arange(row_count) >= last)
    )
    return bool(np.median(above.sum(1) - below.sum(1)) > 0)
