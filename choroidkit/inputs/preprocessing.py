"""Detect padding, inverted intensities and a fundus panel in a saved B-scan."""

from collections.abc import Sequence

import numpy as np

from choroidkit.data.arrays import Array, Pixels
from choroidkit.data.frames import MIN_SIDE_PX


def block_means(image: Array, tall: int, wide: int) -> Array:
    """Downsample an image by averaging non-overlapping blocks.

    Args:
        image: An array of shape (rows, columns).
        tall: The block height in pixels.
        wide: The block width in pixels.

    Returns:
        A float32 array of shape (rows // tall, columns // wide). Incomplete blocks at the bottom
        and right edges are dropped.
    """
    row_count, column_count = len(image) // tall, image.shape[1] // wide
    strips = (
        image[: row_count * tall, : column_count * wide]
        .reshape(row_count, tall, -1)
        .sum(1, dtype=np.float32)
    )
    # NumPy's own sum is several times slower along so short an axis.
    means: Array = np.einsum("rcw->rc", strips.reshape(row_count, column_count, wide)) / (
        tall * wide
    )
    return means


def _downsample_image(image: Pixels) -> Array:
    """Return about 96 x 48 block means of `image`, which suppresses speckle."""
    return block_means(image, max(1, len(image) // 96), max(1, image.shape[1] // 48))


def find_unpadded_bounds(frames: Sequence[Pixels]) -> tuple[int, int, int, int]:
    """Return (top, bottom, left, right) of the area inside pure black or white borders."""
    min_image, max_image = np.minimum.reduce(frames), np.maximum.reduce(frames)
    bounds = [0, min_image.shape[0], 0, min_image.shape[1]]
    # Black bands may lie inside a white margin, or the other way round.
    for axis in (1, 0, 1, 0):
        inside = np.s_[bounds[0] : bounds[1], bounds[2] : bounds[3]]
        content_indices = np.flatnonzero(
            (max_image[inside].max(axis) > 0) & (min_image[inside].min(axis) < 255)
        )
        if len(content_indices) >= MIN_SIDE_PX:
            start = 0 if axis else 2
            bounds[start : start + 2] = (
                bounds[start] + int(content_indices[0]),
                bounds[start] + int(content_indices[-1]) + 1,
            )
    return bounds[0], bounds[1], bounds[2], bounds[3]


def is_black_on_white(frames: Sequence[Pixels]) -> bool:
    """Detect inversion: a scan is mostly background, with a long histogram tail towards tissue."""
    blocks = np.concatenate([_downsample_image(frame) for frame in frames], axis=1)
    unsaturated = blocks[(blocks > 0) & (blocks < 254.9)]
    if not unsaturated.size or np.median(blocks) < 128:
        return False
    low, median, high = np.quantile(unsaturated, [0.02, 0.5, 0.95])
    band_height = max(1, len(blocks) // 10)
    top, bottom = np.quantile(
        [blocks[:band_height], blocks[-band_height:]], [0.25, 0.8], axis=(1, 2)
    ).T
    # The top is vitreous; where the retina rises into it, the bottom must be empty instead.
    background = max(top[0], min(top[1], bottom[0]))
    return bool(median - low > max(high - median, 30) and background > (low + 2 * high) / 3)


def find_bscan_columns(image: Pixels) -> tuple[int, int] | None:
    """Return the B-scan's column range if a panel with no dark background is beside it, or None."""
    blocks = _downsample_image(image)
    block_count = blocks.shape[1]
    background = np.quantile(blocks, 0.3, axis=0)
    splits = np.arange(round(0.15 * block_count), round(0.85 * block_count))
    left_sums = background.cumsum()[splits - 1]
    contrasts = left_sums / splits - (background.sum() - left_sums) / (block_count - splits)
    best_index = int((np.abs(contrasts) * np.sqrt(splits * (block_count - splits))).argmax())
    split = int(splits[best_index])
    # A retina that fills one side of the image changes the background gradually.
    step = background[max(0, split - 3) : split].mean() - background[split : split + 3].mean()
    if abs(contrasts[best_index]) < 30 or step / contrasts[best_index] < 0.45:
        return None
    block_width = max(1, image.shape[1] // 48)
    search_columns = slice(max(0, split - 2) * block_width, (split + 2) * block_width)
    levels = np.quantile(image[:, search_columns], 0.3, axis=0)
    edge = search_columns.start + int(np.abs(np.diff(levels)).argmax()) + 1
    start, end = (edge, image.shape[1]) if contrasts[best_index] > 0 else (0, edge)
    # The disc can be bright from top to bottom too, but a panel is about as wide as it is tall.
    return (start, end) if image.shape[1] - (end - start) > 0.5 * len(image) else None
