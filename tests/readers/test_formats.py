"""Each format, built from its specification, and the faults that users report in other tools."""

import math
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import uid

import builders
import choroidkit
from builders import (
    PATIENT_IDENTIFIERS,
    SCALE_FLAGS,
    build_dicom_sequence,
    build_location_group,
    build_position_group,
    write_dicom,
    write_image,
    write_tiff_stack,
    write_topcon,
    write_vol,
)
from choroidkit import ScanError
from choroidkit.testing import check_reader, phantom
from choroidkit_readers import DicomReader, ImageReader, TopconReader, VolReader, XmlReader

SMALL_VOLUME = np.random.default_rng(0).integers(1, 90, (5, 40, 50), np.uint8)


def draw_overlays(pixels):
    coloured = np.dstack([pixels] * 3)
    coloured[:, 200] = coloured[60] = (0, 255, 0)
    coloured[330:380, 10:12] = coloured[378:380, 10:27] = 255
    return coloured


def write_palette_image(path, pixels):
    image = Image.fromarray(255 - pixels)
    image.putpalette(np.repeat(np.arange(255, -1, -1), 3).tolist())
    image.save(path)
    return path


def to_bit_depth(pixels, bits):
    return pixels.astype(np.uint16) << (bits - 8)


def add_hot_pixel(pixels):
    pixels[3, 3] = 65535
    return pixels


IMAGEJ_OPTIONS = {"resolution": (1 / 12, 1 / 4), "imagej": True, "metadata": {"unit": "micron"}}
OME_OPTIONS = {
    "ome": True,
    "metadata": {"PhysicalSizeX": 0.012, "PhysicalSizeXUnit": "mm", "PhysicalSizeY": 4},
}
# Each value is (is_lossless, has_scale, write). A lossless format preserves the 8-bit values.
FORMAT_CASES = {
    "dicom top-level": (
        True,
        True,
        lambda pixels: write_dicom("a", pixels, level="top", syntax=uid.ImplicitVRLittleEndian),
    ),
    "dicom per-frame": (True, True, lambda pixels: write_dicom("a.dcm", pixels, level="frame")),
    "dicom inverted": (
        True,
        True,
        lambda pixels: write_dicom("a.dcm", ~pixels, PhotometricInterpretation="MONOCHROME1"),
    ),
    "dicom rle": (True, True, lambda pixels: write_dicom("a.dcm", pixels, syntax=uid.RLELossless)),
    "dicom lossless jpeg": (
        True,
        True,
        lambda pixels: write_dicom("a.dcm", pixels, syntax=uid.JPEGLosslessSV1, fragments=3),
    ),
    "dicom jpeg 2000": (
        True,
        True,
        lambda pixels: write_dicom("a.dcm", pixels, syntax=uid.JPEG2000Lossless),
    ),
    "dicom jpeg": (
        False,
        True,
        lambda pixels: write_dicom("a.dcm", pixels, syntax=uid.JPEGBaseline8Bit),
    ),
    "dicom 12-bit jpeg": (
        False,
        True,
        lambda pixels: write_dicom(
            "a.dcm", to_bit_depth(pixels, 12), bits=12, syntax=uid.JPEGExtended12Bit
        ),
    ),
    "dicom 12-bit jpeg 2000": (
        False,
        True,
        lambda pixels: write_dicom(
            "a.dcm", to_bit_depth(pixels, 12), bits=12, syntax=uid.JPEG2000Lossless
        ),
    ),
    "dicom 16-bit": (
        False,
        True,
        lambda pixels: write_dicom("a.dcm", to_bit_depth(pixels, 16)),
    ),
    "fda named fds": (True, True, lambda pixels: write_topcon("a.fds", pixels)),
    "fds": (False, True, lambda pixels: write_topcon("a.fds", pixels, raw=True)),
    "vol": (True, True, lambda pixels: write_vol("a.vol", pixels)),
    "xml": (True, True, lambda pixels: builders.write_xml_export("export", pixels).parent),
    "e2e": (True, False, lambda pixels: builders.write_e2e("a.E2E", [(pixels, "R")])),
    "nifti": (True, True, lambda pixels: builders.write_nifti("a.nii.gz", pixels.T)),
    "nifti upside down": (
        True,
        True,
        lambda pixels: builders.write_nifti("a.nii", pixels[:, ::-1], (1, 0.004, 0.012)),
    ),
    "hot pixel": (
        False,
        False,
        lambda pixels: write_image("a.png", add_hot_pixel(to_bit_depth(pixels[0], 12))),
    ),
    "imagej": (True, True, lambda pixels: write_tiff_stack("a.TIF", pixels, **IMAGEJ_OPTIONS)),
    "ome": (True, True, lambda pixels: write_tiff_stack("a.ome.tif", pixels[0], **OME_OPTIONS)),
    "non-ascii path": (
        True,
        False,
        lambda pixels: write_image("眼 ü/Сетчатка.PNG", pixels[0]).parent,
    ),
    "bmp": (True, False, lambda pixels: write_image("a.bmp", np.dstack([pixels[0]] * 3))),
    "rgba": (
        True,
        False,
        lambda pixels: write_image("a.png", np.dstack([pixels[0]] * 3 + [pixels[0] | 255])),
    ),
    "palette png": (True, False, lambda pixels: write_palette_image("a.png", pixels[0])),
    "palette tiff": (True, False, lambda pixels: write_palette_image("a.tif", pixels[0])),
    "black padding": (
        True,
        False,
        lambda pixels: write_image("a.png", np.pad(pixels[0], ((90, 31), (55, 7)))),
    ),
    "white padding": (
        True,
        False,
        lambda pixels: write_image("a.png", np.pad(pixels[0], 80, constant_values=255)),
    ),
    "black on white": (True, False, lambda pixels: write_image("a.png", ~pixels[0])),
    "jpeg": (False, False, lambda pixels: write_image("a.jpg", pixels[0], quality=95)),
    "16-bit png": (
        False,
        False,
        lambda pixels: write_image("a.png", to_bit_depth(pixels[0], 12)),
    ),
    "float tiff": (
        False,
        False,
        lambda pixels: write_tiff_stack("a.tif", pixels[0] / np.float32(255)),
    ),
    "overlay lines and scale bar": (
        False,
        False,
        lambda pixels: write_image("a.png", draw_overlays(pixels[0])),
    ),
}


@pytest.fixture(scope="module")
def reference_row(line_phantom):
    return choroidkit.measure(line_phantom.scan, cvi=True).rows[0]


@pytest.mark.parametrize("format_name", FORMAT_CASES)
def test_measurements_are_equal_across_formats(cli, line_phantom, reference_row, format_name):
    is_lossless, has_scale, write = FORMAT_CASES[format_name]
    rows = cli.json(
        "quantify", write(line_phantom.pixels), "--cvi", *(() if has_scale else SCALE_FLAGS)
    ).rows
    [whole_row] = [row for row in rows if row["region"] == "whole"]
    assert (whole_row["status"], whole_row["axial_um"], whole_row["lateral_um"]) == ("ok", 4, 12), (
        whole_row["reason"]
    )
    assert whole_row["thickness_um"] == pytest.approx(reference_row["thickness_um"], abs=2)
    assert whole_row["cvi"] == pytest.approx(reference_row["cvi"], abs=0 if is_lossless else 0.02)


@pytest.mark.parametrize("write", [write_dicom, write_topcon, write_vol, builders.write_xml_export])
def test_outputs_omit_patient_identifiers_and_date_is_opt_in(cli, line_phantom, write):
    path = write("scan", line_phantom.pixels)
    outcomes = [
        cli.json("info", path),
        cli.json("quantify", path, "--method", "graph", "--export-masks"),
        cli("report"),
    ]
    file_contents = b"".join(
        file.read_bytes() for file in Path("choroidkit-out").rglob("*") if file.is_file()
    )
    all_output = (
        file_contents + "".join(outcome.stdout + outcome.stderr for outcome in outcomes).encode()
    )
    for identifier in (*PATIENT_IDENTIFIERS, "2024-05-06", "20240506"):
        assert (
            identifier.encode() not in all_output and identifier.encode("latin-1") not in all_output
        )
    assert outcomes[1].rows[0]["scan_time"] == "14:15:16"
    assert cli.json("quantify", "--scan-date").rows[0]["scan_date"] == "2024-05-06"


def test_readers_pass_contract_check():
    xml_path = builders.write_xml_export("export", SMALL_VOLUME)
    for reader, files in (
        (DicomReader(), [write_dicom("a.dcm", SMALL_VOLUME)]),
        (TopconReader(), [write_topcon("a.fda", SMALL_VOLUME, mode=2)]),
        (VolReader(), [write_vol("a.vol", SMALL_VOLUME)]),
        (ImageReader(), [write_tiff_stack("a.tif", SMALL_VOLUME)]),
        (XmlReader(), [xml_path, *xml_path.parent.glob("*.tif")]),
    ):
        [scan] = check_reader(reader, files)
        assert np.array_equal(list(scan.frames), SMALL_VOLUME)


@pytest.mark.parametrize(
    ("mode", "frame_count", "pattern", "lateral_um", "slice_um"),
    [
        (0, 1, "line", 120, None),
        (1, 1, "circle", 2 * math.pi * 24, None),
        (2, 5, "raster", 120, 1000),
        (3, 5, "radial", 120, None),
        (4, 2, "stack", 120, None),
        (7, 5, "stack", 120, None),
        (11, 5, "stack", 120, None),
        (6, 5, "raster", 80, 1500),
        (9, 5, "stack", None, None),
    ],
)
def test_topcon_scan_modes(mode, frame_count, pattern, lateral_um, slice_um):
    [row] = choroidkit.info(
        write_topcon("a.fda", SMALL_VOLUME[:frame_count], mode, (1.2 if mode == 1 else 6, 4), eye=1)
    )
    assert (row["pattern"], row["eye"], row["frames"]) == (pattern, "left", frame_count)
    assert [row["lateral_um"], row["slice_um"]] == pytest.approx([lateral_um, slice_um])


@pytest.mark.parametrize("order", [1, -1])
def test_topcon_contours_are_measured_in_either_frame_order(cli, order):
    phantoms = [phantom(200 + 40 * index, tilt_deg=4 * index) for index in range(3)]
    contours = [
        (
            f"MULTILAYERS_{number}",
            np.concatenate([getattr(line_phantom.truth, name) for line_phantom in phantoms])[
                ::order
            ],
        )
        for number, name in ((1, "ilm"), (7, "bm"), (10, "csi"))
    ]
    pixels = np.concatenate([line_phantom.pixels for line_phantom in phantoms])
    [row] = cli.json(
        "estimate",
        write_topcon("a.fda", pixels, 2, (6.72, 1), contours=contours),
        "--method",
        "device",
    ).rows
    assert np.nanmean(np.load(row["result"])["thickness"], axis=1) == pytest.approx([50, 60, 70])
    [row] = cli.json(
        "estimate",
        write_topcon("b.fda", pixels, 2, (6.72, 1), contours=contours[:2]),
        "--method",
        "device",
    ).rows
    assert row["status"] == "failed" and "stores no CSI" in row["reason"]


def get_read_error(path, **read_options):
    with pytest.raises(ScanError) as error_info:
        for scan in choroidkit.read(path, **read_options):
            list(scan.frames)
    return str(error_info.value)


def test_topcon_error_names_damaged_chunk_or_frame():
    assert "after @PATIENT_INFO_02 has no valid name" in get_read_error(
        write_topcon(
            "a.fda", SMALL_VOLUME, leading_chunks=builders.pack_topcon_chunk("\x90\x01", b"")
        )
    )
    assert "frame 5 of 6" in get_read_error(write_topcon("b.fda", SMALL_VOLUME, declared_size=6))
    content = write_topcon("c.fda", SMALL_VOLUME).read_bytes()
    offset = content.rindex(b"\xff\x4f\xff\x51")
    Path("c.fda").write_bytes(content[:offset] + bytes(4) + content[offset + 4 :])
    assert "frame 4" in get_read_error("c.fda")


def test_topcon_motion_compensation_frames_are_ignored():
    chunk = builders.pack_topcon_chunk(
        "@IMG_MOT_COMP_03", struct.pack("<B4I5x", 2, 50, 40, 16, 9) + bytes(36000)
    )
    [scan] = choroidkit.read(write_topcon("a.fds", SMALL_VOLUME, 2, raw=True, leading_chunks=chunk))
    assert scan.frames.shape == SMALL_VOLUME.shape


def test_laterality_is_per_series_and_may_be_unknown():
    builders.write_e2e("a.e2e", [(SMALL_VOLUME, "R"), (SMALL_VOLUME[:1], "L")])
    write_dicom("b.dcm", SMALL_VOLUME[:1], ImageLaterality="")
    frame_groups = [
        {"FrameAnatomySequence": build_dicom_sequence(FrameLaterality=code)} for code in "LLR"
    ]
    write_dicom("c.dcm", SMALL_VOLUME[:3], ImageLaterality="", frames=frame_groups)
    rows = choroidkit.info(".")
    assert [(row["eye"], row["frames"]) for row in rows] == [
        ("right", 5),
        ("left", 1),
        (None, 1),
        ("left", 2),
        ("right", 1),
    ]
    assert (
        rows[0]["pattern"],
        rows[0]["axial_um"],
        rows[0]["lateral_um"],
        rows[0]["slice_um"],
    ) == ("raster", 4, None, None)
    assert len({row["scan"] for row in rows}) == 5


def test_missing_pixel_size_stays_unknown_and_invalid_size_is_rejected():
    [row] = choroidkit.info(
        write_dicom(
            "a.dcm",
            SMALL_VOLUME,
            spacing=None,
            DepthSpatialResolution=7,
            AlongScanSpatialResolution=14,
        )
    )
    assert (row["axial_um"], row["lateral_um"], row["scale_source"]) == (None, None, "unknown")
    assert "impossible" in get_read_error(write_dicom("b.dcm", SMALL_VOLUME, spacing=(0.004, 6)))
    assert "swapped" in get_read_error(write_dicom("c.dcm", SMALL_VOLUME, spacing=(0.012, 0.004)))
    assert "--override" in get_read_error("b.dcm", lateral_um=12)
    [row] = choroidkit.info("b.dcm", lateral_um=12, override=True)
    assert row["scale_source"] == "user and dicom"
    assert (
        choroidkit.info(write_tiff_stack("d.tif", SMALL_VOLUME, resolution=(2000, 2000)))[0][
            "axial_um"
        ]
        is None
    )


def test_dicom_export_directory_yields_one_sorted_scan(cli):
    series_uid, positions_mm = uid.generate_uid(), [0.0, -0.1, -0.5, -0.6, -1.2]
    for index, name in enumerate("CAEBD"):
        write_dicom(
            f"export/IMAGES/{name}",
            SMALL_VOLUME[[index]],
            frames=[build_position_group(positions_mm[index])],
            SeriesInstanceUID=series_uid,
        )
    for uid_suffix in ("77.1.5.1", "77.1.5.2", "77.1.5.7", "104.1"):
        write_dicom(
            f"export/IMAGES/{uid_suffix}.dcm",
            SMALL_VOLUME[:1],
            SOPClassUID=f"1.2.840.10008.5.1.4.1.1.{uid_suffix}",
        )
    write_dicom("export/DICOMDIR", SMALL_VOLUME[:1], SOPClassUID=uid.MediaStorageDirectoryStorage)
    outcome = cli.json("info", "export")
    assert outcome.exit_code == 0 and [(row["pattern"], row["frames"]) for row in outcome.rows] == [
        ("raster", 5)
    ]
    for expected_text in (
        "2 file(s): a DICOM photograph",
        "1 file(s): a DICOM PDF",
        "en-face",
        "DICOMDIR",
    ):
        assert expected_text in outcome.stderr
    [scan] = choroidkit.read("export")
    assert np.array_equal(list(scan.frames), SMALL_VOLUME)
    assert scan.geometry.paths.centres_mm[:, 1] == pytest.approx(positions_mm)  # unevenly spaced
    assert "photograph" in get_read_error("export/IMAGES/77.1.5.1.dcm")


def test_dicom_pattern_is_inferred_from_frame_locations():
    angles_rad = np.radians([0, 45, 90, 135])
    radial_lines = [
        build_location_group(
            [
                (100 + 50 * np.sin(angle), 100 - 50 * np.cos(angle)),
                (100 - 50 * np.sin(angle), 100 + 50 * np.cos(angle)),
            ]
        )
        for angle in angles_rad
    ]
    circle_angles_rad = np.linspace(0, 2 * np.pi, 50, endpoint=False)
    circle = build_location_group(
        np.stack([100 - 30 * np.sin(circle_angles_rad), 100 - 30 * np.cos(circle_angles_rad)], 1),
        "NONLINEAR",
    )
    radial, circle_scan = choroidkit.read(
        write_dicom("a.dcm", SMALL_VOLUME, frames=[*radial_lines, circle])
    )
    assert (
        radial.geometry.pattern == "radial"
        and radial.geometry.paths.angles_deg == pytest.approx([0, 45, 90, 135])
    )
    assert (circle_scan.geometry.pattern, circle_scan.geometry.paths.clockwise) == ("circle", True)
    assert circle_scan.geometry.paths.angles_deg % 360 == pytest.approx([180])
    lines = [build_location_group([(10 * row, 0), (10 * row, 60)]) for row in range(5)]
    [raster] = choroidkit.read(write_dicom("b.dcm", SMALL_VOLUME, frames=lines))
    assert raster.geometry.slice_um == pytest.approx(100) and np.all(
        np.diff(raster.geometry.paths.centres_mm[:, 1]) < 0
    )
    assert (
        choroidkit.info(write_dicom("c.dcm", SMALL_VOLUME, SliceThickness=0.047))[0]["slice_um"]
        == 47
    )


def test_scrambled_cirrus_frame_recommends_img_export():
    path = write_dicom(
        "a.dcm", SMALL_VOLUME[:1], syntax=uid.JPEG2000Lossless, Manufacturer="Carl Zeiss Meditec"
    )
    assert choroidkit.info(path)[0]["status"] == "ok"
    path.write_bytes(path.read_bytes().replace(b"\xff\x4f\xff\x51", b"\x5a\x4f\xa5\x51"))
    assert "export .img" in get_read_error(path)


def test_heidelberg_patterns():
    raster = write_vol(
        "a.vol", SMALL_VOLUME, 3, [(0, 5 - row / 4, 0.6, 5 - row / 4) for row in range(5)]
    )
    angles_rad = np.radians(np.arange(5) * 36)
    radial = write_vol(
        "b.vol",
        SMALL_VOLUME,
        5,
        [(-np.cos(angle), -np.sin(angle), np.cos(angle), np.sin(angle)) for angle in angles_rad],
    )
    circle = write_vol("c.vol", SMALL_VOLUME[:1], 2, [(6, 4, 4, 4)], "OS")
    assert [
        (row["pattern"], row["slice_um"]) for row in choroidkit.info([raster, radial, circle])
    ] == [("raster", 250), ("radial", None), ("circle", None)]
    assert np.all(
        np.diff(choroidkit.read(raster)[0].geometry.paths.centres_mm[:, 1]) > 0
    )  # it starts inferiorly
    xml_path = builders.write_xml_export("export", SMALL_VOLUME)
    Path("export/F2.tif").unlink()
    assert "f2.tif" in get_read_error(xml_path)


def test_zeiss_cubes():
    frame = phantom(shape=(1024, 200), axial_um=2000 / 1024, lateral_um=30).pixels[0]
    path = builders.write_zeiss(
        "P1_Macular Cube 200x200_5-6-2024_14-15-16_OS_sn1_cube_z.img", frame
    )
    [scan] = choroidkit.read(path)
    assert np.array_equal(scan.frames[199], frame) and str(scan.time) == "14:15:16"
    assert (scan.geometry.eye, scan.geometry.lateral_um, round(scan.geometry.slice_um)) == (
        "left",
        30,
        30,
    )
    assert choroidkit.info(path.rename("b.img"))[0]["axial_um"] is None
    assert "front of the eye" in get_read_error(
        Path("b.img").rename("P1_Anterior Segment Cube_OD.img")
    )
    Path("short.img").write_bytes(bytes(1000))
    assert "truncated" in get_read_error("short.img")


def test_svision_preset_is_applied_only_on_request(cli):
    for index in range(18):
        write_image(
            f"eye/line{index + 1}.png", np.full((1561, 2048), index + 1, np.uint8), compress_level=1
        )
    outcome = cli.json("info", "eye", "--pattern", "radial")
    assert outcome.rows[0]["axial_um"] is None and "--reader svision" in outcome.stderr
    [scan] = choroidkit.read("eye", reader="svision")
    assert (scan.geometry.axial_um, scan.geometry.lateral_um) == pytest.approx(
        (1.922, 5.859), abs=1e-3
    )
    assert "preset" in scan.geometry.scale_source and not scan.geometry.paths.oriented
    assert [scan.frames[index][0, 0] for index in (1, 9)] == [2, 10]  # natural order
    assert choroidkit.info("eye", reader="svision", lateral_um=4.4)[0]["lateral_um"] == 4.4
    Path("eye/line18.png").unlink()
    assert "this has 17" in get_read_error("eye", reader="svision")


def test_damaged_frame_file_fails_scan():
    for index, frame in enumerate(SMALL_VOLUME):
        write_image(f"eye/{index}.png", frame)
    Path("eye/2.png").write_bytes(b"")
    assert "2.png" in get_read_error("eye", pattern="raster")


def test_array_with_fundus_image_requires_crop(line_phantom, reference_row):
    fundus = np.random.default_rng(0).normal(120, 20, (400, 400)).astype(np.uint8)
    screenshot = np.hstack([fundus, line_phantom.pixels[0]])
    with pytest.raises(ScanError, match="--crop, probably 400,0,560,400"):
        choroidkit.measure(screenshot)
    row = choroidkit.measure(screenshot, crop="400,0,560,400", axial_um=4, lateral_um=12).rows[0]
    assert row["thickness_um"] == pytest.approx(reference_row["thickness_um"], abs=2)
    assert row["fovea_column"] == pytest.approx(680, abs=8)


FUZZ_WRITERS = {
    "fda": lambda: write_topcon(
        "a.fda", SMALL_VOLUME, 2, contours=[("RETINA_1", np.full((5, 50), 9.0))]
    ),
    "fds": lambda: write_topcon("a.fds", SMALL_VOLUME, 2, raw=True),
    "vol": lambda: write_vol("a.vol", SMALL_VOLUME[:2], 3, [(0, 1, 1, 1), (0, 2, 1, 2)]),
    "xml": lambda: builders.write_xml_export("export", SMALL_VOLUME),
    "dicom": lambda: write_dicom(
        "a.dcm", SMALL_VOLUME, frames=[build_position_group(-index / 10) for index in range(5)]
    ),
    "compressed dicom": lambda: write_dicom("a.dcm", SMALL_VOLUME, syntax=uid.JPEGLosslessSV1),
    "e2e": lambda: builders.write_e2e("a.e2e", [(SMALL_VOLUME, "R")]),
    "nifti": lambda: builders.write_nifti("a.nii", SMALL_VOLUME.T),
    "gzipped nifti": lambda: builders.write_nifti("a.nii.gz", SMALL_VOLUME.T),
    "tiff": lambda: write_tiff_stack("a.tif", SMALL_VOLUME, **IMAGEJ_OPTIONS),
    "png": lambda: write_image("a.png", SMALL_VOLUME[0]),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format_name", FUZZ_WRITERS)
def test_truncated_or_corrupted_file_is_read_or_raises_scan_error(format_name):
    path, rng = FUZZ_WRITERS[format_name](), np.random.default_rng(1)
    original, error_count = path.read_bytes(), 0
    for trial in range(120):
        content = np.frombuffer(original, np.uint8).copy()
        if trial % 3 == 0:
            content = content[: rng.integers(len(content))]
        else:
            max_offset = min(len(content), (300, 2400)[trial % 2])
            content[rng.integers(max_offset, size=4)] = rng.choice([0, 1, 127, 255], 4)
        path.write_bytes(content.tobytes())
        try:
            frames = [list(scan.frames) for scan in choroidkit.read(path)]
            assert trial % 3 or np.shape(frames)[1] in (
                len(SMALL_VOLUME),
                2 if format_name == "vol" else 1,
            ), "a truncated file was read with frames missing"
        except ScanError as error:
            assert "of plugin" not in str(error)
            error_count += 1
    assert error_count >= 35


def test_oversized_header_is_rejected_before_allocation():
    expected_reasons = {
        write_vol("a.vol", SMALL_VOLUME, declared_size=2**30): "over the limit",
        write_vol("b.vol", SMALL_VOLUME, declared_size=900): "truncated",
        write_topcon("c.fds", SMALL_VOLUME, raw=True, declared_size=4000): "truncated",
        write_dicom(
            "d.dcm", SMALL_VOLUME, Rows=2048, Columns=3072, NumberOfFrames=1024
        ): "truncated",
        write_dicom(
            "e.dcm", SMALL_VOLUME, Rows=2048, Columns=3072, NumberOfFrames=1025
        ): "over the limit",
        write_image("f.png", np.zeros((9000, 9000), bool)): "over the limit",
    }
    # exclude lazy imports from the trace
    get_read_error("b.vol"), get_read_error("d.dcm"), get_read_error("f.png")
    tracemalloc.start()
    for path, expected_reason in expected_reasons.items():
        assert expected_reason in get_read_error(path)
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()


def test_frames_are_read_lazily(line_phantom):
    with tifffile.TiffWriter("a.tif") as file:
        for _ in range(300):
            file.write(line_phantom.pixels[0], contiguous=True)
    tracemalloc.start()
    [scan] = choroidkit.read("a.tif")
    assert sum(int(frame[200, 9]) for frame in scan.frames) == 300 * int(
        line_phantom.pixels[0, 200, 9]
    )
    assert tracemalloc.get_traced_memory()[1] < 300 * line_phantom.pixels.nbytes / 3
    tracemalloc.stop()


def test_read_options_leave_unrelated_geometry_unchanged():
    def read_y_positions(path, **read_options):
        return choroidkit.read(path, **read_options)[0].geometry.paths.centres_mm[:, 1]

    cube = write_topcon("a.fda", SMALL_VOLUME, 2, (0.6, 4))
    assert read_y_positions(cube, first_angle_deg=180) == pytest.approx(read_y_positions(cube))
    assert read_y_positions(cube, first_frame="inferior") == pytest.approx(-read_y_positions(cube))
    assert not choroidkit.read(write_topcon("b.fda", SMALL_VOLUME, 6, (4, 0.6)), slice_um=50)[
        0
    ].geometry.paths.oriented
    lines = [build_location_group([(10 * row, 0), (10 * row, 60)]) for row in range(5)]
    write_dicom("c.dcm", SMALL_VOLUME, frames=lines)
    assert choroidkit.info("c.dcm", lateral_um=6)[0]["slice_um"] == 100
    assert choroidkit.info("c.dcm", lateral_um=6, override=True)[0]["slice_um"] == 50
    assert "keep its width" in get_read_error(
        write_topcon("d.fda", SMALL_VOLUME, 3), crop="10,0,40,40"
    )


def test_missing_dicom_instance_leaves_gap_in_raster():
    for number in (1, 2, 4, 5):
        write_dicom(
            f"series/{number}",
            SMALL_VOLUME[:1],
            SeriesInstanceUID="1.2.3",
            InstanceNumber=number,
            SliceThickness=0.1,
        )
    assert choroidkit.read("series")[0].geometry.paths.centres_mm[:, 1] == pytest.approx(
        [0, -0.1, -0.3, -0.4]
    )
