"""Remove the white padding that some devices add around a registered B-scan."""

import numpy as np

from choroidkit import Pixels


def remove_white_padding(image: Pixels) -> Pixels:
    """Set to 0 the pure white pixels that extend from the top or bottom edge of a column."""
    if (image[[0, -1]] == 255).mean() < 0.02:
        return image
    is_content, rows = image < 254, np.arange(len(image), dtype=np.int32)[:, None]
    first_row, last_row = rows[is_content.argmax(0), 0], rows[-1 - is_content[::-1].argmax(0), 0]
    cleaned: Pixels = image * ((rows >= first_row) & (rows <= last_row) & is_content.any(0))
    return cleaned
