"""Locate the fundus photograph that a scan's frame locations reference."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydicom import filereader
from pydicom.errors import InvalidDicomError

from choroidkit import Array, Fundus, ScanError
from choroidkit_readers.dicom.pixels import DicomFile
from choroidkit_readers.dicom.placement import DicomFrame


def find_fundus(frames: Sequence[DicomFrame]) -> Fundus | None:
    """Return the lazily loaded photograph, or None unless each frame has a location on it."""
    first_frame = frames[0]
    instance_uid = first_frame.get_value(
        "OphthalmicFrameLocationSequence", "ReferencedSOPInstanceUID"
    )
    locations = [frame.location for frame in frames if frame.location is not None]
    if not instance_uid or len(locations) < len(frames):
        return None
    tracks = np.stack(
        [points if first_frame.is_circle else points[[0, -1]] for points in locations]
    ) * (1, -1)
    return Fundus(lambda: _load_photograph(first_frame.file.path.parent, str(instance_uid)), tracks)


def _load_photograph(directory: Path, instance_uid: str) -> Array:
    for path in filter(Path.is_file, sorted(directory.iterdir())):
        with suppress(InvalidDicomError, OSError):
            if (
                filereader.read_file_meta_info(path).get("MediaStorageSOPInstanceUID")
                == instance_uid
            ):
                return DicomFile(path).read_image(0)
    raise ScanError("the photograph that it refers to is not in its folder")
