"""Classify a DICOM file by its header, and group files into series."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom import Dataset, filereader

from choroidkit import NotAScanError, ScanError, issue_types

_TOMOGRAPHY_SOP_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.5.4"
_OTHER_SOP_CLASSES = {
    "1.2.840.10008.1.3.10": "index (DICOMDIR)",
    "1.2.840.10008.5.1.4.1.1.77.1.5.1": "photograph",
    "1.2.840.10008.5.1.4.1.1.77.1.5.2": "photograph",
    "1.2.840.10008.5.1.4.1.1.77.1.5.7": "en-face image",
    "1.2.840.10008.5.1.4.1.1.77.1.5.8": "flow volume",
    "1.2.840.10008.5.1.4.1.1.104.1": "PDF",
    "1.2.840.10008.5.1.4.1.1.66": "raw data object",
}
_SECONDARY_CAPTURE_PATTERN = r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.7(\.\d)?"
_DEFLATED = pydicom.uid.DeflatedExplicitVRLittleEndian
_COLUMNS_TAG, _ORIENTATION_TAG = 0x00280011, 0x00220039
_get_tag = cache(pydicom.tag.Tag)

# pydicom's warnings quote invalid header values, which may identify the patient.
warnings.filterwarnings("ignore", module="pydicom")


def reject_deflated(path: Path) -> None:
    """Raise ScanError for a deflated file. Call this first: pydicom inflates it all in memory."""
    if filereader.read_file_meta_info(path).get("TransferSyntaxUID") == _DEFLATED:
        raise ScanError(f"{_DEFLATED.name} is not supported; export it in another transfer syntax")


def _read_partial_header(path: Path) -> Dataset | None:
    """Return the header up to Columns, without the per-frame groups, or None if it is damaged."""
    try:
        reject_deflated(path)
        with path.open("rb") as file:
            dataset = filereader.read_partial(file, lambda tag, *_: tag > _COLUMNS_TAG)
        _get_sop_class(dataset)
    except Exception:
        return None
    return dataset


def _get_sop_class(dataset: Dataset) -> str:
    return str(dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or "")


def reject_non_bscan(path: Path) -> None:
    """Raise NotAScanError if `path` is a DICOM object other than a B-scan.

    A damaged file passes, so that it is reported when it is read and is not skipped.
    """
    dataset = _read_partial_header(path)
    if dataset is None:
        return
    modality = dataset.get("Modality")
    # converters use this class for other images too
    if (sop_class := _get_sop_class(dataset)) == _TOMOGRAPHY_SOP_CLASS:
        if modality == "OP":
            raise create_non_bscan_error("photograph")
        if modality == "OPTENF" or _is_en_face(path):
            raise create_non_bscan_error("en-face image")
        return
    # Private and secondary-capture objects can be identified only by their modality.
    is_generic_class = pydicom.uid.UID(sop_class).type != "SOP Class" or re.fullmatch(
        _SECONDARY_CAPTURE_PATTERN, sop_class
    )
    if is_generic_class and (not modality or (modality == "OPT" and "Rows" in dataset)):
        return
    raise create_non_bscan_error(_OTHER_SOP_CLASSES.get(sop_class, "object of another kind"))


def create_non_bscan_error(object_type: str) -> NotAScanError:
    return NotAScanError(issue_types.NO_BSCAN.with_message(f"a DICOM {object_type}, not a B-scan"))


def _is_en_face(path: Path) -> bool:
    """Return True if every frame's orientation is TRANSVERSE.

    Parsing the per-frame groups is slow, so the first 64 KiB are searched for that value first.
    """
    with path.open("rb") as file:
        if b"TRANSVERSE" not in file.read(2**16):
            return False
    try:
        elements = pydicom.dcmread(path, stop_before_pixels=True).iterall()
        orientations = {
            str(element.value) for element in elements if element.tag == _ORIENTATION_TAG
        }
    except Exception:
        return False
    return orientations == {"TRANSVERSE"}


def group_series(paths: Sequence[Path]) -> list[list[Path]]:
    """Group single-frame files by series. A duplicate instance goes into a separate group."""
    groups: dict[Hashable, list[Path]] = defaultdict(list)
    occurrences: Counter[Hashable] = Counter()
    for path in paths:
        series_key, instance_key = _read_frame_keys(path) or (path, "")
        occurrences[series_key, instance_key] += 1
        groups[series_key, occurrences[series_key, instance_key]].append(path)
    return list(groups.values())


def _read_frame_keys(path: Path) -> tuple[Hashable, str] | None:
    """Return the series key and the instance key of a single-frame file.

    Return None if the file is multi-frame, is damaged or has no series UID.
    """
    dataset = _read_partial_header(path)
    try:
        if dataset is None or int(dataset.get("NumberOfFrames") or 1) > 1:
            return None
        keywords = ("ImageLaterality", "Laterality", "Rows", "Columns")
        series_key = (
            _get_sop_class(dataset),
            dataset.SeriesInstanceUID,
            *(str(dataset.get(keyword)) for keyword in keywords),
        )
        instance_key = f"{dataset.get('SOPInstanceUID')} {dataset.get('InstanceNumber')}"
    except Exception:
        return None
    return (series_key, instance_key) if series_key[1] else None


def get_tag_value(dataset: Dataset | None, keyword: str) -> Any:
    """Return the value of the element `keyword`, or None if it is absent or empty.

    The lookup uses a cached tag, which is much faster than a keyword over many frames.
    """
    tag = _get_tag(keyword)
    element = dataset[tag] if dataset is not None and tag in dataset.keys() else None  # noqa: SIM118
    return None if element is None or element.is_empty else element.value


def get_first_item(dataset: Dataset | None, sequence_keyword: str) -> Dataset | None:
    items = get_tag_value(dataset, sequence_keyword)
    return items[0] if items else None
