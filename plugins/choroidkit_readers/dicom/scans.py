"""Assemble scans from the frames of one DICOM file or series."""

import datetime
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from choroidkit import (
    STRETCHED,
    Array,
    Frames,
    Geometry,
    Reading,
    Scan,
    ScanError,
    describe,
    is_same_pixel_size,
)
from choroidkit_readers.dicom.fundus import find_fundus
from choroidkit_readers.dicom.header import create_non_bscan_error, get_tag_value
from choroidkit_readers.dicom.pixels import DicomFile
from choroidkit_readers.dicom.placement import DicomFrame, infer_scan_pattern
from choroidkit_readers.laterality import LATERALITY_CODES, apply_laterality
from choroidkit_readers.reference_lengths import REFERENCE_LENGTHS_MM

# OCT-Converter writes this for an unknown pixel size. No device has A-scans 2 um apart.
_PLACEHOLDER_SPACING_UM = (2.0, 2.0)
# Maximum relative difference between the pixel sizes of frames in one scan.
_SPACING_TOLERANCE = 0.01


def read_scans(paths: Sequence[Path], read_options: Reading) -> list[Scan]:
    """Return the scans in the DICOM files `paths`.

    `read_options` supplies the user's pixel width, from which the frame spacing may be derived.
    """
    frames = []
    for path in paths:
        try:
            frames += DicomFrame.list_from_file(DicomFile(path))
        except Exception as error:
            raise _create_scan_error(error, path if len(paths) > 1 else None) from error
    try:
        groups = _group_frames_by_scan(
            [frame for frame in sorted(frames, key=_compute_sort_key) if not frame.is_en_face]
        )
        scans = [_build_scan(group, read_options) for group in groups]
    except Exception as error:
        raise _create_scan_error(error, None) from error
    if not scans:
        raise create_non_bscan_error("en-face image")
    return scans


def _group_frames_by_scan(frames: Sequence[DicomFrame]) -> list[list[DicomFrame]]:
    """Group `frames` by laterality and pixel size, with each circle in a separate group.

    One DICOM object may contain both eyes, lines of different lengths, or lines and circles.
    """
    groups: dict[Hashable, list[DicomFrame]] = defaultdict(list)
    spacings: list[tuple[float, ...]] = []
    for index, frame in enumerate(frames):
        spacing = frame.spacing_um or (0.0, 0.0)
        if spacing not in spacings:
            spacing = next(
                (other for other in spacings[:20] if _is_same_spacing(other, spacing)), spacing
            )
            spacings += [] if spacing in spacings else [spacing]
        groups[_get_laterality_codes(frame), spacing, index if frame.is_circle else -1].append(
            frame
        )
    return list(groups.values())


def _is_same_spacing(spacing_um: Sequence[float], reference_um: Sequence[float]) -> bool:
    pairs = zip(spacing_um, reference_um, strict=True)
    return all(is_same_pixel_size(size, reference, _SPACING_TOLERANCE) for size, reference in pairs)


def _create_scan_error(error: Exception, path: Path | None) -> ScanError:
    # Report only the exception's type: pydicom's messages can quote header values.
    cause = (
        describe(error)
        if isinstance(error, ScanError)
        else f"the DICOM header is truncated or damaged ({type(error).__name__})"
    )
    return ScanError(f"{path.name}: {cause}" if path else cause)


def _compute_sort_key(frame: DicomFrame) -> tuple[float, ...]:
    header = frame.file.header
    stack_position = float(frame.get_value("FrameContentSequence", "InStackPositionNumber") or 0)
    if frame.file.frame_count > 1:
        return (stack_position, frame.index)
    position = frame.get_numbers("PlanePositionSequence", "ImagePositionPatient")
    cosines = frame.get_numbers("PlaneOrientationSequence", "ImageOrientationPatient")
    normal_offset_mm = 0.0
    if position is not None and cosines is not None and frame.location is None:
        normal_offset_mm = -round(float(position @ np.cross(cosines[:3], cosines[3:])), 4)
    return (normal_offset_mm, stack_position, float(header.get("InstanceNumber") or 0))


def _get_laterality_codes(frame: DicomFrame) -> frozenset[str]:
    """Return the valid laterality codes that the header specifies for `frame`."""
    header = frame.file.header
    codes = (
        get_tag_value(header, "ImageLaterality"),
        get_tag_value(header, "Laterality"),
        frame.get_value("FrameAnatomySequence", "FrameLaterality"),
    )
    return frozenset(map(str, codes)).intersection(LATERALITY_CODES)


def _build_scan(frames: Sequence[DicomFrame], read_options: Reading) -> Scan:
    file = frames[0].file
    header, manufacturer = file.header, str(file.header.get("Manufacturer") or "")
    spacings = [frame.spacing_um for frame in frames if frame.spacing_um]
    is_placeholder = frames[0].spacing_um == _PLACEHOLDER_SPACING_UM
    axial_um, lateral_um = (
        np.median(spacings, 0).tolist() if spacings and not is_placeholder else (None, None)
    )
    pattern, paths = infer_scan_pattern(frames, read_options.choose("lateral_um", lateral_um))
    if is_placeholder and paths and frames[0].location is None:
        paths = replace(paths, spaced=False)
    axial_length_mm = header.get("AxialLengthOfTheEye")
    geometry = Geometry(
        pattern,
        axial_um,
        lateral_um,
        "unknown" if axial_um is None else "dicom",
        paths=paths,
        axial_length_mm=float(axial_length_mm)
        if axial_length_mm and 14 < float(axial_length_mm) < 40
        else None,
        reference_length_mm=next(
            (
                length_mm
                for name, length_mm in REFERENCE_LENGTHS_MM.items()
                if name in manufacturer.lower()
            ),
            None,
        ),
        eye_specific="heidelberg" in manufacturer.lower(),
    )

    def load_frame(index: int) -> Array:
        return frames[index].file.read_greyscale_frame(frames[index].index)

    pixels = Frames(
        (len(frames), file.row_count, file.column_count),
        load_frame,
        costly=file.transfer_syntax.is_encapsulated,
    )
    instrument = f"{manufacturer} {header.get('ManufacturerModelName') or ''}".strip()
    scan = Scan(pixels, geometry, instrument=instrument or None, fundus=find_fundus(frames))
    if is_placeholder:
        scan = scan.noting("its pixel size of 2 x 2 um is a converter's filler, and was not used")
    if len({np.round(spacing, 1).tobytes() for spacing in set(spacings)}) > 1:
        # Invalidate results of 0.1.0, which split such frames into several scans.
        scan = replace(scan, revision=1)
    if int(header.get("BitsStored") or file.bits_allocated) > 8:
        scan = replace(scan, intensity=STRETCHED)
    date, time = _parse_acquisition_time(header)
    return apply_laterality(replace(scan, date=date, time=time), _get_laterality_codes(frames[0]))


def _parse_acquisition_time(header: Dataset) -> tuple[datetime.date | None, datetime.time | None]:
    datetime_text = str(header.get("AcquisitionDateTime") or "")
    candidates = [(datetime_text[:8], datetime_text[8:14])]
    candidates += [
        (str(header.get(f"{prefix}Date") or ""), str(header.get(f"{prefix}Time") or "")[:6])
        for prefix in ("Acquisition", "Content")
    ]
    for date_text, time_text in candidates:
        try:
            if len(time_text) >= 4:
                time = datetime.time.fromisoformat(time_text)
                return datetime.date.fromisoformat(date_text) if date_text else None, time
        except ValueError:
            continue
    return None, None
