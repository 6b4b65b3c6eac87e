"""B-scans saved as TIFF, PNG, JPEG or BMP images."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from choroidkit import Candidate, Reader, Reading, ScaleOrigin, Scan, ScanError, Window, issue_types
from choroidkit_readers.image.files import TIFF_MAGIC, Box, ImageStack, open_images
from choroidkit_readers.image.frame_sequences import group_frames, select_frames
from choroidkit_readers.image.panel import Panel, find_panel
from choroidkit_readers.image.scale_bar import measure_scale_bar_px

SVISION_SHAPE = (18, 1561, 2048)
_PARTLY_COVERED = issue_types.BSCAN_COVERED.with_message(
    "something covers a corner of the B-scan, so only a part of it was read"
)
_MAGIC_NUMBERS = (*TIFF_MAGIC, b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff")


class ImageReader(Reader):
    name = "image"
    summary = "TIFF stacks, PNG, JPEG and BMP, with ImageJ or OME calibration."
    extensions = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp")
    priority = -2  # a DICOM file may start with a TIFF header

    def accepts(self, file: Candidate) -> bool:
        is_bmp = file.head.startswith(b"BM") and file.head[15:18] == bytes(3)
        return (file.head.startswith(_MAGIC_NUMBERS) or is_bmp) and file.head[128:132] != b"DICM"

    def claim(self, files: Sequence[Candidate], reading: Reading) -> list[list[Path]]:
        if reading.pattern not in ("raster", "radial", "stack") or not any(
            map(self.accepts, files)
        ):
            return super().claim(files, reading)
        # Claim damaged frames too, so that the scan fails: omitting one would shift the others.
        image_paths = [
            file.path
            for file in files
            if self.accepts(file) or file.path.suffix.lower() in self.extensions
        ]
        stack_paths = dict.fromkeys(filter(_is_stack, image_paths))
        frame_paths = [path for path in image_paths if path not in stack_paths]
        return [[path] for path in stack_paths] + group_frames(frame_paths)

    def read(self, files: Sequence[Path], reading: Reading) -> list[Scan]:
        frame_paths, duplicates = select_frames(files)
        stack = open_images(frame_paths)
        panel = None if reading.crop or stack.shape == SVISION_SHAPE else _find_common_panel(stack)
        panel_box = panel.box if panel else None
        box = _convert_crop_to_box(stack, *reading.crop) if reading.crop else panel_box
        scan = stack.to_scan(box)
        if panel:
            scan = replace(scan, revision=1, doubts=(_PARTLY_COVERED,) * panel.is_partial)
            scan = scan.noting("the B-scan was cut out of a larger picture")
        for duplicate in duplicates:
            scan = scan.noting(f"{duplicate.name} is a copy of a frame, and was left out")
        if reading.scale_bar_um and _should_use_scale_bar(scan, reading):
            bar_height_px, bar_width_px = measure_scale_bar_px(
                stack.load(0), box, is_exact=bool(reading.crop)
            )
            geometry = replace(
                scan.geometry,
                axial_um=reading.scale_bar_um / bar_height_px,
                lateral_um=reading.scale_bar_um / bar_width_px,
                scale_source=f"scale bar ({bar_height_px} x {bar_width_px} px)",
                scale_origin=ScaleOrigin.SCALE_BAR,
                eye_specific=True,  # Heidelberg scales the bar for each eye
            )
            scan = replace(scan, geometry=geometry)
        if scan.frames.shape[1:] == SVISION_SHAPE[1:] and not (
            scan.geometry.axial_um or reading.axial_um
        ):
            scan = scan.noting(
                "if this is SVision's 18-line protocol of 12 x 3 mm, use --reader svision"
            )
        return [scan]


def _convert_crop_to_box(stack: ImageStack, left: int, top: int, width: int, height: int) -> Box:
    Window(0, 0, *stack.shape[1:]).check_crop(left, top, width, height)
    return top, top + height, left, left + width


def _find_common_panel(stack: ImageStack) -> Panel | None:
    """Return the union of the panels in up to 3 frames, or None if under half of them have one."""
    frame_count = stack.shape[0]
    panels = [
        find_panel(stack.load(index))
        for index in {frame_count // 4, frame_count // 2, 3 * frame_count // 4}
    ]
    detected_panels = [panel for panel in panels if panel]
    if 2 * len(detected_panels) < len(panels):
        return None
    tops, bottoms, lefts, rights = zip(*(panel.box for panel in detected_panels), strict=True)
    box = min(tops), max(bottoms), min(lefts), max(rights)
    return Panel(box, all(panel.is_partial for panel in detected_panels))


def _should_use_scale_bar(scan: Scan, read_options: Reading) -> bool:
    if "scale_bar_um" in read_options.overriding:
        return True
    has_size_overrides = {"axial_um", "lateral_um"} <= {*read_options.overriding}
    return not (has_size_overrides or (scan.geometry.axial_um and scan.geometry.lateral_um))


def _is_stack(path: Path) -> bool:
    try:
        return path.suffix.lower() in (".tif", ".tiff") and open_images([path]).shape[0] > 1
    except ScanError:
        return False
