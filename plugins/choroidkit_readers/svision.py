"""SVision (Intalight) exports, read as the 18-line radial protocol of Zheng et al., 2020."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from choroidkit import Candidate, Paths, Reader, Reading, ScaleOrigin, Scan, ScanError
from choroidkit_readers.dicom import DicomReader
from choroidkit_readers.image import SVISION_SHAPE, ImageReader

LINE_COUNT = SVISION_SHAPE[0]
LENGTH_UM, DEPTH_UM = 12_000.0, 3000.0
PRESET_SCALE_SOURCE = "preset svision-radial-18 (12 x 3 mm)"


class SVisionReader(Reader):
    name = "svision"
    summary = "SVision DICOM or image folders, as 18 radial lines of 12 x 3 mm. Only with --reader."
    extensions = ImageReader.extensions + DicomReader.extensions
    on_request = True

    def accepts(self, file: Candidate) -> bool:
        return DicomReader().accepts(file) or ImageReader().accepts(file)

    def claim(self, files: Sequence[Candidate], reading: Reading) -> list[list[Path]]:
        radial_options = reading.model_copy(update={"pattern": "radial"})
        return DicomReader().claim(files, reading) + ImageReader().claim(files, radial_options)

    def screen(self, files: Sequence[Path]) -> None:
        if _is_dicom(files[0]):
            DicomReader().screen(files)

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        reader = DicomReader() if _is_dicom(files[0]) else ImageReader()
        return [_apply_preset(scan, reading) for scan in reader.read(files, reading)]


def _is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return DicomReader().accepts(Candidate(path, file.read(256)))


def _apply_preset(scan: Scan, read_options: Reading) -> Scan:
    """Fill in the pixel sizes and paths that neither `scan` nor `read_options` specifies."""
    geometry, (frame_count, row_count, column_count) = scan.geometry, scan.frames.shape
    has_scale = bool(geometry.axial_um and geometry.lateral_um)
    if has_scale and (geometry.paths is not None or frame_count != LINE_COUNT):
        return scan
    if frame_count != LINE_COUNT:
        raise ScanError(
            f"the SVision preset is for {LINE_COUNT} radial lines, and this has {frame_count}; "
            "for another protocol use --pattern radial, --axial-um and --lateral-um in place of "
            "--reader"
        )
    if geometry.paths is None:
        geometry = replace(
            geometry, pattern="radial", paths=Paths.radial(LINE_COUNT, oriented=False)
        )
    if not has_scale:
        axial_um = None if read_options.axial_um else DEPTH_UM / row_count
        lateral_um = None if read_options.lateral_um else LENGTH_UM / column_count
        geometry = replace(
            geometry,
            axial_um=axial_um,
            lateral_um=lateral_um,
            scale_source=PRESET_SCALE_SOURCE,
            scale_origin=ScaleOrigin.PRESET,
        )
    notes = (
        ()
        if scan.frames.shape == SVISION_SHAPE or has_scale
        else ("the images are not the preset's 2048 x 1561; taken as resized, not cropped",)
    )
    return replace(scan, geometry=geometry, instrument=scan.instrument or "SVision", notes=notes)
