"""One DICOM file: its header, and its frames, which are read lazily from the file."""

import struct
from pathlib import Path
from threading import Lock

import numpy as np
import pydicom
from pydicom import encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import as_pixel_options

from choroidkit import Array, ScanError, check_size, describe
from choroidkit_readers.binary import FileSpan
from choroidkit_readers.codecs import decode_frame
from choroidkit_readers.dicom.header import reject_deflated
from choroidkit_readers.image.greyscale import to_greyscale

_PIXEL_DATA_TAG = (0x7FE0, 0x0010)
_ITEM_TAG = (0xFFFE, 0xE000)
_SEQUENCE_DELIMITER_TAG = (0xFFFE, 0xE0DD)


class DicomFile:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, Lock()
        reject_deflated(path)
        with path.open("rb") as file:
            self.header = header = pydicom.dcmread(file, stop_before_pixels=True)
            offset = file.tell()
        if "Rows" not in header or "Columns" not in header:
            raise ScanError("truncated or damaged: the header ends before the image's size")
        self.frame_count, self.row_count, self.column_count = (
            int(header.get("NumberOfFrames") or 1),
            header.Rows,
            header.Columns,
        )
        check_size(self.frame_count, self.row_count, self.column_count)
        self.transfer_syntax: uid.UID = header.file_meta.TransferSyntaxUID
        self.bits_allocated = int(header.BitsAllocated)
        if self.bits_allocated not in (8, 16):
            raise ScanError(
                f"{self.bits_allocated}-bit pixels as {self.transfer_syntax.name} are not supported"
            )
        self.samples_per_pixel = int(header.get("SamplesPerPixel") or 1)
        byte_order = "<" if self.transfer_syntax.is_little_endian else ">"
        dtype_kind = "i" if header.get("PixelRepresentation") else "u"
        self.dtype = f"{byte_order}{dtype_kind}{self.bits_allocated // 8}"

        file_span = FileSpan(path)
        element_header_bytes = 8 if self.transfer_syntax.is_implicit_VR else 12
        element_header = file_span.slice("the pixel data", offset, element_header_bytes).read()
        if struct.unpack_from(f"{byte_order}2H", element_header) != _PIXEL_DATA_TAG:
            raise ScanError("holds no pixel data")
        pixel_data = file_span.slice(
            "the pixel data",
            offset + element_header_bytes,
            file_span.size - offset - element_header_bytes,
        )
        if self.transfer_syntax.is_encapsulated:
            try:
                self._fragments = _group_fragments_by_frame(pixel_data, self.frame_count)
            except ScanError as error:
                raise self._create_decode_error(str(error)) from error
        else:
            expected_bytes = (
                self.frame_count
                * self.row_count
                * self.column_count
                * self.samples_per_pixel
                * self.bits_allocated
                // 8
            )
            [declared_bytes] = struct.unpack_from(
                f"{byte_order}I", element_header, element_header_bytes - 4
            )
            self._pixel_data = pixel_data.slice(f"{self.frame_count} frame(s)", 0, expected_bytes)
            if declared_bytes not in (expected_bytes, expected_bytes + 1):
                raise ScanError(
                    f"its pixel data has {declared_bytes} bytes, but {self.frame_count} frame(s) "
                    f"need {expected_bytes}"
                )

    def read_greyscale_frame(self, index: int) -> Array:
        return to_greyscale(self.read_image(index))

    def read_image(self, index: int) -> Array:
        """Return frame `index` as (row, column), or as (row, column, channel) if it has colour."""
        header = self.header
        if self.transfer_syntax.is_encapsulated:
            pixels = self._decode_frame(index)
        else:
            pixels = self._pixel_data.read_image(
                index, self.dtype, self.row_count, self.column_count * self.samples_per_pixel
            )
            if self.samples_per_pixel > 1 and header.get("PlanarConfiguration"):
                pixels = np.moveaxis(
                    pixels.reshape(self.samples_per_pixel, self.row_count, self.column_count), 0, 2
                )
            elif self.samples_per_pixel > 1:
                pixels = pixels.reshape(self.row_count, self.column_count, self.samples_per_pixel)
        photometric = str(header.get("PhotometricInterpretation"))
        if photometric == "PALETTE COLOR":
            with self._lock:
                pixels = apply_color_lut(pixels, header)
        elif (
            photometric == "YBR_FULL"
            and pixels.ndim == 3
            and not self.transfer_syntax.is_encapsulated
        ):
            pixels = pixels[..., 0]
        stored_bits = int(header.get("BitsStored") or self.bits_allocated)
        if pixels.ndim == 2 and pixels.dtype.kind == "u" and stored_bits < self.bits_allocated:
            pixels = pixels & (2**stored_bits - 1)
            pixels = pixels.astype(np.uint8) if stored_bits == 8 else pixels
        return ~pixels if photometric == "MONOCHROME1" else pixels

    def _decode_frame(self, index: int) -> Array:
        content = b"".join(fragment.read() for fragment in self._fragments[index])
        try:
            if self.transfer_syntax != uid.RLELossless:
                return decode_frame(content, index, self.row_count, self.column_count)
            with self._lock:
                options = as_pixel_options(self.header, number_of_frames=1)
            return get_decoder(self.transfer_syntax).as_array(
                encaps.encapsulate([content]), **options
            )[0]
        except Exception as error:
            cause = (
                f"frame {index} cannot be decoded as {self.transfer_syntax.name} "
                f"({describe(error)})"
            )
            raise self._create_decode_error(cause) from error

    def _create_decode_error(self, cause: str) -> ScanError:
        if "zeiss" in str(self.header.get("Manufacturer")).lower():
            cause += "; some Cirrus exports are scrambled on purpose, so export .img instead"
        return ScanError(cause)


def _group_fragments_by_frame(pixel_data: FileSpan, frame_count: int) -> list[list[FileSpan]]:
    """Split encapsulated `pixel_data` into the fragments of each frame.

    Unless there is one fragment per frame, a JPEG or JPEG 2000 signature starts a new frame.
    """
    fragments: list[FileSpan] = []
    offset = 0
    while True:
        item = pixel_data.slice("the compressed frames", offset, 8).unpack("2HI", 0)
        if item[:2] != _ITEM_TAG:
            break
        fragments.append(pixel_data.slice(f"fragment {len(fragments)}", offset + 8, item[2]))
        offset += 8 + item[2]
        if len(fragments) > 1000 * frame_count:
            raise ScanError("damaged: its frames have too many fragments")
    if item[:2] != _SEQUENCE_DELIMITER_TAG:
        raise ScanError("damaged: the compressed frames do not end properly")
    fragments = fragments[1:]  # the first item is the offset table, which is often empty
    if len(fragments) == frame_count:
        return [[fragment] for fragment in fragments]
    frames: list[list[FileSpan]] = []
    for fragment in fragments:
        head = fragment.slice("a fragment", 0, min(8, fragment.size)).read()
        if not frames or (
            frame_count > 1
            and (head.startswith((b"\xff\xd8\xff", b"\xff\x4f\xff\x51")) or head[4:] == b"jP  ")
        ):
            frames.append([])
        frames[-1].append(fragment)
    if len(frames) != frame_count:
        raise ScanError(f"it states {frame_count} frame(s) but holds {len(frames)}")
    return frames
