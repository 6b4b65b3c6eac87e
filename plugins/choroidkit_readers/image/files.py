"""Open image files as frames, with their calibration metadata."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import Any
from xml.etree import ElementTree

import numpy as np

from choroidkit import (
    MAX_FRAMES,
    STRETCHED,
    Array,
    Frames,
    Geometry,
    Paths,
    ScaleOrigin,
    Scan,
    ScanError,
    Window,
    check_size,
    describe,
    issue_types,
    open_image,
)
from choroidkit_readers.image.greyscale import to_greyscale

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UM_PER_UNIT = {
    "um": 1.0, "\N{MICRO SIGN}m": 1.0, "\N{GREEK SMALL LETTER MU}m": 1.0, "\\u00b5m": 1.0,
    "micron": 1.0, "microns": 1.0, "micrometer": 1.0, "micrometre": 1.0, "mm": 1e3, "nm": 1e-3,
}  # fmt: skip
# For each value of TIFF's Orientation tag: whether to transpose, the row step and the column step.
_ORIENTATIONS = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip
# Top, bottom, left and right, in pixels. Bottom and right are exclusive.
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class ImageStack:
    """Images of equal size, with their orientation tag applied and their colour channels intact."""

    shape: tuple[int, int, int]
    load: Callable[[int], Array]
    geometry: Geometry = field(default_factory=Geometry)
    has_high_bit_depth: bool = False
    is_costly: bool = False
    revision: int = 0

    def to_scan(self, box: Box | None = None) -> Scan:
        """Return a greyscale scan, cropped to `box` so that no pixel outside it is accessible."""
        frame_count, row_count, column_count = self.shape
        top, bottom, left, right = box or (0, row_count, 0, column_count)
        frames = Frames(
            (frame_count, bottom - top, right - left),
            lambda index: to_greyscale(self.load(index)[top:bottom, left:right]),
            self.is_costly,
        )
        window = box and Window(top, left, row_count, column_count)
        scan = Scan(frames, self.geometry, revision=self.revision, cut_from=window)
        return replace(scan, intensity=STRETCHED) if self.has_high_bit_depth else scan


def read_first_image(path: Path) -> Array:
    return open_images([path]).load(0)


def open_images(files: Sequence[Path]) -> ImageStack:
    """Open one file with any number of frames, or several `files` with one frame each."""
    if len(files) == 1:
        return _open_file(files[0])

    def open_with_error_context(path: Path) -> ImageStack:
        try:
            return _open_file(path)
        except ScanError as error:
            raise ScanError(f"{path.name}: {error}") from error

    first_stack = open_with_error_context(files[0])
    check_size(len(files), *first_stack.shape[1:])

    def load_frame(index: int) -> Array:
        stack = open_with_error_context(files[index]) if index else first_stack
        if stack.shape != (1, *first_stack.shape[1:]):
            raise ScanError(f"{files[index].name} is not of the same size as {files[0].name}")
        try:
            return stack.load(0)
        except ScanError as error:
            raise ScanError(f"{files[index].name}: {error}") from error

    return replace(
        first_stack, shape=(len(files), *first_stack.shape[1:]), load=load_frame, is_costly=True
    )


def _open_file(path: Path) -> ImageStack:
    try:
        with path.open("rb") as file:
            is_tiff = file.read(4) in TIFF_MAGIC
        return _open_tiff(path) if is_tiff else _open_with_pillow(path)
    except ScanError:
        raise
    except Exception as error:
        raise ScanError(f"the image is truncated or damaged ({describe(error)})") from error


def _open_with_pillow(path: Path) -> ImageStack:
    from PIL import ImageOps

    with open_image(path) as image:
        oriented = ImageOps.exif_transpose(image)
    has_high_bit_depth = oriented.mode.startswith(("I", "F"))
    if not has_high_bit_depth and oriented.mode != "L":
        oriented = oriented.convert("RGBA" if oriented.has_transparency_data else "RGB")
    pixels = np.asarray(oriented)
    return ImageStack(
        (1, oriented.height, oriented.width),
        lambda _: pixels,
        has_high_bit_depth=has_high_bit_depth,
    )


def _open_tiff(path: Path) -> ImageStack:
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # errors are reported as ScanError
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        row_count, column_count = page.imagelength, page.imagewidth
        check_size(1, row_count, column_count)
        all_pages = _list_pages(tiff)
        metadata = tiff.imagej_metadata or {}
        declared_shape = (tiff.shaped_metadata or [{}])[0].get("shape", ())
        declared_count = metadata.get("images") or int(np.prod(declared_shape or [0])) // page.size
        pages = [
            candidate for candidate in all_pages if not getattr(candidate, "is_reduced", False)
        ]
        # ImageJ writes only the first page's header for a very large stack.
        is_contiguous = len(pages) == 1 and declared_count > 1 and page.is_contiguous
        frame_count = declared_count if is_contiguous else len(pages)
        check_size(frame_count, row_count, column_count)
        end_offset = (
            page.dataoffsets[0] + frame_count * page.nbytes
            if is_contiguous
            else max(np.add(pages[-1].dataoffsets, pages[-1].databytecounts))
        )
        if (
            frame_count < declared_count
            or end_offset > tiff.filehandle.size
            or not _has_page_terminator(tiff)
        ):
            raise ScanError("the TIFF is truncated")
        if _is_hyperstack(tiff):
            raise ScanError(
                "a hyperstack of several channels, times or series; save one stack of B-scans"
            )
        orientation = page.tags.valueof("Orientation")
        is_transposed, row_step, column_step = _ORIENTATIONS.get(orientation, (False, 1, 1))
        geometry = _read_calibration(tiff, frame_count)
        palette = page.colormap if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
    lock = Lock()

    def load_frame(index: int) -> Array:
        with lock:
            tiff.filehandle.open()
            try:
                if is_contiguous:
                    tiff.filehandle.seek(page.dataoffsets[0] + index * page.nbytes)
                    pixels = tiff.filehandle.read_array(
                        f"{tiff.byteorder}{np.dtype(page.dtype).char}", page.size
                    ).reshape(page.shape)
                else:
                    pixels = pages[index].asarray(maxworkers=1)
            except Exception as error:
                raise ScanError(f"frame {index} cannot be decoded ({describe(error)})") from error
            finally:
                tiff.filehandle.close()
        if page.photometric == tifffile.PHOTOMETRIC.SEPARATED:
            raise ScanError("a CMYK TIFF; save it in grey")
        if palette is not None:
            pixels = (palette.T >> (8 if palette.max() > 255 else 0)).astype(np.uint8)[pixels]
        pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
        return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::row_step, ::column_step]

    if is_transposed:
        row_count, column_count = column_count, row_count
        geometry = replace(geometry, axial_um=geometry.lateral_um, lateral_um=geometry.axial_um)
    has_high_bit_depth, is_costly = page.dtype != np.uint8, page.compression != 1
    # Invalidate results of 0.1.0, which ignored the Orientation tag.
    revision = int(orientation in _ORIENTATIONS)
    return ImageStack(
        (frame_count, row_count, column_count),
        load_frame,
        geometry,
        has_high_bit_depth,
        is_costly,
        revision,
    )


def _is_hyperstack(tiff: Any) -> bool:
    metadata = tiff.imagej_metadata or {}
    sizes = [metadata.get(name, 1) for name in ("channels", "frames", "slices")]
    if tiff.is_ome:
        pixels_elements = ElementTree.fromstring(tiff.ome_metadata).findall(".//{*}Pixels")
        sizes = [
            int(element.get(f"Size{axis}", 1)) for element in pixels_elements for axis in "CTZ"
        ]
        if len(sizes) != 3:
            return len(sizes) > 3
        sizes[0] //= tiff.pages.first.samplesperpixel
    return bool(sizes[0] > 1 or min(sizes[1:]) > 1)


def _list_pages(tiff: Any) -> list[Any]:
    """Return the pages of `tiff`. A damaged file's chain may be endless, so limit the count."""
    pages: dict[int, Any] = {}
    for page in tiff.pages:
        if page.offset in pages:
            raise ScanError("the TIFF is damaged: its pages run in a circle")
        if len(pages) > 2 * MAX_FRAMES:  # each may have a thumbnail
            raise issue_types.SCAN_TOO_LARGE.create_error(
                f"the TIFF has more than the limit of {MAX_FRAMES} frames"
            )
        pages[page.offset] = page
    return list(pages.values())


def _has_page_terminator(tiff: Any) -> bool:
    """Return True if the last next-page offset is 0. tifffile silently ignores an invalid one."""
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    return bool(tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize))


def _read_calibration(tiff: Any, frame_count: int) -> Geometry:
    """Return the geometry from ImageJ or OME metadata. A resolution in DPI is never used."""
    sizes_um: list[float | None] = [None, None, None]
    scale_source = "unknown"
    if tiff.is_ome:
        pixels_element = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        attributes = pixels_element.attrib if pixels_element is not None else {}
        for index, name in enumerate(f"PhysicalSize{axis}" for axis in "YXZ"):
            um_per_unit = _UM_PER_UNIT.get(attributes.get(f"{name}Unit", "um").lower())
            sizes_um[index] = (
                float(attributes[name]) * um_per_unit
                if name in attributes and um_per_unit
                else None
            )
        scale_source = "ome"
    elif tiff.is_imagej and "XResolution" in tiff.pages.first.tags:
        metadata = tiff.imagej_metadata
        pixels_per_unit = [
            *tiff.pages.first.resolution[::-1],
            1 / (metadata.get("spacing") or np.inf),
        ]
        for index, name in enumerate(("yunit", "unit", "zunit")):
            um_per_unit = _UM_PER_UNIT.get(str(metadata.get(name, metadata.get("unit"))).lower())
            sizes_um[index] = (
                um_per_unit / pixels_per_unit[index]
                if um_per_unit and pixels_per_unit[index]
                else None
            )
        scale_source = "imagej"
    axial_um, lateral_um, slice_um = sizes_um
    # Programs write 1 as the default for an unknown size.
    if not (axial_um or lateral_um) or axial_um == lateral_um == 1:
        return Geometry()
    geometry = Geometry(
        "line", axial_um, lateral_um, scale_source, scale_origin=ScaleOrigin.IMAGE_HEADER
    )
    if frame_count > 1 and slice_um and slice_um != 1:
        return replace(geometry, pattern="raster", paths=Paths.raster(frame_count, slice_um))
    return geometry
