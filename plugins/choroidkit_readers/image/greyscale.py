"""Convert a scan that was saved in colour to greyscale, and remove coloured overlays."""

import numpy as np

from choroidkit import Array, fill_overlay, issue_types

# A channel difference above this fraction of the maximum value is an overlay, not compression
# noise.
_OVERLAY_THRESHOLD = 0.12
_MAX_OVERLAY_FRACTION = 0.2


def to_greyscale(pixels: Array, reject_colour: bool = True) -> Array:
    """Convert (row, column, channel) `pixels` to (row, column), interpolating across overlays.

    A 2D array is returned unchanged. If `reject_colour` is True, raise ScanError when more than
    `_MAX_OVERLAY_FRACTION` of the pixels are coloured.
    """
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] in (2, 4) and not pixels[..., -1].all() and pixels[..., -1].any():
        pixels = pixels * (pixels[..., -1:] > 0)  # transparent pixels are padding
    if pixels.shape[2] < 3:
        return np.ascontiguousarray(pixels[..., 0])
    red, green, blue = (np.ascontiguousarray(pixels[..., channel]) for channel in range(3))
    if np.array_equal(red, green) and np.array_equal(green, blue):
        return red
    channel_max = np.maximum(np.maximum(red, green), blue)
    overlay_mask = (
        channel_max - np.minimum(np.minimum(red, green), blue)
        > _OVERLAY_THRESHOLD * channel_max.max()
    )
    if reject_colour and overlay_mask.mean() > _MAX_OVERLAY_FRACTION:
        raise issue_types.NO_BSCAN.create_error(
            "a colour picture: a fundus photograph, or a scan in false colour. Export the "
            "B-scan alone, in grey"
        )
    intensity = 0.299 * red + 0.587 * green + 0.114 * blue
    intensity = fill_overlay(intensity, overlay_mask) if overlay_mask.any() else intensity
    return np.rint(intensity).astype(pixels.dtype) if pixels.dtype.kind == "u" else intensity
