"""Frame geometry, intensity transform and timestamps, shared by Heidelberg's formats."""

import datetime
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from choroidkit import Array, Geometry, Paths, Pattern

INSTRUMENT = "Heidelberg Spectralis"
FOURTH_ROOT_INTENSITY = "fourth root of the raw values"


def apply_fourth_root(raw: Array) -> Array:
    """Convert `raw` values in 0 to 1 to uint8. Values of 1.5 or more mean no data, and become 0."""
    with np.errstate(invalid="ignore"):
        values = np.where((raw > 0) & (raw < 1.5), raw, 0)
    intensity: Array = np.rint(np.sqrt(np.sqrt(values)).clip(max=1) * 255)
    return intensity.astype(np.uint8)


def parse_filetime(ticks: int) -> datetime.datetime | None:
    """Convert `ticks` of 100 ns since 1601. Return None if implausible, as for an anonymised 0."""
    days = ticks / 864e9
    is_plausible = 140_000 < days < 220_000
    return (
        datetime.datetime(1601, 1, 1) + datetime.timedelta(microseconds=ticks // 10)
        if is_plausible
        else None
    )


def split_series(circle_flags: Sequence[bool]) -> list[list[int]]:
    """Return the frame indices of each scan: all straight lines first, then each circle alone."""
    line_indices = [index for index, is_circle in enumerate(circle_flags) if not is_circle]
    return [line_indices] * bool(line_indices) + [
        [index] for index, is_circle in enumerate(circle_flags) if is_circle
    ]


def build_geometry(
    axial_um: float | None, lateral_um: float | None, endpoints_mm: Array, is_circle: bool
) -> Geometry:
    """Return the geometry of frames with `endpoints_mm` on the fundus image.

    `endpoints_mm` is (frame, 4): start x, start y, end x and end y, with y downwards. A circle has
    its centre as the end. It starts temporally and passes superiorly first.
    """
    pattern: Pattern = "circle" if is_circle else "line" if len(endpoints_mm) == 1 else "stack"
    geometry = Geometry(pattern, axial_um, lateral_um, "heidelberg", eye_specific=True)
    if not _are_endpoints_valid(endpoints_mm):
        return replace(geometry, paths=Paths.line(oriented=False) if pattern == "line" else None)
    starts, ends = endpoints_mm[:, :2] * (1, -1), endpoints_mm[:, 2:] * (1, -1)
    if is_circle:
        x, y = starts[0] - ends[0]
        paths = Paths.circle(float(np.degrees(np.arctan2(y, x))), bool(x < 0), oriented=bool(x))
        return replace(geometry, paths=paths)
    paths = Paths.between(starts, ends)
    return replace(geometry, pattern=paths.infer_pattern(), paths=paths)


def compute_path_length(endpoints: Array, is_circle: bool) -> float | None:
    """Return the first frame's length in the units of `endpoints`, or None if they are invalid."""
    if not _are_endpoints_valid(endpoints):
        return None
    return float(np.hypot(*(endpoints[0, 2:] - endpoints[0, :2])) * (2 * np.pi if is_circle else 1))


def compute_tracks(endpoints: Array, is_circle: bool) -> Array:
    """Return the (frame, point, 2) x and y along each frame, in the units of `endpoints`."""
    if not is_circle:
        return endpoints.reshape(-1, 2, 2)
    start, centre = complex(*endpoints[0, :2]), complex(*endpoints[0, 2:])
    angles_rad = np.linspace(0, 2 * np.pi, 181) * (1 if start.real < centre.real else -1)
    points = centre + (start - centre) * np.exp(1j * angles_rad)
    return np.stack([points.real, points.imag], 1)[None]


def _are_endpoints_valid(endpoints: Array) -> bool:
    return bool(
        (np.abs(endpoints) < 1000).all() and (endpoints[:, :2] != endpoints[:, 2:]).any(1).all()
    )
