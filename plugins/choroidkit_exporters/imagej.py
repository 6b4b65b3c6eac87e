"""Export of boundaries and regions as an ImageJ ROI set, with the B-scans as a TIFF stack."""

import zipfile
from collections import Counter
from collections.abc import Iterator

import numpy as np

from choroidkit import Analysis, Array, Exporter, NewFile, Verdict
from choroidkit_exporters.stacks import write_stack

# Hexadecimal ARGB.
_BOUNDARY_COLOURS = {"ILM": "ffffffff", "BM": "ffe69f00", "CSI": "ff56b4e9"}
_REGION_COLOUR = "fff0e442"


class ImageJExporter(Exporter):
    name = "imagej"
    summary = "The boundaries and regions as ImageJ ROIs, and the scan as a calibrated TIFF."

    def export_scan(self, analysis: Analysis, new_file: NewFile) -> str | None:
        from roifile import ROI_TYPE, ImagejRoi

        if analysis.verdict == Verdict.REJECTED:
            return None
        with new_file("scan.tif") as path:
            write_stack(path, analysis.scan, analysis.scan.frames)
        if analysis.estimate.bm is None:
            return f"no ROIs were exported: {analysis.steps.estimator.name} gave no boundaries"
        frame_count, title_counts = len(analysis.scan.frames), Counter[str]()
        with new_file("RoiSet.zip") as path, zipfile.ZipFile(path, "w") as archive:
            for frame, name, points in _iter_roi_points(analysis):
                title = name if frame_count == 1 else f"{frame + 1:04d}-{name}"
                title_counts[title] += 1
                title += f"-{title_counts[title]}" if title_counts[title] > 1 else ""
                # Multiples of 1/64 are exact in the file's 32-bit floats.
                roi = ImagejRoi.frompoints(np.ceil(points * 64) / 64, name=title)
                roi.position = frame + 1 if frame_count > 1 else 0
                roi.roitype = ROI_TYPE.POLYLINE if name in _BOUNDARY_COLOURS else ROI_TYPE.POLYGON
                roi.stroke_color = bytes.fromhex(_BOUNDARY_COLOURS.get(name, _REGION_COLOUR))
                archive.writestr(f"{title}.roi", roi.tobytes(), zipfile.ZIP_DEFLATED, 1)
        return None


def _iter_roi_points(analysis: Analysis) -> Iterator[tuple[int, str, Array]]:
    """Yield (frame, name, points) for each ROI. `points` is (n, 2): x and y in source pixels.

    A boundary or region with gaps yields one ROI for each contiguous run of columns.
    """
    estimate = analysis.estimate.in_source_pixels(analysis.scan)
    assert estimate.bm is not None and estimate.csi is not None
    for name in _BOUNDARY_COLOURS:
        curves = getattr(estimate, name.lower())
        for frame, columns in _iter_column_runs(np.isfinite(curves)) if curves is not None else ():
            # ImageJ's polyline coordinates are relative to pixel centres.
            yield frame, name, np.stack([columns, curves[frame, columns] - 0.5], 1)
    for region in analysis.regions:
        region_mask = np.zeros(analysis.estimate.measured.size, bool)
        region_mask[region.cells] = True
        region_mask = (
            region_mask.reshape(analysis.estimate.measured.shape) & analysis.estimate.measured
        )
        for frame, columns in _iter_column_runs(region_mask, min_length=1):
            columns = columns + analysis.scan.window.left
            x = np.concatenate([columns[:1], columns + 0.5, columns[-1:] + 1])
            top, bottom = (
                np.stack([x, np.pad(curve[frame, columns], 1, "edge")], 1)
                for curve in (estimate.bm, estimate.csi)
            )
            name = "choroid" if region.open_ended else f"region {region.name}"
            yield frame, name, np.concatenate([top, bottom[::-1]])


def _iter_column_runs(mask: Array, min_length: int = 2) -> Iterator[tuple[int, Array]]:
    """Yield (frame, column indices) for each run of True in the (frame, column) `mask`."""
    frames, edges = np.nonzero(np.diff(mask, axis=1, prepend=False, append=False))
    for frame, start, end in zip(frames[::2].tolist(), edges[::2], edges[1::2], strict=True):
        if end - start >= min_length:
            yield frame, np.arange(start, end)
