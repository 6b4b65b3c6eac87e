"""Write scans in each device's format, from the published layouts."""

import csv
import io
import struct
import time
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import tifffile
from PIL import Image
from pydantic import TypeAdapter
from pydicom import Dataset, FileMetaDataset, encaps, uid

from choroidkit.edits.actions import Action
from choroidkit.pipeline.refresh import load_results
from choroidkit.review.session import ReviewSession
from choroidkit.testing import phantom

SCALE_FLAGS = ("--axial-um", "4", "--lateral-um", "12")
PATIENT_IDENTIFIERS = ("Müller", "ID-4711", "19610203")
# Its pixels are 0.1 mm wide, and its top right quarter is white.
FUNDUS_PIXELS = np.kron([[0, 255], [0, 0]], np.ones((45, 45))).astype(np.uint8)
_ENCODERS = {
    uid.JPEGBaseline8Bit: lambda frame, bits: imagecodecs.jpeg8_encode(frame, level=98),
    uid.JPEGExtended12Bit: lambda frame, bits: imagecodecs.jpeg8_encode(
        frame, level=98, bitspersample=12
    ),
    uid.JPEGLosslessSV1: lambda frame, bits: imagecodecs.jpeg8_encode(
        frame, lossless=True, predictor=1, bitspersample=bits
    ),
    uid.JPEG2000Lossless: lambda frame, bits: imagecodecs.jpeg2k_encode(
        frame, codecformat="j2k", reversible=True, bitspersample=bits
    ),
}


def write_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return Path(path)


def write_tiff_stack(path, pixels, **options):
    tifffile.imwrite(path, pixels, photometric="minisblack", **options)
    return Path(path)


def build_dicom_sequence(**values):
    dataset = Dataset()
    dataset.update(values)
    return [dataset]


def build_position_group(z_mm):
    return {
        "PlanePositionSequence": build_dicom_sequence(ImagePositionPatient=[0, 0, round(z_mm, 5)]),
        "PlaneOrientationSequence": build_dicom_sequence(
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0]
        ),
    }


def build_location_group(points, kind="LINEAR"):
    """Points are rows and columns on the localizer."""
    coordinates = np.ravel(points).astype(float).tolist()
    return {
        "OphthalmicFrameLocationSequence": build_dicom_sequence(
            ReferenceCoordinates=coordinates, OphthalmicImageOrientation=kind
        )
    }


def write_dicom(
    path,
    pixels,
    spacing=(0.004, 0.012),
    level="shared",
    syntax=uid.ExplicitVRLittleEndian,
    bits=None,
    frames=None,
    fragments=1,
    **extra,
):
    count, rows, columns = pixels.shape
    bits = bits or pixels.itemsize * 8
    measures = (
        {"PixelMeasuresSequence": build_dicom_sequence(PixelSpacing=list(spacing))}
        if spacing
        else {}
    )
    frames = [group | (measures if level == "frame" else {}) for group in frames or [{}] * count]
    [dataset] = build_dicom_sequence(
        SpecificCharacterSet="ISO_IR 192", SOPClassUID=uid.OphthalmicTomographyImageStorage,
        SOPInstanceUID=uid.generate_uid(), SeriesInstanceUID=uid.generate_uid(), Modality="OPT",
        PatientName=PATIENT_IDENTIFIERS[0], PatientID=PATIENT_IDENTIFIERS[1],
        PatientBirthDate=PATIENT_IDENTIFIERS[2],
        AcquisitionDateTime="20240506141516", ImageLaterality="R", SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2", NumberOfFrames=count, Rows=rows, Columns=columns,
        BitsAllocated=pixels.itemsize * 8, BitsStored=bits, HighBit=bits - 1, PixelRepresentation=0,
        SharedFunctionalGroupsSequence=build_dicom_sequence(
            **(measures if level == "shared" else {})
        ),
        PerFrameFunctionalGroupsSequence=[build_dicom_sequence(**group)[0] for group in frames],
        PixelData=pixels.tobytes(),
    )  # fmt: skip
    dataset.update(({"PixelSpacing": list(spacing)} if level == "top" else {}) | extra)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = (
        uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    )
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif syntax in _ENCODERS:
        dataset.PixelData = encaps.encapsulate(
            [bytes(_ENCODERS[syntax](frame, bits)) for frame in pixels], fragments
        )
        dataset["PixelData"].is_undefined_length = True
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return Path(path)


def pack_topcon_chunk(name, payload):
    return bytes([len(name)]) + name.encode("latin-1") + struct.pack("<I", len(payload)) + payload


def write_topcon(
    path,
    pixels,
    mode=0,
    extent=None,
    eye=0,
    contours=(),
    raw=False,
    leading_chunks=b"",
    declared_size=None,
):
    count, rows, columns = pixels.shape
    if raw:
        body = struct.pack(
            "<B4IxI", mode, columns, rows, 16, declared_size or count, pixels.size * 2
        )
        frames = pack_topcon_chunk("@IMG_SCAN_03", body + (pixels.astype("<u2") * 200).tobytes())
    else:
        encoded = [bytes(_ENCODERS[uid.JPEG2000Lossless](frame, 8)) for frame in pixels]
        body = struct.pack("<B8x3I4x", mode, columns, rows, declared_size or count)
        frames = pack_topcon_chunk(
            "@IMG_JPEG", body + b"".join(struct.pack("<I", len(data)) + data for data in encoded)
        )
    parts = [
        b"FOCT" + (b"FDS" if raw else b"FDA") + bytes(8),
        pack_topcon_chunk(
            "@PATIENT_INFO_02", " ".join(PATIENT_IDENTIFIERS).encode("latin-1") + b"\xff\xfe"
        ),
        leading_chunks,
        pack_topcon_chunk("@CAPTURE_INFO_02", struct.pack("<B105x6H", eye, 2024, 5, 6, 14, 15, 16)),
        frames,
        pack_topcon_chunk(
            "@PARAM_SCAN_04", struct.pack("<12x3d20x", *(extent or (columns * 0.012, 6)), 4.0)
        ),
    ]
    for name, curve in contours:
        header = struct.pack("<20sH3I", name.encode(), 0x100, columns, len(curve), curve.size * 8)
        parts.append(
            pack_topcon_chunk("@CONTOUR_INFO", header + (rows - curve).astype("<f8").tobytes())
        )
    Path(path).write_bytes(b"".join(parts) + b"\0")
    return Path(path)


def write_vol(path, pixels, pattern=1, ends=None, eye="OD", declared_size=None):
    count, rows, columns = pixels.shape
    header = struct.pack(
        "<12s3i3d2i2did4sQ2i", b"HSF-OCT-103", columns, declared_size or count, rows, 0.012, 0,
        0.004,
        90, 90, 0.1, 0.1, 30, 0, eye.encode(), 133594785160000000, pattern, 256,
    )  # fmt: skip
    parts = [
        (header + " ".join(PATIENT_IDENTIFIERS).encode("latin-1")).ljust(2048, b"\0"),
        FUNDUS_PIXELS.tobytes(),
    ]
    for frame, end in zip(pixels, ends or [(0, 4, columns * 0.012, 4)] * count, strict=True):
        parts += [struct.pack("<16x4d208x", *end), ((frame / 255) ** 4).astype("<f4").tobytes()]
    Path(path).write_bytes(b"".join(parts))
    return Path(path)


def write_xml_export(directory, pixels):
    """The images' names sort against the scan's order, and the fundus image is among them."""
    count, rows, columns = pixels.shape

    def build_image_element(kind, name, context=""):
        return (
            f"<Image><Laterality>R</Laterality><ImageType><Type>{kind}</Type></ImageType>"
            "<AcquisitionTime><Time><Hour>14</Hour>"
            f"<Minute>15</Minute><Second>16.2</Second></Time></AcquisitionTime>"
            f"<OphthalmicAcquisitionContext>{context}</OphthalmicAcquisitionContext>"
            f"<ImageData><ExamURL>file:///C:\\export\\{name}</ExamURL></ImageData></Image>"
        )

    name = write_image(f"{directory}/A5.tif", FUNDUS_PIXELS).name
    entries = [build_image_element("LOCALIZER", name, "<ScaleX>0.1</ScaleX><ScaleY>0.1</ScaleY>")]
    for index, frame in enumerate(pixels):
        y = 5 - index * 0.25
        context = (
            f"<Width>{columns}</Width><Height>{rows}</Height><ScaleX>0.012</ScaleX><ScaleY>0.004</ScaleY>"
            f"<Start><Coord><X>1</X><Y>{y}</Y></Coord></Start>"
            f"<End><Coord><X>{1 + columns * 0.012}</X><Y>{y}</Y></Coord></End>"
        )
        entries.append(
            build_image_element(
                "OCT",
                write_image(f"{directory}/F{count - index}.tif", np.dstack([frame] * 3)).name,
                context,
            )
        )
    path = Path(directory, "export.xml")
    path.write_text(
        "<?xml version='1.0' "
        f"encoding='UTF-8'?><HEDX><BODY><Patient><LastName>{PATIENT_IDENTIFIERS[0]}</LastName><Study>"
        "<StudyDate><Date><Year>2024</Year><Month>5</Month><Day>6</Day></Date></StudyDate>"
        f"<Series>{''.join(entries)}</Series></Study></Patient></BODY></HEDX>",
        encoding="utf-8",
    )
    return path


def write_e2e(path, series, lines=None, eye_record=11, declared_size=None):
    """`series` is a list of (pixels, eye). Each line is its ends in degrees, and 2 for a circle."""
    records = []
    for number, (pixels, eye) in enumerate(series, 1):
        count, rows, columns = pixels.shape
        laterality = struct.pack("<14xB12x" if eye_record == 11 else "<4xB91x", ord(eye))
        fundus = (
            struct.pack("<5I", FUNDUS_PIXELS.size, 33620481, FUNDUS_PIXELS.size, 90, 90)
            + FUNDUS_PIXELS.tobytes()
        )
        records += [(number, -1, 0, eye_record, laterality), (number, -1, 0, 1073741824, fundus)]
        for index, frame in enumerate(pixels):
            *ends, kind = lines[index] if lines else (-10, 5 - index, 10, 5 - index, 1)
            meta = struct.pack(
                "<3I4fI3fI2f5I2fIQIff", 0, rows, columns, *ends, 0, 0, 0.004, 0, 0, 0, 0, 0,
                columns, declared_size or count, index, kind, 0, 0, 0, 133594785160000000, 1, 30, 0,
            )  # fmt: skip
            mantissa, exponent = np.frexp(np.maximum(frame / 255, 1e-3) ** 4)
            mantissa_bits = ((2 * mantissa - 1) * 1024).astype(int)
            encoded = ((exponent + 62) << 10) + mantissa_bits
            body = (
                struct.pack("<5I", encoded.size * 2, 35652097, encoded.size, rows, columns)
                + encoded.astype("<u2").tobytes()
            )
            records += [
                (number, 2 * index, 0, 10004, meta + bytes(320)),
                (number, 2 * index, 1, 1073741824, body),
            ]
    position, index_entries, contents = 36 + 52 + 52 + 44 * len(records), io.BytesIO(), io.BytesIO()
    for number, slice_id, is_bscan, kind, payload in records:
        ids = struct.pack("<I4i2H2I", 0, 1, 1, number, slice_id, is_bscan, 0, kind, 0)
        index_entries.write(struct.pack("<3I", 0, position, len(payload)) + ids)
        contents.write(
            struct.pack("<12s4I", b"MDbData", 0, 0, position, len(payload)) + ids + payload
        )
        position += 60 + len(payload)
    headers = b"".join(
        struct.pack("<12sI20x4I", name, 100, len(records), 88, 0, 0)
        for name in (b"MDbMDir", b"MDbDir")
    )
    Path(path).write_bytes(
        struct.pack("<12sI20x", b"CMDb", 100)
        + headers
        + index_entries.getvalue()
        + contents.getvalue()
    )
    return Path(path)


def write_zeiss(path, frame):
    with Path(path).open("wb") as file:
        for _ in range(200):
            file.write(frame[::-1, ::-1].tobytes())
    return Path(path)


def write_nifti(path, voxels, spacing_mm=(0.012, 0.004, 1)):
    volume = nibabel.Nifti1Image(voxels, np.diag([*spacing_mm, 1]))
    volume.header.set_xyzt_units("mm")
    nibabel.save(volume, path)
    return Path(path)


def write_small_line_scan(path, thickness_um=240):
    line = phantom(thickness_um, shape=(180, 140), axial_um=8, lateral_um=30)
    return write_dicom(path, line.pixels, spacing=(0.008, 0.03))


def save_action(name, action, results="choroidkit-out"):
    """Save a grader's action on the scan with this file name, as the review page would."""
    session = ReviewSession(load_results(results), "default", blind=False)
    [index] = (
        entry["index"]
        for entry in session.list_queue()
        if has_file_name(session, entry["index"], name)
    )
    scan = session.open_scan(index)
    session.add_action(
        index,
        TypeAdapter(Action).validate_python(action),
        scan.grader_edits.revision,
        scan.display_hash,
    )


def has_file_name(session, index, name):
    return Path(session.results.load_record(session.get_key(index)).source.path).name == name


def accept_scan(name):
    save_action(name, {"kind": "accept"})


def reject_scan(name):
    save_action(name, {"kind": "reject", "reason": "blink"})


def read_table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
