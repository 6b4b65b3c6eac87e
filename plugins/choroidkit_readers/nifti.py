"""NIfTI volumes and single B-scans."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from choroidkit import (
    STRETCHED,
    Candidate,
    Frames,
    Geometry,
    NiftiFile,
    NotAScanError,
    Paths,
    Reader,
    Reading,
    ScaleOrigin,
    Scan,
)
from choroidkit_readers.laterality import apply_laterality

# An image with at most this many distinct values is a mask.
_MAX_MASK_LABELS = 16


class NiftiReader(Reader):
    name = "nifti"
    summary = "NIfTI, as .nii or .nii.gz."
    extensions = (".nii",)

    def accepts(self, file: Candidate) -> bool:
        head = file.head
        with suppress(zlib.error):
            head = zlib.decompressobj(wbits=31).decompress(head, 352)
        return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"

    def screen(self, files: Sequence[Path]) -> None:
        file = NiftiFile(files[0])
        if len(np.unique(file.read_frame(file.shape[0] // 2))) <= _MAX_MASK_LABELS:
            raise NotAScanError("a NIfTI mask, not a B-scan")

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        file = NiftiFile(files[0])
        scan = Scan(Frames(file.shape, file.read_frame), _build_geometry(file))
        if file.read_frame(0).dtype != np.uint8:
            scan = replace(scan, intensity=STRETCHED)
        return [apply_laterality(scan, file.description if file.is_choroidkit_export else ())]


def _build_geometry(file: NiftiFile) -> Geometry:
    """Return the geometry of `file`, oriented only if choroidkit exported it.

    The affines that other programs write are seldom in patient coordinates.
    """
    (slice_um, axial_um, lateral_um), frame_count = file.spacing_um, file.shape[0]
    scale_source = "nifti" if axial_um else "unknown"
    geometry = Geometry(
        "stack", axial_um, lateral_um, scale_source, scale_origin=ScaleOrigin.IMAGE_HEADER
    )
    keywords = file.description if file.is_choroidkit_export else []
    if "radial" in keywords:
        return replace(geometry, pattern="radial", paths=Paths.radial(frame_count, oriented=False))
    if "circle" in keywords:
        return replace(geometry, pattern="circle")
    if frame_count > 1 and not slice_um:
        return geometry
    paths = replace(Paths.raster(frame_count, slice_um or 0), oriented=False)
    if "oriented" in keywords:
        # Negate x: the patient's right is at the left in the examiner's view of the fundus.
        line_direction, _, frame_step = (file.affine[[0, 2], :3] * [[-1], [1]]).T
        starts = np.outer(np.arange(frame_count), frame_step)
        paths = Paths.between(starts, starts + line_direction)
    return replace(geometry, pattern="raster" if frame_count > 1 else "line", paths=paths)
