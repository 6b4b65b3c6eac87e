"""Select and render the images of one scan."""

from collections.abc import Callable, Iterator
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.issues import Verdict
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError
from choroidkit.figures.fundus import load_fundus_image
from choroidkit.regions.placement import build_scan_layout

if TYPE_CHECKING:
    from PIL import Image

_SAMPLED_FRAME_COUNT, _MAX_EDITED_FRAME_COUNT = 4, 12
_FONT_LOCK = Lock()  # fonts cannot be shared between threads


class ScanImage(NamedTuple):
    name: str
    image: "Image.Image"


class FrameImage(ScanImage):
    """An image of a B-scan, as opposed to an en-face map."""


def pictures(
    analysis: Analysis, fundus: bool = False, say: Callable[[str], None] = lambda _: None
) -> Iterator[ScanImage]:
    """Render the maps, and overlays of the foveal frame, edited frames and evenly spaced frames.

    Args:
        analysis: The return value of `measure` or `Result.analysis`.
        fundus: Draw the maps over the fundus image, even if the run did not request it.
        say: Called with a message if the fundus image cannot be drawn.

    Returns:
        An iterator of named tuples, each with a `name` such as `frame-0` and a Pillow `image`.

    Raises:
        ScanError: If a frame cannot be read from the source file.
    """
    from choroidkit.figures.maps import draw_map, draw_on_fundus
    from choroidkit.figures.overlay import Overlay

    layout, fovea, fundus_image = build_scan_layout(analysis.scan), analysis.estimate.fovea, None
    try:
        fundus_image = (
            load_fundus_image(analysis.scan) if fundus or analysis.outputs.fundus else None
        )
    except ScanError as error:
        say(f"the fundus image was not drawn: {error}")
    if layout and analysis.verdict != Verdict.REJECTED:
        for name, values in analysis.maps().items():
            with _FONT_LOCK:
                image = draw_map(analysis, layout, name, values, fundus_image)
            yield ScanImage(f"map-{name}", image)
    elif fundus_image is not None and analysis.verdict != Verdict.REJECTED:
        with _FONT_LOCK:
            image = draw_on_fundus(analysis, fundus_image)
        yield ScanImage("fundus", image)
    edited_frames = sorted(
        {change.frame for change in (analysis.edits.corrections if analysis.edits else ())}
    )
    frames = [
        *([fovea.frame] if fovea else []),
        *edited_frames[:: len(edited_frames) // _MAX_EDITED_FRAME_COUNT + 1],
    ]
    frames = [frame for frame in frames if frame < len(analysis.scan.frames)]
    frames += analysis.scan.frames.spread(_SAMPLED_FRAME_COUNT)
    mask_names = list(analysis.outlines(frames[0]))
    main_mask_name = mask_names.pop() if mask_names else None
    for frame in dict.fromkeys(frames):
        yield FrameImage(f"frame-{frame}", Overlay(analysis, frame, main_mask_name).draw())
    for name in mask_names:  # two masks in one image would occlude each other
        yield FrameImage(f"frame-{frames[0]}-{name}", Overlay(analysis, frames[0], name).draw())


def render_plain_image(scan: Scan) -> FrameImage:
    """Return the middle frame without overlays, for a scan that was not measured."""
    from PIL import Image

    frame = len(scan.frames) // 2
    image = Image.fromarray(np.ascontiguousarray(scan.frames[frame]))
    image.thumbnail((1100, 760))
    return FrameImage(f"frame-{frame}", image)
