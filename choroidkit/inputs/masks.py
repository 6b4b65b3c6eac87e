"""A user's mask of the choroid: an image, a stack, a NumPy file or ImageJ's ROIs."""

import itertools
import re
from collections.abc import Callable
from pathlib import Path
from threading import Lock

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, open_npy
from choroidkit.data.bscan import edges_of, mask_between
from choroidkit.data.estimate import Estimate
from choroidkit.data.frames import MAX_FRAMES, check_size
from choroidkit.data.scan import Scan
from choroidkit.errors import DeclinedError, ScanError, describe
from choroidkit.inputs.image_file import open_image
from choroidkit.inputs.mask_cleanup import remove_mask_artefacts
from choroidkit.inputs.nifti import NIFTI_SUFFIXES, NiftiFile, is_nifti
from choroidkit.inputs.rois import ROI_SUFFIXES, RoiSet
from choroidkit.plugin.runtime import Runtime

MASK_SUFFIXES = (".png", ".tif", ".tiff", ".bmp", ".gif", ".npy", *NIFTI_SUFFIXES, *ROI_SUFFIXES)
# A mask that fills less than this fraction of its outline has holes, and needs review.
MIN_FILL_FRACTION = 0.98


class MaskFile:
    """A choroid mask in a file or an array.

    Args:
        source: A file with one of `MASK_SUFFIXES`, or an array of shape (rows, columns) or
            (frames, rows, columns).
        label: The choroid's value or colour (`230`, `#ff0000`), or `nonzero`. With None, the mask
            may contain only one non-zero value. For ROIs, a word in the names of those to use.
        scan_file: The scan's file. A NIfTI mask uses its axis order, if that is NIfTI too.

    Raises:
        ScanError: `source` cannot be read.
    """

    def __init__(
        self, source: Path | Array, label: str | None = None, scan_file: Path | None = None
    ) -> None:
        self.name = f"the mask {source}" if isinstance(source, Path) else "the mask"
        self.label = label
        self._has_several_values = self._has_artefacts = False
        self._lock = Lock()
        self._rois: RoiSet | None = None
        self._load_frame: Callable[[int], Array]
        try:
            if isinstance(source, Path) and source.suffix.lower() in ROI_SUFFIXES:
                self._rois = RoiSet(source, None if label == "nonzero" else label)
            elif isinstance(source, Path) and is_nifti(source):
                file = NiftiFile(source, scan_path=scan_file or Path())
                self.frame_count, self._load_frame = file.shape[0], file.read_frame
            else:
                self.frame_count, self._load_frame = _open_mask(
                    source, (label or "").startswith("#")
                )
        except Exception as error:
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} cannot be read ({describe(error)})"
            ) from error

    def estimate(self, scan: Scan, runtime: Runtime) -> Estimate:
        """Convert the mask to an estimate of `scan`, using the threads of `runtime`.

        Returns:
            BM, the CSI and the thickness, with an issue in `doubts` for each anomaly of the mask.

        Raises:
            DeclinedError: The mask is empty.
            ScanError: The mask is unreadable or ambiguous, or its shape differs from the scan's.
        """
        frame_count, row_count, _ = scan.frames.shape
        if not self._rois and self.frame_count != frame_count:
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} has {self.frame_count} frame(s), the scan {frame_count}"
            )
        frame_boundaries = runtime.map(
            lambda frame: self.extract_boundaries(scan, frame), range(frame_count)
        )
        bm, csi, pixel_counts = np.stack(frame_boundaries, axis=1)
        if np.isnan(bm).all():
            raise DeclinedError(issue_types.MASK_INVALID.with_message(f"{self.name} is empty"))
        has_holes = pixel_counts.sum() < MIN_FILL_FRACTION * np.nansum(csi - bm)
        spans_full_height = np.nanmedian(csi - bm) == row_count
        if spans_full_height and (has_holes or self._has_several_values):
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} has no black background; give --mask-label"
            )
        anomalies = {
            "the mask covers the image's whole height": spans_full_height,
            "the mask has stray marks, which were left out": self._has_artefacts,
            "the mask has holes, and was filled from top to bottom": has_holes,
            "all of the mask's values were taken; see --mask-label": self._has_several_values,
        }
        return Estimate(
            csi - bm,
            bm=bm,
            csi=csi,
            doubts=tuple(
                issue_types.MASK_INVALID.with_message(message)
                for message, is_present in anomalies.items()
                if is_present
            ),
        )

    def extract_boundaries(self, scan: Scan, frame: int) -> tuple[Array, Array, Array]:
        """Return BM, the CSI and the count of mask pixels between them, each (columns,)."""
        if self._rois:
            bm, csi = self._extract_roi_boundaries(self._rois, scan, frame)
            return bm, csi, np.nan_to_num(csi - bm)
        mask = self.read_mask(scan, frame)
        cleaned_mask = remove_mask_artefacts(mask)
        if cleaned_mask is None:
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} has two large parts, one above the other; keep only one"
            )
        self._has_artefacts |= cleaned_mask is not mask
        return *edges_of(cleaned_mask), cleaned_mask.sum(0)

    def read_mask(self, scan: Scan, frame: int) -> Array:
        """Return the boolean mask (rows, columns) of `frame`, cropped to `scan.window`."""
        if self._rois:
            return mask_between(
                *self._extract_roi_boundaries(self._rois, scan, frame), scan.frames.shape[1]
            )
        try:
            with self._lock:
                values = self._load_frame(frame if self.frame_count > 1 else 0)
        except Exception as error:
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} cannot be read ({describe(error)})"
            ) from error
        window, (_, row_count, column_count) = scan.window, scan.frames.shape
        source_shape = (window.source_rows, window.source_columns)
        if values.shape[:2] == source_shape:
            values = values[
                window.top : window.top + row_count, window.left : window.left + column_count
            ]
        elif values.shape[:2] != (row_count, column_count):
            raise issue_types.MASK_INVALID.create_error(
                f"{self.name} has size {values.shape[:2]}, the scan {source_shape}"
            )
        return self._select_label(values)

    def _extract_roi_boundaries(self, rois: RoiSet, scan: Scan, frame: int) -> tuple[Array, Array]:
        window, (frame_count, row_count, column_count) = scan.window, scan.frames.shape
        try:
            rois.validate_bounds(frame_count, window.source_rows, window.source_columns)
            curves = rois.extract_boundaries(
                frame if frame_count > 1 else None, window.source_columns
            )
        except ScanError as error:
            raise issue_types.MASK_INVALID.create_error(f"{self.name}: {error}") from error
        bm, csi = (np.array(curves)[:, window.left :][:, :column_count] - window.top).clip(
            0, row_count
        )
        return bm, csi

    def _select_label(self, values: Array) -> Array:
        if values.ndim == 3 and values.shape[2] in (2, 4):  # transparent pixels are background
            values = values[..., [0, 1, 2] if values.shape[2] == 4 else [0, 0, 0]] * (
                values[..., -1:] > 0
            )
        is_colour = False
        if values.ndim == 2 and (self.label or "").startswith("#"):
            values = np.stack([values * 255 if values.dtype == bool else values] * 3, 2)
        if values.ndim == 3:
            red, green, blue = np.moveaxis(values[..., :3].astype(np.int32), 2, 0)
            is_colour = bool((red != green).any() or (green != blue).any())
            is_colour |= (self.label or "").startswith("#")
            values = (red << 16 | green << 8 | blue) if is_colour else red
        mask: Array = np.nan_to_num(values) != 0
        if self.label is None:
            unique_values = np.unique(values[mask])
            if len(unique_values) > 1:
                value_names = (
                    f"#{value:06x}" if is_colour else f"{value:g}" for value in unique_values[:12]
                )
                raise issue_types.MASK_INVALID.create_error(
                    f"{self.name} holds several values ({', '.join(value_names)}); "
                    "say which is choroid with --choroid-label"
                )
        elif re.fullmatch("#[0-9a-fA-F]{6}", self.label):
            mask = values == int(self.label[1:], 16)
        elif self.label.isdecimal():
            mask = values == int(self.label)
        elif self.label == "nonzero":
            self._has_several_values |= bool(mask.any() and np.ptp(values[mask].astype(float)))
        else:
            raise issue_types.MASK_INVALID.create_error(
                f"'{self.label}' is no label: give a number, #rrggbb or nonzero"
            )
        return mask


def _open_mask(source: Path | Array, by_colour: bool) -> tuple[int, Callable[[int], Array]]:
    """Return the frame count, and a function that loads a frame by index."""
    if not isinstance(source, Path) or source.suffix.lower() == ".npy":
        array = open_npy(source) if isinstance(source, Path) else source
        stack = array.reshape(-1, *array.shape[-2:])
        return len(stack), lambda index: np.array(stack[index])

    with open_image(source) as image:
        if image.format == "JPEG":
            raise ScanError("JPEG blurs a mask's edges; save it as PNG or TIFF")
        if image.format == "TIFF":
            return _open_tiff(source)
        values = np.asarray(image.convert("RGB") if by_colour and image.mode == "P" else image)
        return 1, lambda _: values


def _open_tiff(path: Path) -> tuple[int, Callable[[int], Array]]:
    import tifffile

    with tifffile.TiffFile(path) as file:
        page_count = sum(1 for _ in itertools.islice(file.pages, MAX_FRAMES + 1))
        check_size(page_count, file.pages.first.imagelength, file.pages.first.imagewidth)
        if page_count == 1 and file.series[0].ndim == 3 and file.series[0].axes[-1] != "S":
            stack = file.asarray()
            return len(stack), lambda index: stack[index]
    tiff = tifffile.TiffFile(path)
    tiff.filehandle.close()

    def load_page(index: int) -> Array:
        tiff.filehandle.open()
        try:
            return np.asarray(tiff.pages[index].asarray())
        finally:
            tiff.filehandle.close()

    return page_count, load_page
