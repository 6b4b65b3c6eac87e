"""Writer of calibrated ImageJ TIFF stacks."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from choroidkit import Array, Scan


def write_stack(path: Path, scan: Scan, frames: Iterable[Array]) -> None:
    """Write 8-bit `frames` of the shape of `scan.frames`, padded to the source image's shape."""
    import tifffile

    geometry, window = scan.geometry, scan.window
    metadata: dict[str, object] = {"axes": "ZYX"}
    resolution = None
    if geometry.axial_um and geometry.lateral_um:
        resolution = (1 / geometry.lateral_um, 1 / geometry.axial_um)
        metadata |= {"unit": "um"} | ({"spacing": geometry.slice_um} if geometry.slice_um else {})
    tifffile.imwrite(
        path,
        map(scan.in_source, frames),
        shape=(len(scan.frames), window.source_rows, window.source_columns),
        dtype=np.uint8,
        imagej=True,
        resolution=resolution,
        metadata=metadata,
        compression="zlib",
    )
