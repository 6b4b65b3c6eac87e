"""ImageJ ROIs as masks."""

from pathlib import Path

import numpy as np
import pytest
import roifile
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

import choroidkit
from builders import SCALE_FLAGS, write_image
from choroidkit import ScanError
from choroidkit.testing import phantom


def build_roi(points, kind=ROI_TYPE.POLYLINE, name="", position=0):
    imagej_roi = ImagejRoi.frompoints(np.array(points, float), name=name or None)
    imagej_roi.roitype, imagej_roi.position = kind, position
    return imagej_roi


def write_roi_set(path, *rois):
    Path(path).unlink(missing_ok=True)
    roifile.roiwrite(path, rois)
    return path


BOX = [(0, 180), (560, 180), (560, 250), (0, 250)]
DEEPER_BOX = [(0, 180), (560, 180), (560, 270), (0, 270)]
VERTICAL_BAND = [(220, 0), (340, 0), (340, 400), (220, 400)]
BM_LINE, CSI_LINE = [(0, 179.5), (559, 179.5)], [(559, 249.5), (200, 249.5), (0, 249.5)]
CALIPER = build_roi([(280, 180), (281, 250)], name="caliper")
ROI_WRITERS = {
    "a polygon": lambda: build_roi(BOX, ROI_TYPE.POLYGON).tofile("a.roi") or "a.roi",
    "two lines in any order": lambda: write_roi_set(
        "a.zip", build_roi(CSI_LINE), build_roi(BM_LINE), CALIPER
    ),
    "named lines among others": lambda: write_roi_set(
        "a.zip",
        build_roi([(0, 99), (559, 99)], name="ILM"),
        build_roi(BM_LINE, name="BM"),
        build_roi(CSI_LINE, name="csi 1"),
    ),
    "a polygon under a rectangle": lambda: write_roi_set(
        "a.zip",
        build_roi(BOX, ROI_TYPE.POLYGON),
        ImagejRoi(roitype=ROI_TYPE.RECT, left=220, right=340, top=0, bottom=400, name="width"),
    ),
    "a polygon with lumens": lambda: write_roi_set(
        "a.zip",
        build_roi([(50, 200), (70, 200), (60, 220)], ROI_TYPE.FREEHAND),
        build_roi(BOX, ROI_TYPE.POLYGON),
        CALIPER,
    ),
}


@pytest.mark.parametrize("roi_case", ROI_WRITERS)
def test_rois_define_boundaries(line_phantom, roi_case):
    analysis = choroidkit.measure(line_phantom.scan, mask=ROI_WRITERS[roi_case](), fovea_column=280)
    assert np.allclose(analysis.estimate.bm, 180) and np.allclose(analysis.estimate.csi, 250)
    assert (analysis.rows[0]["status"], analysis.rows[0]["thickness_um"]) == ("ok", 280)


def test_mask_label_selects_rois_by_whole_word(cli, line_phantom):
    write_roi_set(
        "a.zip",
        build_roi(BOX, ROI_TYPE.POLYGON, "Ann"),
        build_roi(DEEPER_BOX, ROI_TYPE.POLYGON, "Joanna"),
    )
    write_image("a.png", line_phantom.pixels[0])
    outcome = cli.json("estimate", "a.png", "--mask", "a.zip", "--mask-label", "ann", *SCALE_FLAGS)
    assert outcome.rows[0]["thickness_um"] == 280


def test_spline_roi_is_interpolated_between_knots(line_phantom):
    x = np.linspace(0, 559, 9)
    lower = build_roi(np.stack([x, 249.5 + 30 * np.sin(x / 559 * 2 * np.pi)], 1))
    lower.options |= ROI_OPTIONS.SPLINE_FIT
    analysis = choroidkit.measure(
        line_phantom.scan, mask=write_roi_set("a.zip", build_roi(BM_LINE), lower), fovea_column=9
    )
    assert (
        np.abs(analysis.estimate.csi - 250 - 30 * np.sin(np.arange(560) / 559 * 2 * np.pi)).max()
        < 0.3
    )


@pytest.mark.parametrize(
    ("rois", "expected_message"),
    [
        ([build_roi(BM_LINE)], "1 line"),
        ([build_roi([(0, 99), (559, 99)], name="ILM"), build_roi(CSI_LINE, name="CSI")], "1 line"),
        ([build_roi([(0, 99), (559, 99)]), build_roi(BM_LINE, name="BM")], "lies above 'BM'"),
        (
            [build_roi(BOX, ROI_TYPE.POLYGON), build_roi(DEEPER_BOX, ROI_TYPE.POLYGON)],
            "several outlines",
        ),
        (
            [build_roi(BOX, ROI_TYPE.POLYGON), build_roi(VERTICAL_BAND, ROI_TYPE.POLYGON)],
            "several outlines",
        ),
        ([build_roi(BM_LINE), build_roi(CSI_LINE), build_roi([(0, 99), (559, 99)])], "3 line"),
        ([build_roi(BM_LINE, name="CSI"), build_roi(CSI_LINE, name="BM")], "lies above"),
        ([build_roi(np.multiply(BOX, 3), ROI_TYPE.POLYGON)], "larger image"),
        (
            [build_roi(np.subtract(BOX, (0, offset)), ROI_TYPE.POLYGON) for offset in (0, 70)],
            "several outlines",
        ),
        (
            [build_roi(BOX, ROI_TYPE.POLYGON, f"s{position}", position) for position in (1, 2)],
            "slice 2",
        ),
    ],
)
def test_ambiguous_rois_raise_error_naming_file(line_phantom, rois, expected_message):
    with pytest.raises(ScanError, match=f"a.zip.*{expected_message}"):
        choroidkit.measure(line_phantom.scan, mask=write_roi_set("a.zip", *rois))


@pytest.mark.filterwarnings("ignore")
def test_corrupt_rois_load_or_raise_scan_error(line_phantom):
    rng, error_count = np.random.default_rng(0), 0
    for trial in range(150):
        name = ROI_WRITERS["a polygon" if trial % 3 else "two lines in any order"]()
        content = np.fromfile(name, np.uint8)
        content[rng.integers(len(content), size=3)] = rng.choice([0, 1, 127, 255], 3)
        content[: rng.integers(len(content)) if trial % 5 == 0 else None].tofile(name)
        try:
            choroidkit.MaskFile(Path(name)).extract_boundaries(line_phantom.scan, 0)
        except ScanError as error:
            assert name in str(error)
            error_count += 1
    assert error_count > 30


def test_evaluate_accepts_rois_as_labels(cli):
    for index, thickness in enumerate((200, 280, 360)):
        write_image(f"{index}.png", phantom(thickness).pixels[0])
        lower = np.add(BM_LINE, (0, thickness / 4 + 5))
        write_roi_set(f"{index}.zip", build_roi(BM_LINE), build_roi(lower))
    Path("graders.csv").write_text("path,label\n" + "".join(f"{n}.png,{n}.zip\n" for n in range(3)))
    rows = cli.json("evaluate", "graders.csv", *SCALE_FLAGS).rows
    [bias] = [
        row["value"]
        for row in rows
        if (row["measure"], row["statistic"]) == ("thickness_um", "mean_error")
    ][:1]
    assert bias == pytest.approx(-20, abs=5)
