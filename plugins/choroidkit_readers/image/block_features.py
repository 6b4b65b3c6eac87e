"""Per-block image features that distinguish speckle, text, colour and uniform background."""

from functools import cached_property

import numpy as np

from choroidkit import Array, to_8_bits

BLOCK_SIZE_PX = 8
# In 8-bit levels: compression noise on a uniform background, and the contrast of a letter.
MAX_BACKGROUND_CONTRAST, MIN_TEXT_CONTRAST = 2, 95
_MAX_CHANNEL_DIFFERENCE = 40
# A screenshot may repeat each of a scan's pixels 2 or 3 times.
_GRADIENT_STEP_PX = 3


class BlockFeatures:
    """Features of an `image` of shape (row, column) or (row, column, channel).

    The attributes have one value per pixel. The cached properties have one value per square block
    of side `BLOCK_SIZE_PX`.
    """

    def __init__(self, image: Array) -> None:
        image = to_8_bits(image)
        if image.ndim == 2 or image.shape[2] < 3:
            self.intensity = image.reshape(*image.shape[:2], -1)[..., 0].astype(np.int16)
            self.colour_mask = np.zeros(self.intensity.shape, bool)
        else:
            red, green, blue = (image[..., channel].astype(np.int16) for channel in range(3))
            self.intensity = (red + 2 * green + blue) >> 2
            self.colour_mask = (
                np.maximum(np.abs(red - green), np.abs(blue - green)) > _MAX_CHANNEL_DIFFERENCE
            )
        self.horizontal_gradient = self.intensity - np.roll(
            self.intensity, _GRADIENT_STEP_PX, axis=1
        )
        greyscale_mask = ~(self.colour_mask | np.roll(self.colour_mask, _GRADIENT_STEP_PX, axis=1))
        self.rising_edges, self.falling_edges = (
            _select_vertical_runs(edge_mask & greyscale_mask)
            for edge_mask in (
                self.horizontal_gradient > MIN_TEXT_CONTRAST,
                self.horizontal_gradient < -MIN_TEXT_CONTRAST,
            )
        )

    @cached_property
    def colour_fraction(self) -> Array:
        return _compute_block_means(self.colour_mask)

    @cached_property
    def brightness(self) -> Array:
        """The mean intensity without coloured pixels, so that overlaid lines are excluded."""
        return _compute_block_means(self.intensity * ~self.colour_mask) / np.maximum(
            1 - self.colour_fraction, 0.01
        )

    @cached_property
    def flatness(self) -> Array:
        """The fraction of pixels whose horizontal gradient is 0."""
        return _compute_block_means(self.horizontal_gradient == 0)

    @cached_property
    def stroke_mask(self) -> Array:
        """Blocks with both rising and falling vertical edges, as in a letter."""
        return (
            np.minimum(
                _compute_block_means(self.rising_edges), _compute_block_means(self.falling_edges)
            )
            > 0.02
        )

    @cached_property
    def text_mask(self) -> Array:
        """Blocks in a horizontal run of thin strokes on a uniform background."""
        uniform_fraction = (
            compute_window_sums(
                _compute_block_means(np.abs(self.horizontal_gradient) <= MAX_BACKGROUND_CONTRAST),
                5,
                3,
            )
            / 15
        )
        letter_mask = self.stroke_mask & (uniform_fraction > 0.5)
        return letter_mask & (compute_window_sums(letter_mask, 1, 7) >= 3)

    @cached_property
    def speckle_mask(self) -> Array:
        return (self.flatness < 0.6) & (self.colour_fraction < 0.7) & ~self.stroke_mask

    @cached_property
    def layering(self) -> Array:
        """The vertical minus the horizontal gradient magnitude, or 0 outside the eroded speckle."""
        vertical, horizontal = np.abs(np.gradient(self.brightness))
        return (vertical - horizontal) * (compute_window_sums(~self.speckle_mask, 3, 3) == 0)


def compute_window_sums(values: Array, height: int, width: int) -> Array:
    """Return the sums of 2D `values` over a centred `height` x `width` window, zero-padded."""
    (row_count, column_count), top, left = values.shape, height // 2 + 1, width // 2 + 1
    padded = np.zeros((row_count + height, column_count + width))
    padded[top : top + row_count, left : left + column_count] = values
    integral = padded.cumsum(0).cumsum(1)
    strip_sums = integral[height:] - integral[:-height]
    return strip_sums[:, width:] - strip_sums[:, :-width]


def _select_vertical_runs(mask: Array) -> Array:
    """Return the centres of 3-row runs in `mask`, which letters have and speckle seldom has."""
    return mask & np.roll(mask, 1, axis=0) & np.roll(mask, -1, axis=0)


def _compute_block_means(pixels: Array) -> Array:
    block_row_count, block_column_count = (
        len(pixels) // BLOCK_SIZE_PX,
        pixels.shape[1] // BLOCK_SIZE_PX,
    )
    cropped = pixels[: block_row_count * BLOCK_SIZE_PX, : block_column_count * BLOCK_SIZE_PX]
    strip_sums = cropped.reshape(block_row_count, BLOCK_SIZE_PX, -1).sum(1, dtype=np.int16)
    sums = np.add.reduce(
        [strip_sums[:, start::BLOCK_SIZE_PX] for start in range(BLOCK_SIZE_PX)], dtype=np.int16
    )
    return sums / np.float32(BLOCK_SIZE_PX**2)
