"""The font, and colours from Okabe and Ito's colour-blind-safe palette."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageFont

ORANGE, SKY_BLUE, YELLOW = "#E69F00", "#56B4E9", "#F0E442"
BLUE, VERMILION, PINK, GREEN = "#0072B2", "#D55E00", "#CC79A7", "#00C896"
LINE_COLOURS = {"ilm": "#FFFFFF", "bm": ORANGE, "csi": SKY_BLUE, "lumen": PINK, "fovea": YELLOW}


@cache
def load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's bundled font at `size` pixels, without the slow import of Matplotlib."""
    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    return ImageFont.truetype(
        Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size
    )
