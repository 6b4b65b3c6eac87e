"""Laterality and orientation are correct or unknown, and frames are grouped correctly."""

import shutil
import struct
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
from pydicom import uid

import builders
import choroidkit
from builders import (
    build_dicom_sequence,
    build_location_group,
    build_position_group,
    pack_topcon_chunk,
    write_dicom,
    write_e2e,
    write_image,
    write_tiff_stack,
    write_topcon,
    write_vol,
)
from choroidkit import Frames, Paths, ScanError
from choroidkit.testing import phantom

SMALL_VOLUME = np.random.default_rng(0).integers(1, 90, (7, 40, 50), np.uint8)


def read_paths(path, **read_options):
    [scan] = choroidkit.read(path, **read_options)
    return scan.geometry.paths


def get_failure_reason(path, **read_options):
    [row] = choroidkit.info(path, **read_options)
    assert row["status"] == "failed"
    return row["reason"]


def build_frame_groups(rows, z_step):
    return [
        build_location_group([(row, 0), (row, 60)]) | build_position_group(index * z_step)
        for index, row in enumerate(rows)
    ]


def test_placeholder_positions_are_unoriented_and_frame_locations_take_precedence():
    placeholder_positions = [build_position_group(index / 4) for index in range(7)]
    assert not read_paths(write_dicom("a.dcm", SMALL_VOLUME, frames=placeholder_positions)).oriented
    assert not read_paths(
        write_dicom("b.dcm", SMALL_VOLUME[:1], frames=placeholder_positions[:1])
    ).oriented
    user_paths = read_paths("a.dcm", first_frame="superior")
    assert user_paths.oriented and np.diff(user_paths.centres_mm[:, 1]) == pytest.approx(-0.25)
    localizer_paths = read_paths(
        write_dicom("c.dcm", SMALL_VOLUME, frames=build_frame_groups(range(0, 70, 10), 0.25))
    )
    assert localizer_paths.oriented and np.diff(localizer_paths.centres_mm[:, 1]) == pytest.approx(
        -0.1
    )


def test_conflicting_metadata_leaves_orientation_and_eye_unknown():
    assert read_paths(
        write_dicom("a.dcm", SMALL_VOLUME, frames=build_frame_groups(range(0, 70, 10), -0.1))
    ).oriented
    assert not read_paths(
        write_dicom("b.dcm", SMALL_VOLUME, frames=build_frame_groups(range(70, 0, -10), -0.1))
    ).oriented
    xml_path = builders.write_xml_export("export", SMALL_VOLUME)
    xml_path.write_bytes(xml_path.read_bytes().replace(b">R<", b">L<", 2))
    for row in choroidkit.info([write_dicom("c.dcm", SMALL_VOLUME, Laterality="L"), xml_path]):
        assert row["eye"] is None and "both eyes" in row["notes"]


def test_laterality_is_read_from_all_record_variants():
    content = write_topcon("a.fda", SMALL_VOLUME[:1]).read_bytes()
    current_chunk = pack_topcon_chunk(
        "@CAPTURE_INFO_02", struct.pack("<B105x6H", 0, 2024, 5, 6, 14, 15, 16)
    )
    legacy_chunk = pack_topcon_chunk(
        "@CAPTURE_INFO", struct.pack("<B6H", 1, 2024, 5, 6, 14, 15, 16)
    )
    Path("a.fda").write_bytes(
        content.replace(current_chunk, legacy_chunk).replace(b"FOCTFDA", b"FOCT")
    )
    write_e2e("b.e2e", [(SMALL_VOLUME, "L")], eye_record=3)
    builders.write_xml_export("c", SMALL_VOLUME)
    rows = choroidkit.info(".")
    assert [(row["eye"], row["scan_time"]) for row in rows] == [
        (eye, "14:15:16") for eye in ("left", "left", "right")
    ]


@pytest.mark.parametrize(
    ("endpoints", "expected_sides"),
    [
        ((100, 300, 500, 300), {"nasal", "temporal"}),
        ((300, 100, 300, 500), {"superior", "inferior"}),
        ((0, 0, 0, 0), {"left", "right"}),
    ],
)
def test_topcon_line_orientation_follows_endpoints(cli, line_phantom, endpoints, expected_sides):
    path = write_topcon(
        "a.fda",
        line_phantom.pixels,
        leading_chunks=pack_topcon_chunk("@REGIST_INFO", struct.pack("<9x4i", *endpoints)),
    )
    outcome = cli.json("quantify", path, "--method", "graph", "--fovea-column", 280)
    assert {
        name[6:] for name in outcome.rows_by_region if name.startswith("inner-")
    } == expected_sides
    assert ("--first-angle-deg" in outcome.stderr) == ("left" in expected_sides)


def test_run_warns_when_eye_is_unknown(cli, line_phantom):
    write_image("a.png", line_phantom.pixels[0])
    assert "left and right, not nasal" in cli("quantify", "a.png", *builders.SCALE_FLAGS).stderr
    assert "left and right" not in cli("quantify", "--eye", "left").stderr


def add_nerve_fibre_layer(line_phantom, ends):
    """Return the scan with a thick, bright layer at each of `ends`: -1 is left, 1 is right."""
    pixels, top = line_phantom.pixels[0].copy(), int(line_phantom.truth.ilm[0, 0])
    for end in ends:
        pixels[top : top + 13, np.s_[:170] if end < 0 else np.s_[-170:]] = 205
    return replace(line_phantom.scan, frames=Frames.of(pixels))


@pytest.mark.parametrize(
    ("ends", "eye", "angle", "expected_reason"),
    [
        ([1], "right", 0, None),
        ([-1], "left", 0, None),
        ([-1], "right", 180, None),
        ([-1, 1], "right", 90, None),
        ([], "left", 0, None),
        ([1], "left", 0, "no left eye"),
        ([1], "right", 180, "no right eye"),
        ([1], "right", 90, "not vertical"),
        ([-1, 1], "right", 0, "as on a vertical line"),
    ],
)
def test_nerve_fibre_layer_validates_eye_and_direction(
    line_phantom, ends, eye, angle, expected_reason
):
    scan = add_nerve_fibre_layer(line_phantom, ends)
    scan = replace(scan, geometry=replace(scan.geometry, eye=eye, paths=Paths.line(angle)))
    row = choroidkit.measure(scan).rows[0]
    assert row["status"] == ("review" if expected_reason else "ok")
    assert (expected_reason or "") in (row["reason"] or "")


def test_real_scans_are_flagged_only_with_wrong_eye(real_scans_directory):
    for eye, wrong_eye in (("right", "left"), ("left", "right")):
        [scan] = choroidkit.read(real_scans_directory / f"native/line-{eye}.vol")
        assert "nerve" not in (choroidkit.measure(scan).rows[0]["reason"] or "")
        mismatched_row = choroidkit.measure(scan, eye=wrong_eye, override=True).rows[0]
        assert f"no {wrong_eye} eye" in mismatched_row["reason"]


@pytest.mark.parametrize("orientation", range(2, 9))
def test_tiff_orientation_tag_is_applied(orientation):
    from PIL import Image, ImageOps

    write_tiff_stack("a.tif", SMALL_VOLUME[0], extratags=[(274, "H", 1, orientation)])
    image = Image.fromarray(SMALL_VOLUME[0])
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert np.array_equal(choroidkit.read("a.tif")[0].frames[0], expected)


def test_e2e_intensities_round_trip_with_and_without_multi_volume_header():
    ramp = np.tile(np.linspace(40, 240, 96).round().astype(np.uint8), (1, 64, 1))
    content = write_e2e("a.e2e", [(ramp, "R")]).read_bytes()
    Path("b.e2e").write_bytes(b"E2EMultipleVolumeFile".ljust(64, b"\0") + content)
    for scan in choroidkit.read("."):
        assert np.abs(scan.frames[0] - ramp[0].astype(int)).max() <= 1


def test_e2e_frame_count_and_scale_match_eyepy():
    from eyepy.io.he import HeE2eReader

    path = write_e2e("a.e2e", [(SMALL_VOLUME, "R"), (SMALL_VOLUME[:2], "L")])
    with HeE2eReader(path) as reader:
        expected = [
            (series.n_bscans, series.get_bscan_meta()[0]["scale_y"]) for series in reader.series
        ]
    actual = [(len(scan.frames), scan.geometry.axial_um / 1000) for scan in choroidkit.read(path)]
    assert np.allclose(actual, expected)


def test_truncated_e2e_series_does_not_fail_other_series():
    write_e2e("a.e2e", [(SMALL_VOLUME[:3], "R"), (SMALL_VOLUME[:2], "L")], declared_size=3)
    complete_row, truncated_row = choroidkit.info("a.e2e")
    assert (complete_row["status"], complete_row["frames"]) == (
        "ok",
        3,
    ) and "2 of its 3" in truncated_row["reason"]


def test_uneven_raster_spacing_is_preserved():
    heights = np.array([8, 4, 1, 0, -1, -4, -8])
    write_e2e("a.e2e", [(SMALL_VOLUME, "R")], [(-10, y, 10, y, 1) for y in heights])
    for read_options in (
        {"lateral_um": 120},
        {"slice_um": 900},
        {"lateral_um": 120, "first_angle_deg": 0},
    ):
        assert read_paths("a.e2e", **read_options).centres_mm[:, 1] == pytest.approx(-0.3 * heights)


def test_radial_set_and_circles_are_separate_scans():
    angles_rad = np.radians([0, 45, 90, 135])
    radial_lines = np.stack(
        [-np.cos(angles_rad), -np.sin(angles_rad), np.cos(angles_rad), np.sin(angles_rad)], 1
    )
    radii = (0.3, 0.4, 0.5)
    write_vol(
        "a.vol",
        SMALL_VOLUME,
        6,
        [*(0.3 * radial_lines + 4), *((4 - radius, 4, 4, 4) for radius in radii)],
    )
    lines = [(*line, 1) for line in 3 * radial_lines] + [
        (-10 * radius, 0, 0, 0, 2) for radius in radii
    ]
    write_e2e("b.e2e", [(SMALL_VOLUME, "R")], lines)
    for path in ("a.vol", "b.e2e"):
        rows = choroidkit.info(path, lateral_um=12)
        assert [(row["pattern"], row["frames"]) for row in rows] == [("radial", 4)] + [
            ("circle", 1)
        ] * 3
        expected_widths_um = [12, *(2000 * np.pi * radius / 50 for radius in radii)]
        assert [row["lateral_um"] for row in rows] == pytest.approx(expected_widths_um)


def test_dicom_non_bscans_placeholder_spacing_and_spacing_jitter(cli):
    write_dicom("in/photograph.dcm", SMALL_VOLUME[:1], Modality="OP")
    write_dicom(
        "in/en-face.dcm",
        SMALL_VOLUME[:1],
        frames=[build_location_group([(0, 0), (40, 50)], "TRANSVERSE")],
    )
    positions = [build_position_group(index * 0.004) for index in range(7)]
    write_dicom("in/default-spacing.dcm", SMALL_VOLUME, spacing=(0.002, 0.002), frames=positions)
    pixel_measures = [
        build_dicom_sequence(PixelSpacing=[0.004, (0.011449, 0.011451)[index % 2]])
        for index in range(7)
    ]
    frames = [{"PixelMeasuresSequence": sequence} for sequence in pixel_measures]
    write_dicom("in/jitter.dcm", SMALL_VOLUME, spacing=None, frames=frames)
    outcome = cli.json("info", "in")
    placeholder_row, jitter_row = outcome.rows
    assert "photograph" in outcome.stderr and "en-face" in outcome.stderr
    assert [placeholder_row[name] for name in ("axial_um", "lateral_um", "slice_um")] == [None] * 3
    assert (jitter_row["frames"], jitter_row["lateral_um"]) == (7, 11.449)


def test_invalid_cirrus_item_tag_recommends_img_export():
    path = write_dicom(
        "a.dcm", SMALL_VOLUME[:1], syntax=uid.JPEG2000Lossless, Manufacturer="Carl Zeiss"
    )
    head, _, tail = path.read_bytes().rpartition(b"\xfe\xff\x00\xe0")
    path.write_bytes(head + b"\x11\x22\x33\x44" + tail)
    assert "export .img" in get_failure_reason(path)


def test_cirrus_hd_lines_are_read_and_cube_raw_is_skipped(cli):
    frame, name_suffix = np.full((1024, 200), 9, np.uint8), "5-6-2024_14-15-16_OD_sn1"
    Path(f"P1_HD 5 Line Raster_{name_suffix}_cube_z.img").write_bytes(bytes([9]) * 5 * 1024 * 1024)
    for variant in ("raw", "z"):
        builders.write_zeiss(f"P1_Macular Cube 200x200_{name_suffix}_cube_{variant}.img", frame)
    lines, cube = choroidkit.read(".")
    assert (lines.frames.shape, lines.geometry.eye) == ((5, 1024, 1024), "right")
    assert cube.source.name.endswith("_z.img") and str(cube.date) == "2024-05-06"
    assert "cube_raw" in cli("info", ".").stderr


def write_frame_directory(names):
    for name, frame in zip(names, SMALL_VOLUME, strict=False):
        write_image(f"eye/{name}.png", frame)
    return "eye"


@pytest.mark.parametrize(
    ("names", "expected_reason"),
    [
        (["007_v2", "008_v2", "010_v2", "011_v2"], "missing after 008_v2.png"),
        (["s1_10", "s1_20", "s1_30", "s1_50"], "missing after s1_30.png"),
        (["b1", "b2", "b3", "b4", "fundus"], "fundus.png is not numbered like"),
        (["b1", "b2", "b3", "b4", "b5 edited"], "b5 edited.png is not numbered like"),
    ],
)
def test_missing_or_misnumbered_frame_is_named_in_reason(names, expected_reason):
    assert expected_reason in get_failure_reason(write_frame_directory(names), pattern="raster")


@pytest.mark.parametrize("names", [("OD_00{}", "OS_00{}"), ("visit1_{}", "visit2_{}")])
def test_two_series_in_one_directory_are_two_scans(names):
    write_frame_directory([name.format(index) for name in names for index in range(3)])
    first, second = choroidkit.read("eye", pattern="raster")
    assert np.array_equal([*first.frames, *second.frames], SMALL_VOLUME[:6])


def test_duplicate_frame_file_is_excluded():
    write_frame_directory([f"b00{index}" for index in range(7)])
    shutil.copy("eye/b005.png", "eye/b005 - Copy.png")
    [scan] = choroidkit.read("eye", pattern="raster")
    assert np.array_equal(list(scan.frames), SMALL_VOLUME) and "Copy.png is a copy" in scan.notes[0]


def test_multichannel_tiff_is_rejected():
    tifffile.imwrite("a.ome.tif", SMALL_VOLUME[:6].reshape(3, 2, 40, 50), metadata={"axes": "ZCYX"})
    assert "several channels" in get_failure_reason("a.ome.tif")


def test_implausible_retinal_thickness_is_flagged():
    pixels = phantom().pixels
    for axial_um, status in ((2.4, "review"), (4, "ok"), (6.6, "review")):
        row = choroidkit.measure(pixels, axial_um=axial_um, lateral_um=12).rows[0]
        assert row["status"] == status
        assert ("check the pixel height" in (row["reason"] or "")) == (status == "review")


def test_four_dimensional_nifti_is_rejected():
    with pytest.raises(ScanError, match="three dimensions"):
        choroidkit.read(builders.write_nifti("a.nii", np.zeros((20, 20, 20, 2), np.uint8)))
