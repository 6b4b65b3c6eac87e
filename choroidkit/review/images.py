"""Encode images for the review page."""

import base64
import io

import numpy as np
from PIL import Image, ImageColor

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.figures.overlay import compute_mask_outline
from choroidkit.figures.style import LINE_COLOURS
from choroidkit.review.enhancement import compute_flattening_shifts, enhance_frame, flatten_image


def encode_frame_bmp(analysis: Analysis, frame: int, is_enhanced: bool) -> bytes:
    """Encode a frame as BMP, which is lossless and needs no compression time."""
    pixels, buffer = (
        enhance_frame(analysis, frame) if is_enhanced else analysis.scan.frames[frame],
        io.BytesIO(),
    )
    Image.fromarray(np.ascontiguousarray(pixels)).save(buffer, "BMP")
    return buffer.getvalue()


def encode_lumen_url(analysis: Analysis, frame: int, is_enhanced: bool) -> str | None:
    if not (masks := list(analysis.outlines(frame).values())):
        return None
    mask = masks[-1]
    if is_enhanced and (shifts := compute_flattening_shifts(analysis, frame)) is not None:
        mask = flatten_image(mask, shifts) > 0
    image = Image.fromarray(mask.astype(np.uint8) + compute_mask_outline(mask))
    image.putpalette(ImageColor.getrgb(LINE_COLOURS["lumen"]) * 3)
    return encode_data_url(image, transparency=bytes([0, 40, 170]))


def encode_data_url(image: Image.Image, transparency: bytes | None = None) -> str:
    buffer, options = io.BytesIO(), {"transparency": transparency} if transparency else {}
    image.save(buffer, "PNG", compress_level=1, **options)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
