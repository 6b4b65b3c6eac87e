"""Decode one compressed frame, after checking its size against its container's header."""

import io
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from choroidkit import Array, ScanError

# Start-of-frame markers of every JPEG process, and of JPEG-LS.
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def decode_frame(content: bytes, index: int, row_count: int, column_count: int) -> Array:
    """Decode JPEG, JPEG-LS, JPEG 2000 or PNG `content`. `index` is used in error messages."""
    import imagecodecs
    from PIL import Image

    decode: Callable[[bytes], Any]
    if content.startswith(b"\xff\xd8"):
        marker, shape = _parse_jpeg_header(content)
        decode = imagecodecs.jpegls_decode if marker == 0xF7 else imagecodecs.jpeg_decode
    else:
        with Image.open(io.BytesIO(content), formats=["JPEG2000", "PNG"]) as image:
            shape = (image.height, image.width)
            decode = imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode
    if shape != (row_count, column_count):
        raise ScanError(
            f"frame {index} is damaged: it has size {shape}, not {(row_count, column_count)}"
        )
    pixels = np.asarray(decode(content))
    return pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels


def _parse_jpeg_header(content: bytes) -> tuple[int, tuple[int, int]]:
    """Return the start-of-frame marker and the (rows, columns) that it declares."""
    offset = 2
    while True:
        _, marker, length, _, row_count, column_count = struct.unpack_from(
            ">BBHBHH", content, offset
        )
        if marker in _FRAME_MARKERS:
            return marker, (row_count, column_count)
        offset += 1 if marker == 0xFF else 2 + length
