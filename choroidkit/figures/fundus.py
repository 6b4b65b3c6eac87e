"""The device's fundus image, as the background of a map or of a scan's path."""

from typing import Any

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.frames import to_8_bits
from choroidkit.data.scan import Fundus, Scan
from choroidkit.errors import ScanError, describe
from choroidkit.regions.fields import ScanLayout


def load_fundus_image(scan: Scan) -> Array:
    """Return the 8-bit fundus image. Raise `ScanError` if it is absent, unlocated or unreadable."""
    if scan.fundus is None or not np.isfinite(scan.fundus.tracks).all():
        raise ScanError("the file has none, or does not place the scan on it")
    try:
        return to_8_bits(scan.fundus.load())
    except Exception as error:
        raise ScanError(describe(error)) from error


def draw_fundus_background(axes: Any, image: Array, scan: Scan, layout: ScanLayout) -> None:
    """Draw `image` on `axes`, whose unit is mm.

    The affine transform is fitted to the frames' end points, so it follows any change of scale.
    """
    from matplotlib.transforms import Affine2D

    assert scan.fundus is not None
    frames, window = np.arange(len(scan.frames))[:, None], scan.window
    ends_mm = layout.compute_position(frames, np.array([0, window.source_columns]) - window.left)
    ends_px = scan.fundus.tracks[:, [0, -1]].reshape(-1, 2)
    homogeneous_px = np.column_stack([ends_px, np.ones(len(ends_px))])
    matrix = np.linalg.lstsq(homogeneous_px, ends_mm.reshape(-1, 2))[0].T
    transform = Affine2D(np.vstack([matrix, (0, 0, 1)])) + axes.transData
    axes.imshow(image, "gray", extent=_get_extent(image), transform=transform)


def draw_scan_path(axes: Any, image: Array, scan: Scan, fundus: Fundus, values: Array) -> Any:
    """Plot (frame, column) `values` along the scan path on `image`, and return the mappable."""
    axes.imshow(image, "gray", extent=_get_extent(image))
    column_fractions = (
        np.arange(values.shape[1]) + 0.5 + scan.window.left
    ) / scan.window.source_columns
    track_fractions = np.linspace(0, 1, fundus.tracks.shape[1])
    x, y = (
        np.ravel(
            [
                np.interp(column_fractions, track_fractions, track[:, axis])
                for track in fundus.tracks
            ]
        )
        for axis in (0, 1)
    )
    axes.autoscale(False)
    axes.scatter(x, y, 1, "white", linewidths=0)
    return axes.scatter(x, y, 14, values.ravel(), linewidths=0)


def _get_extent(image: Array) -> tuple[int, int, int, int]:
    return 0, image.shape[1], len(image), 0
