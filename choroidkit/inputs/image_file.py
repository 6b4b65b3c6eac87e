"""Open an image file with Pillow, within the limits on a scan's size."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from choroidkit.data.frames import check_size

if TYPE_CHECKING:
    from PIL import Image


@contextmanager
def open_image(path: Path) -> Iterator["Image.Image"]:
    """Open an image with Pillow, and check its size before any pixel is decoded.

    Args:
        path: The image file.

    Returns:
        A context manager that yields the Pillow image, and then closes its file.

    Raises:
        ScanError: The image's size is outside the limits of `check_size`.
    """
    from PIL import Image

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # our limit is lower
            image = Image.open(path)
    except Image.DecompressionBombError:
        width, height = _read_size(path)
        check_size(1, height, width)
        raise
    with image:
        check_size(1, image.height, image.width)
        yield image


def _read_size(path: Path) -> tuple[int, int]:
    """Return the width and height of an image that has too many pixels for `Image.open`."""
    from PIL import Image

    with path.open("rb") as file:
        prefix = file.peek(16)[:16]
        factory = next(
            factory for factory, accept in Image.OPEN.values() if accept and accept(prefix)
        )
        return factory(file, "").size
