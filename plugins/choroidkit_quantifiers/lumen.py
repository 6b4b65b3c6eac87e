"""Lumen segmentation of one B-scan by Niblack's threshold, and resampling to the fixed grid."""

import itertools
from dataclasses import dataclass

import numpy as np

from choroidkit import Array, Pixels, mask_between, rows_between
from choroidkit_quantifiers.niblack import raise_black_level, threshold_niblack

# (axial, lateral). No finer than any common device's pixels, so that no scan is upsampled.
FIXED_GRID_PIXEL_UM = (6.0, 18.0)
FIXED_GRID_RADIUS_PX = 10
SONODA_LUMEN_COUNT = 3
# Side length of a reference patch, as a fraction of the choroid's thickness in pixels.
_REFERENCE_PATCH_FRACTION = 0.2
# Each tile is cropped to the choroid's rows, which saves work when the choroid is tilted.
_TILE_WIDTH_PX = 256


@dataclass(frozen=True)
class Niblack:
    """Niblack's threshold: mean + `k` * standard deviation - `c`, in a disc of `radius` pixels."""

    radius: int
    k: float
    c: float

    def segment_lumen(self, image: Pixels, bm: Array, csi: Array) -> Array:
        """Return the (row, column) lumen mask between `bm` and `csi`, the rows of each column.

        Only the choroid's bounding box in each tile is thresholded.
        """
        start_rows, end_rows = rows_between(bm, csi, len(image))
        mask = np.zeros(image.shape, bool)
        tile_edges = np.linspace(0, len(bm), max(1, round(len(bm) / _TILE_WIDTH_PX)) + 1).astype(
            int
        )
        for start, stop in itertools.pairwise(tile_edges):
            choroid_columns = np.flatnonzero(end_rows[start:stop] > start_rows[start:stop]) + start
            if choroid_columns.size:
                top, bottom = (
                    int(start_rows[choroid_columns].min()),
                    int(end_rows[choroid_columns].max()),
                )
                left, right = int(choroid_columns[0]), int(choroid_columns[-1]) + 1
                choroid_mask = mask_between(
                    bm[left:right] - top, csi[left:right] - top, bottom - top
                )
                dark_mask = threshold_niblack(
                    image, self.radius, self.k, self.c, (top, bottom, left, right)
                )
                mask[top:bottom, left:right] = dark_mask & choroid_mask
        return mask

    def segment_lumen_sonoda(self, image: Pixels, bm: Array, csi: Array) -> Array:
        """Raise the black level to the mean of three large, deep lumens, then segment the lumen."""
        black_level = _estimate_black_level(image, bm, csi)
        return self.segment_lumen(
            image if black_level is None else raise_black_level(image, black_level), bm, csi
        )


def _estimate_black_level(image: Pixels, bm: Array, csi: Array) -> int | None:
    """Return the mean intensity of the darkest patches of the outer choroid, or None if none fits.

    This automates a grader's choice: the patches are vessel-sized, and their centres are at least
    two side lengths apart.
    """
    from scipy import ndimage

    thickness = csi - bm
    if not (thickness > 0).any():
        return None
    patch_size = max(3, round(_REFERENCE_PATCH_FRACTION * float(np.nanmedian(thickness))))
    start_row, end_row = int(max(0, np.nanmin(bm))), int(np.nanmax(csi)) + 1
    patch_means = ndimage.uniform_filter(image[start_row:end_row].astype(np.float32), patch_size)
    search_mask = mask_between(
        bm + thickness / 3 - start_row, csi - patch_size / 2 - start_row, len(patch_means)
    )
    column_minima = np.where(search_mask, patch_means, np.inf).min(0)
    intensities: list[float] = []
    while len(intensities) < SONODA_LUMEN_COUNT and np.isfinite(column_minima).any():
        column = int(column_minima.argmin())
        intensities.append(column_minima[column])
        column_minima[max(0, column - 2 * patch_size) : column + 2 * patch_size] = np.inf
    return round(float(np.mean(intensities))) if intensities else None


@dataclass(frozen=True)
class FixedGrid:
    """A B-scan resampled to `FIXED_GRID_PIXEL_UM`, cropped to the rows around its choroid."""

    image: Pixels
    bm: Array
    csi: Array
    # For each row and column of the source, the index of the nearest one in `image`.
    row_indices: Array
    column_indices: Array

    @classmethod
    def from_image(
        cls,
        image: Pixels,
        bm: Array,
        csi: Array,
        axial_um: float,
        lateral_um: float,
        margin_px: int,
    ) -> "FixedGrid":
        """Resample the choroid and `margin_px` fixed-grid rows above and below it."""
        from PIL import Image

        def compute_nearest_indices(index_count: int, target_count: int) -> Array:
            return ((np.arange(index_count) + 0.5) * target_count / index_count).astype(int)

        height, width = image.shape
        new_height = max(1, round(height * axial_um / FIXED_GRID_PIXEL_UM[0]))
        new_width = max(1, round(width * lateral_um / FIXED_GRID_PIXEL_UM[1]))
        # Resampling with `box` gives the same values as resampling the whole image and cropping.
        start_row = int(
            np.clip(
                np.nanmin(bm, initial=height) * new_height / height - margin_px - 2,
                0,
                new_height - 1,
            )
        )
        end_row = int(
            np.clip(
                np.nanmax(csi, initial=0) * new_height / height + margin_px + 3,
                start_row + 1,
                new_height,
            )
        )
        box = (
            0,
            start_row * height / new_height,
            width,
            min(height, end_row * height / new_height),
        )
        resampled = Image.fromarray(image).resize(
            (new_width, end_row - start_row), Image.Resampling.BILINEAR, box
        )
        source_columns = compute_nearest_indices(new_width, width)
        bm, csi = (curve[source_columns] * new_height / height - start_row for curve in (bm, csi))
        row_indices = (compute_nearest_indices(height, new_height) - start_row).clip(
            0, end_row - start_row - 1
        )
        return cls(
            np.asarray(resampled), bm, csi, row_indices, compute_nearest_indices(width, new_width)
        )
