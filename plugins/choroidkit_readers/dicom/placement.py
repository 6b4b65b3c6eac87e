"""Infer the scan pattern of DICOM frames, and their paths on the fundus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from pydicom import Dataset

from choroidkit import Array, Paths, Pattern
from choroidkit_readers.dicom.header import get_first_item, get_tag_value
from choroidkit_readers.dicom.pixels import DicomFile

_PATTERN_CODES: dict[str, Pattern] = {
    "128279": "raster", "128280": "raster", "128281": "line",
    "128282": "radial", "128283": "stack", "128284": "circle",
}  # fmt: skip


@dataclass(frozen=True)
class DicomFrame:
    file: DicomFile
    index: int
    # The per-frame functional groups, then the shared ones.
    functional_groups: tuple[Dataset | None, ...]

    @classmethod
    def list_from_file(cls, file: DicomFile) -> list["DicomFrame"]:
        per_frame = file.header.get("PerFrameFunctionalGroupsSequence") or []
        shared = get_first_item(file.header, "SharedFunctionalGroupsSequence")
        return [
            cls(file, index, (per_frame[index] if index < len(per_frame) else None, shared))
            for index in range(file.frame_count)
        ]

    def get_value(self, sequence_keyword: str, keyword: str) -> Any:
        """Return the most specific value of `keyword` in the sequence `sequence_keyword`, or None.

        The search order is per-frame, shared and top-level sequence, then the top-level element.
        """
        for dataset in (*self.functional_groups, self.file.header):
            value = get_tag_value(get_first_item(dataset, sequence_keyword), keyword)
            if value is not None:
                return value
        return get_tag_value(self.file.header, keyword)

    def get_numbers(self, sequence_keyword: str, keyword: str) -> Array | None:
        value = self.get_value(sequence_keyword, keyword)
        return None if value is None else np.array(value, float).ravel()

    @cached_property
    def spacing_um(self) -> tuple[float, ...] | None:
        """The (axial, lateral) pixel size, or None if the header has none."""
        spacing = self.get_numbers("PixelMeasuresSequence", "PixelSpacing")
        return (
            None
            if spacing is None or len(spacing) != 2
            else tuple((spacing * 1000).round(6).tolist())
        )

    @property
    def is_en_face(self) -> bool:
        orientation = self.get_value(
            "OphthalmicFrameLocationSequence", "OphthalmicImageOrientation"
        )
        return bool(orientation == "TRANSVERSE")

    @cached_property
    def location(self) -> Array | None:
        """The frame's (point, 2) x and y in pixels of the localizer image, with y upwards."""
        values = self.get_numbers("OphthalmicFrameLocationSequence", "ReferenceCoordinates")
        if values is None or len(values) < 4 or len(values) % 2 or not np.isfinite(values).all():
            return None
        return values.reshape(-1, 2)[:, ::-1] * (1, -1)

    @cached_property
    def is_circle(self) -> bool:
        points = self.location
        if points is None or len(points) < 8:
            return False
        return bool(np.hypot(*(points[-1] - points[0])) < 0.5 * np.ptp(points, axis=0).max())


def infer_scan_pattern(
    frames: Sequence[DicomFrame], lateral_um: float | None
) -> tuple[Pattern, Paths | None]:
    """Return the pattern of `frames` and their paths, which are None if unknown."""
    first_frame, frame_count = frames[0], len(frames)
    code = get_first_item(first_frame.file.header, "ScanPatternTypeCodeSequence")
    declared_pattern = _PATTERN_CODES.get(str(code.get("CodeValue"))) if code else None
    if first_frame.is_circle:
        return "circle", _build_circle_paths(first_frame)
    length_mm = (lateral_um or 0) * first_frame.file.column_count / 1000
    localizer_paths = _build_paths_from_locations(frames, length_mm)
    patient_paths = _build_paths_from_positions(frames, length_mm)
    if declared_pattern != "circle" and (paths := _reconcile_paths(localizer_paths, patient_paths)):
        inferred_pattern = paths.infer_pattern()
        has_conflict = (declared_pattern, inferred_pattern) == ("radial", "raster")
        if inferred_pattern != "stack" and not has_conflict:
            return inferred_pattern, paths
    if localizer_paths or declared_pattern not in (None, "raster"):
        is_stack = localizer_paths and declared_pattern != "circle"
        return ("stack" if is_stack else declared_pattern or "stack"), None
    for keyword in ("SpacingBetweenSlices", "SliceThickness"):
        if (step_mm := first_frame.get_value("PixelMeasuresSequence", keyword)) and frame_count > 1:
            return "raster", _build_raster_paths(frames, float(step_mm))
    return declared_pattern or "stack", None


def _reconcile_paths(localizer_paths: Paths | None, patient_paths: Paths | None) -> Paths | None:
    """Select between the paths from localizer coordinates and those from patient coordinates.

    Patient coordinates are more precise, but converters write placeholders, so `localizer_paths`
    takes precedence in a conflict.
    """
    if not (localizer_paths and patient_paths) or localizer_paths.infer_pattern() == "stack":
        return patient_paths or localizer_paths
    if (
        not patient_paths.oriented
        or patient_paths.infer_pattern() != localizer_paths.infer_pattern()
    ):
        return localizer_paths
    is_rotated = (
        np.cos(np.radians(localizer_paths.angles_deg - patient_paths.angles_deg)).min() < 0.7
    )
    displacements = [
        paths.centres_mm[-1] - paths.centres_mm[0] for paths in (localizer_paths, patient_paths)
    ]
    is_reversed = (
        localizer_paths.infer_pattern() == "raster" and displacements[0] @ displacements[1] < 0
    )
    if not (is_rotated or is_reversed):
        return patient_paths
    # Default direction cosines are written for an unknown direction, so they contradict nothing.
    return replace(localizer_paths, oriented=not (is_reversed or patient_paths.angles_deg.any()))


def _build_raster_paths(frames: Sequence[DicomFrame], step_mm: float) -> Paths:
    """Return lines `step_mm` apart, with a gap wherever an instance number is missing."""
    instance_numbers = np.array(
        [int(get_tag_value(frame.file.header, "InstanceNumber") or 0) for frame in frames]
    )
    steps = np.diff(instance_numbers)
    slice_indices = (
        (instance_numbers - instance_numbers[0]) / steps.min()
        if steps.min() > 0
        else np.arange(len(frames))
    )
    return Paths(np.outer(slice_indices, (0, -step_mm)), np.zeros(len(frames)))


def _build_circle_paths(frame: DicomFrame) -> Paths:
    assert frame.location is not None
    x, y = (frame.location - frame.location.mean(0)).T
    signed_area = float(np.sum(x[:-1] * y[1:] - x[1:] * y[:-1]))
    return Paths.circle(float(np.degrees(np.arctan2(y[0], x[0]))), clockwise=signed_area < 0)


def _build_paths_from_locations(frames: Sequence[DicomFrame], length_mm: float) -> Paths | None:
    """Return paths from localizer coordinates. `length_mm` is the line length, or 0 if unknown."""
    lines = [points[[0, -1]] for frame in frames if (points := frame.location) is not None]
    if len(lines) < len(frames):
        return None
    starts, ends = np.stack(lines, axis=1)
    lengths = np.hypot(*(ends - starts).T)
    if lengths.min() == 0:
        return None
    # The line's length in mm gives the localizer's pixel size.
    mm_per_pixel = (length_mm or 6.0) / np.median(lengths)
    return replace(
        Paths.between(starts * mm_per_pixel, ends * mm_per_pixel), spaced=bool(length_mm)
    )


def _build_paths_from_positions(frames: Sequence[DicomFrame], length_mm: float) -> Paths | None:
    """Return paths from patient coordinates. `length_mm` is the line length, or 0 if unknown.

    In the examiner's view, +x (the patient's left) points right and +z (superior) points up.
    """
    starts, directions = [], []
    for frame in frames:
        position = frame.get_numbers("PlanePositionSequence", "ImagePositionPatient")
        cosines = frame.get_numbers("PlaneOrientationSequence", "ImageOrientationPatient")
        if position is None or len(position) != 3 or not np.isfinite(position).all():
            return None
        starts.append(position)
        directions.append(
            cosines if cosines is not None and len(cosines) == 6 else np.array([1, 0, 0, 0, 1, 0])
        )
    origins, lateral_axes, depth_axes = (
        np.array(starts),
        np.array(directions)[:, :3],
        np.array(directions)[:, 3:],
    )
    if (
        np.abs(depth_axes[:, 1]).min() > 0.9
        and not _is_placeholder(origins, lateral_axes)
        and (
            np.ptp(origins[:, [0, 2]], axis=0).any()
            or len(frames) == 1
            or np.ptp(lateral_axes, axis=0).any()
        )
    ):
        return Paths.between(
            origins[:, [0, 2]], (origins + lateral_axes * (length_mm or 1.0))[:, [0, 2]]
        )
    # These are a converter's axes, not the patient's: they give spacing but no orientation.
    offsets_mm = origins @ np.cross(lateral_axes[0], depth_axes[0])
    if len(frames) == 1:
        return Paths.line(oriented=False)
    if not np.ptp(offsets_mm):
        return None
    return Paths(
        np.stack([np.zeros_like(offsets_mm), -offsets_mm], axis=1),
        np.zeros_like(offsets_mm),
        oriented=False,
    )


def _is_placeholder(origins: Array, lateral_axes: Array) -> bool:
    """Return True for OCT-Converter's positions, which increase in z from 0 for any scan."""
    starts_at_origin = not origins[:, :2].any() and origins[:, 2].min() == 0
    return bool(starts_at_origin and (lateral_axes == (1, 0, 0)).all())
