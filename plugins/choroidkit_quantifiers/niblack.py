"""Niblack's threshold exactly as Fiji's Auto Local Threshold computes it."""

import math

import numpy as np

from choroidkit import Array, Pixels

Box = tuple[int, int, int, int]  # top, bottom, left, right


def threshold_niblack(
    image: Pixels, radius: int, k: float, c: float, box: Box | None = None
) -> Array:
    """Return the mask of the pixels in `box` that are at or below the local threshold.

    The threshold is mean + `k` * standard deviation - `c`, in a disc of `radius` pixels. The disc
    extends beyond `box` into the rest of `image`, so the result does not depend on `box`.
    """
    top, bottom, left, right = box or (0, image.shape[0], 0, image.shape[1])
    padding = math.isqrt(radius * radius + 1)
    rows = np.arange(top - padding, bottom + padding).clip(0, image.shape[0] - 1)
    columns = np.arange(left - padding - 1, right + padding).clip(0, image.shape[1] - 1)
    sums, square_sums, disc_area = _compute_disc_sums(
        image.take(rows, 0).take(columns, 1), radius, padding
    )
    # ImageJ keeps the mean and the variance as 32-bit floats, and does the rest in doubles.
    mean = sums / disc_area
    variance = (square_sums / disc_area - mean * mean).astype(np.float32).clip(0)
    threshold = np.sqrt(variance, dtype=np.float64)
    threshold *= k
    threshold += mean.astype(np.float32)
    threshold -= c
    lumen: Array = image[top:bottom, left:right] <= np.trunc(threshold, out=threshold)
    return lumen


def _compute_disc_sums(padded: Pixels, radius: int, padding: int) -> tuple[Array, Array, int]:
    """Return the sums and sums of squares over the disc dx^2 + dy^2 <= r^2 + 1, and its area.

    The disc is decomposed into bands of equal width, which are read from one summed-area table.
    Both sums are packed into one uint64, whose overflows cancel in the differences.
    """
    height, width = padded.shape[0] - 2 * padding, padded.shape[1] - 2 * padding - 1
    intensities = np.arange(256, dtype=np.uint64)
    table = np.zeros((len(padded) + 1, padded.shape[1]), np.uint64)
    (intensities * intensities << np.uint64(28) | intensities).take(
        padded, out=table[1:], mode="clip"
    )
    np.cumsum(table, axis=1, out=table)
    np.cumsum(table, axis=0, out=table)

    # Flat slices of the table are contiguous, which is several times faster than 2-D ones.
    stride, flat_table = table.shape[1], table.ravel()
    total, previous_band = np.zeros((2, height * stride), np.uint64)
    length = len(total) - stride + width
    half_widths = [math.isqrt(radius * radius + 1 - dy * dy) for dy in range(padding + 1)]
    for dy, half_width in enumerate(half_widths):
        if dy == padding or half_widths[dy + 1] != half_width:
            below, above = (
                flat_table[(padding + dy + 1) * stride :],
                flat_table[(padding - dy) * stride :],
            )
            band = below[: len(total)] - above[: len(total)]
            added_rows = np.subtract(
                band, previous_band, out=previous_band
            )  # the rows that this width adds
            total[:length] += added_rows[padding + half_width + 1 :][:length]
            total[:length] -= added_rows[padding - half_width :][:length]
            previous_band = band
    packed = total.view(np.int64).reshape(height, stride)[:, :width]
    area = 2 * sum(2 * half_width + 1 for half_width in half_widths) - (2 * half_widths[0] + 1)
    return packed & (2**28 - 1), packed >> 28, area


def raise_black_level(image: Pixels, black_level: int) -> Pixels:
    """Map `black_level`..255 to 0..255, as ImageJ's Apply does for that display minimum."""
    intensities = np.floor(256 * (np.arange(256) - black_level) / max(1, 255 - black_level))
    lookup_table: Pixels = intensities.clip(0, 255).astype(np.uint8)
    return lookup_table[image]
