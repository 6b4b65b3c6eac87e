"""Export of the scan and its masks as NIfTI, for 3D Slicer, ITK-SNAP and nnU-Net."""

import gzip
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from choroidkit import NIFTI_MARK, Analysis, Array, Exporter, NewFile, Scan, Verdict

_HEADER_BYTES = 352


class NiftiExporter(Exporter):
    name = "nifti"
    summary = "The scan and its masks as NIfTI volumes with their true spacing."

    def export_scan(self, analysis: Analysis, new_file: NewFile) -> str | None:
        if analysis.verdict == Verdict.REJECTED:
            return None
        scan = analysis.scan
        header, frames = _build_header(scan), range(len(scan.frames))
        with new_file("scan.nii.gz") as path:
            _write_volume(path, header, map(scan.in_source, scan.frames))
        for name in analysis.masks(0) if analysis.estimate.bm is not None else ():
            with new_file(f"{name}.nii.gz") as path:
                _write_volume(
                    path, header, (scan.in_source(analysis.masks(frame)[name]) for frame in frames)
                )
        geometry = scan.geometry
        if not (geometry.axial_um and geometry.lateral_um):
            return "its pixel size is unknown, so the NIfTI files have 1 in its place"
        if len(frames) > 1 and _compute_frame_step_mm(scan) is None:
            return "its frames are no even raster, so the NIfTI files have 1 mm between them"
        return None


def _compute_frame_step_mm(scan: Scan) -> Array | None:
    """Return the (x, y) fundus offset between consecutive frames, or None if it is not uniform."""
    paths, slice_um = scan.geometry.paths, scan.geometry.slice_um
    if paths is None or slice_um is None:
        return None
    offsets_mm = paths.centres_mm - paths.centres_mm[0]
    step_mm = offsets_mm[-1] / (len(offsets_mm) - 1)
    residuals_mm = np.abs(offsets_mm - np.outer(np.arange(len(offsets_mm)), step_mm))
    return step_mm if residuals_mm.max() < 0.25 * slice_um / 1000 else None


def _build_header(scan: Scan) -> Any:
    """Return a header with voxel axes (column, row, frame), in the patient's RAS coordinates."""
    import nibabel

    geometry, paths, step_mm = scan.geometry, scan.geometry.paths, _compute_frame_step_mm(scan)
    is_planar = step_mm is not None or geometry.pattern == "line"
    is_oriented = is_planar and paths is not None and paths.oriented
    angle = np.radians(paths.angles_deg[0]) if paths and is_planar else 0.0
    column_axis, frame_axis = np.array(
        [[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]]
    )
    column_axis = column_axis * (geometry.lateral_um or 1000) / 1000
    frame_axis = frame_axis if step_mm is None else frame_axis * (frame_axis @ step_mm)
    affine = np.eye(4)
    affine[:3, 0], affine[:3, 2] = ((-x, 0, y) for x, y in (column_axis, frame_axis))
    affine[1, 1] = -(geometry.axial_um or 1000) / 1000

    header: Any = nibabel.Nifti1Header()
    header.set_data_dtype(np.uint8)
    header.set_data_shape((scan.window.source_columns, scan.window.source_rows, len(scan.frames)))
    header.set_qform(affine, "scanner")
    header.set_sform(affine, "scanner")
    header.set_xyzt_units("mm")
    header.set_data_offset(_HEADER_BYTES)
    eye = {"right": "OD", "left": "OS", None: ""}[geometry.eye]
    header["descrip"] = f"{NIFTI_MARK} {geometry.pattern} {eye} {'oriented' * is_oriented}".strip()
    return header


def _write_volume(path: Path, header: Any, frames: Iterable[Array]) -> None:
    """Write `frames` one at a time, so that the whole volume is never in memory."""
    with path.open("wb") as raw_file, gzip.GzipFile("", "wb", 1, raw_file, mtime=0) as gzip_file:
        gzip_file.write(header.binaryblock.ljust(_HEADER_BYTES, b"\0"))
        for frame in frames:
            gzip_file.write(frame.astype(np.uint8).tobytes())
