"""Heidelberg's XML export: one XML file with the order and scale of the images in its directory."""

import datetime
import io
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import numpy as np

from choroidkit import (
    Array,
    Candidate,
    Frames,
    Fundus,
    Reader,
    Reading,
    Scan,
    ScanError,
    describe,
    issue_types,
)
from choroidkit_readers.binary import parse_optional_size
from choroidkit_readers.heidelberg import layout
from choroidkit_readers.image.files import open_images, read_first_image
from choroidkit_readers.laterality import apply_laterality

MAX_XML_BYTES = 128 * 2**20
MAX_TAGS = 1_000_000
MAX_DEPTH = 32
_CONTEXT_TAG = "OphthalmicAcquisitionContext"


class XmlReader(Reader):
    name = "heidelberg-xml"
    summary = "Heidelberg's XML export with its images."
    priority = 1  # claim the images before ImageReader does

    def accepts(self, file: Candidate) -> bool:
        return b"<HEDX" in file.head.replace(b"\0", b"")

    def claim(self, files: Sequence[Candidate], reading: Reading) -> list[list[Path]]:
        groups = []
        siblings_by_name: dict[str, Path] = {}
        for file in filter(self.accepts, files):
            try:
                image_names = {
                    _get_file_name(image) for image in _parse_xml(file.path).iter("Image")
                }
                siblings_by_name = siblings_by_name or {
                    path.name.casefold(): path for path in file.path.parent.iterdir()
                }
                images = [
                    siblings_by_name[name]
                    for name in sorted(image_names)
                    if name in siblings_by_name
                ]
            # `read` reports the error. Claim the TIFF files too, since their order is unknown.
            except ScanError:
                images = [
                    candidate.path for candidate in files if candidate.path.suffix.lower() == ".tif"
                ]
            groups.append([file.path, *images])
        return groups

    def source_of(self, files: Sequence[Path]) -> Path:
        return files[0]

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        paths_by_name = {path.name.casefold(): path for path in files}
        scans = []
        root = _parse_xml(files[0])
        dates = {child: _parse_study_date(study) for study in root.iter("Study") for child in study}
        for series in root.iter("Series"):
            images = _find_images(series, "OCT")
            for frame_indices in layout.split_series(list(map(_is_circle, images))):
                try:
                    scan = _build_scan(
                        series, [images[index] for index in frame_indices], paths_by_name
                    )
                except ScanError as error:
                    issue = issue_types.classify_error(error, issue_types.FILE_UNREADABLE)
                    scan = Scan(Frames.unreadable(issue))
                scans.append(replace(scan, date=dates.get(series)))
        if not scans:
            raise issue_types.NO_BSCAN.create_error("the XML file lists no B-scans")
        return scans


def _parse_xml(path: Path) -> ElementTree.Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise issue_types.SCAN_TOO_LARGE.create_error(
            "the XML file is larger than 128 MiB; export fewer scans at a time"
        )
    content, depth = path.read_bytes(), 0
    if content.count(b"<") + content.count(b"=") > MAX_TAGS:
        raise issue_types.SCAN_TOO_LARGE.create_error(
            f"the XML has over {MAX_TAGS:,} tags; export fewer scans at a time"
        )
    try:
        for event, element in ElementTree.iterparse(io.BytesIO(content), ("start", "end")):
            depth += 1 if event == "start" else -1
            if depth > MAX_DEPTH:
                raise ScanError(f"the XML is nested over {MAX_DEPTH} levels deep")
            root: ElementTree.Element = element
        return root
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ScanError(f"the XML is truncated or damaged ({describe(error)})") from error


def _find_images(series: ElementTree.Element, image_type: str) -> list[ElementTree.Element]:
    return [
        image for image in series.iter("Image") if image.findtext("ImageType/Type") == image_type
    ]


def _is_circle(image: ElementTree.Element) -> bool:
    return image.find(f"{_CONTEXT_TAG}/Center") is not None


def _parse_study_date(study: ElementTree.Element) -> datetime.date | None:
    parts = (study.findtext(f"StudyDate/Date/{part}", "") for part in ("Year", "Month", "Day"))
    try:
        return datetime.date(*map(int, parts))
    except (ValueError, OverflowError):
        return None


def _get_file_name(image: ElementTree.Element) -> str:
    return PureWindowsPath(image.findtext("ImageData/ExamURL") or "").name.casefold()


def _parse_number(element: ElementTree.Element, xpath: str) -> float:
    """Return the number at `xpath`, or NaN if it is absent. A decimal comma is accepted."""
    text = element.findtext(xpath)
    try:
        return float(text.replace(",", ".")) if text else np.nan
    except ValueError:
        raise ScanError(f"the XML's {xpath} is not a number") from None


def _build_scan(
    series: ElementTree.Element, images: list[ElementTree.Element], paths_by_name: dict[str, Path]
) -> Scan:
    for name in map(_get_file_name, images):
        if name not in paths_by_name:
            raise ScanError(f"the image '{name}' that the XML lists is not beside it")
    first_image = images[0]
    is_circle = _is_circle(first_image)
    coordinate_xpaths = [
        f"{_CONTEXT_TAG}/{point}/Coord/{axis}"
        for point in ("Start", "Center" if is_circle else "End")
        for axis in "XY"
    ]
    endpoints_mm = np.array(
        [[_parse_number(image, xpath) for xpath in coordinate_xpaths] for image in images]
    )
    axial_um, lateral_um = (
        parse_optional_size(
            np.nan_to_num(_parse_number(first_image, f"{_CONTEXT_TAG}/Scale{axis}")) * 1000
        )
        for axis in "YX"
    )
    scan = open_images([paths_by_name[_get_file_name(image)] for image in images]).to_scan()
    declared_shape = tuple(
        _parse_number(first_image, f"{_CONTEXT_TAG}/{dimension}")
        for dimension in ("Height", "Width")
    )
    if np.isfinite(declared_shape).all() and declared_shape != scan.frames.shape[1:]:
        raise ScanError(
            "the images are not of the size that the XML states, so its scale does not hold"
        )
    time_fields = [
        _parse_number(first_image, f"AcquisitionTime/Time/{part}")
        for part in ("Hour", "Minute", "Second")
    ]
    is_time_valid = all(
        0 <= value < limit for value, limit in zip(time_fields, (24, 60, 60), strict=True)
    )
    time = (
        datetime.time(int(time_fields[0]), int(time_fields[1]), int(time_fields[2]))
        if is_time_valid
        else None
    )
    scan = replace(
        scan,
        geometry=layout.build_geometry(axial_um, lateral_um, endpoints_mm, is_circle),
        instrument=layout.INSTRUMENT,
        time=time,
        fundus=_find_fundus(series, paths_by_name, endpoints_mm, is_circle),
    )
    return apply_laterality(scan, (element.findtext("Laterality") for element in (series, *images)))


def _find_fundus(
    series: ElementTree.Element,
    paths_by_name: dict[str, Path],
    endpoints_mm: Array,
    is_circle: bool,
) -> Fundus | None:
    for image in (
        _find_images(series, "LOCALIZER")[:1]
        if layout.compute_path_length(endpoints_mm, is_circle)
        else ()
    ):
        pixel_mm = np.array([_parse_number(image, f"{_CONTEXT_TAG}/Scale{axis}") for axis in "XY"])
        if (path := paths_by_name.get(_get_file_name(image))) and (pixel_mm > 1e-4).all():
            tracks = layout.compute_tracks(endpoints_mm, is_circle) / pixel_mm
            return Fundus(partial(read_first_image, path), tracks)
    return None
