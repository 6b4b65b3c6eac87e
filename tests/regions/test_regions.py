"""Shapes whose measurements are known in closed form."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import builders
import choroidkit
from builders import SCALE_FLAGS
from choroidkit import Frames, Geometry, Paths, Scan
from choroidkit.testing import phantom

ETDRS = ["central"] + [
    f"{ring}-{side}"
    for ring in ("inner", "outer")
    for side in ("nasal", "temporal", "superior", "inferior")
]


def measure_regions(sample, **settings):
    fovea = {"fovea_frame": sample.truth.fovea.frame, "fovea_column": sample.truth.fovea.column}
    rows = choroidkit.measure(
        sample.scan, mask=settings.pop("mask", sample.mask), **fovea | settings
    ).rows
    return {row["region"]: row for row in rows}


def compute_dome_um(x, y):
    return 350 - 12 * (x**2 + y**2) + 9 * x + 5 * y


def compute_dome_mean_and_area(name):
    inner, outer = {"central": (0, 0.5), "inner": (0.5, 1.5), "outer": (1.5, 3)}[name.split("-")[0]]
    centroid = (
        2
        / 3
        * (outer**3 - inner**3)
        / (outer**2 - inner**2)
        * math.sin(math.pi / 4)
        / (math.pi / 4)
    )
    slope = {"nasal": 9, "temporal": -9, "superior": 5, "inferior": -5}.get(name.split("-")[-1], 0)
    area = math.pi * (outer**2 - inner**2) / (1 if name == "central" else 4)
    return 350 - 6 * (inner**2 + outer**2) + slope * centroid, area


@pytest.mark.parametrize(
    "layout",
    [{"pattern": "raster", "frames": 49, "slice_um": 130}, {"pattern": "radial", "frames": 18}],
)
def test_dome_matches_closed_form_in_every_etdrs_field(layout):
    rows = measure_regions(
        phantom(compute_dome_um, shape=(300, 400), lateral_um=16, tilt_deg=1, **layout)
    )
    for name in ETDRS:
        mean, area = compute_dome_mean_and_area(name)
        assert rows[name]["thickness_um"] == pytest.approx(mean, abs=1)
        assert rows[name]["volume_mm3"] == pytest.approx(mean / 1000 * area, rel=0.004)
    assert rows["6mm"]["volume_mm3"] == pytest.approx(
        sum(rows[name]["volume_mm3"] for name in ETDRS), rel=0.001
    )
    halves = [rows[f"inner-{side}-half"]["thickness_um"] for side in ("nasal", "temporal")]
    assert halves[0] - halves[1] == pytest.approx(2 * 9 * 13 / 12 * 2 / math.pi, abs=0.5)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.floats(-20, 20), st.floats(-25, 25), st.floats(230, 330))
def test_tilted_wedge_matches_closed_form_along_a_line(tilt, slope, fovea):
    sample = phantom(lambda x, y: 300 + slope * x, shape=(1000, 560), tilt_deg=tilt)
    rows = measure_regions(sample, cvi=True, fovea_column=fovea, width_mm=2.2, point_mm=[1])
    centre = 300 + slope * (fovea - 280) * 0.012
    for name, offset, width in [
        ("3mm", 0, 3),
        ("2.2mm", 0, 2.2),
        ("inner-nasal", 1, 1),
        ("inner-temporal", -1, 1),
    ]:
        assert rows[name]["thickness_um"] == pytest.approx(centre + slope * offset, abs=2)
        assert rows[name]["tca_mm2"] == pytest.approx(
            rows[name]["thickness_um"] / 1000 * width, rel=1e-5
        )
    assert rows["nasal-1mm"]["thickness_um"] == pytest.approx(centre + slope, abs=4)  # whole pixels


@pytest.mark.parametrize("tilt", [0, 10, -20])
def test_perpendicular_thickness_uses_the_normal_in_micrometres(tilt):
    sample = phantom(300 / math.cos(math.radians(tilt)), shape=(1000, 560), tilt_deg=tilt)
    perpendicular = measure_regions(sample, options={"thickness": {"direction": "perpendicular"}})
    for name in ("whole", "3mm", "outer-nasal"):
        assert perpendicular[name]["thickness_um"] == pytest.approx(300, abs=1)
    assert measure_regions(sample)["3mm"]["thickness_um"] == pytest.approx(
        300 / math.cos(math.radians(tilt)), abs=1
    )


@pytest.mark.parametrize("layout", [{}, {"pattern": "raster", "frames": 13, "slice_um": 500}])
def test_mirroring_a_scan_and_swapping_its_eye_changes_nothing(layout):
    sample = phantom(compute_dome_um, shape=(300, 400), lateral_um=17, **layout)
    mirrored = replace(
        sample, scan=replace(sample.scan, frames=Frames.of(sample.pixels[:, :, ::-1].copy()))
    )
    right = measure_regions(sample, cvi=True, fovea_column=190.3)
    left = measure_regions(
        mirrored, mask=sample.mask[:, :, ::-1], cvi=True, eye="left", fovea_column=400 - 190.3
    )
    assert right["inner-nasal"]["thickness_um"] > right["inner-temporal"]["thickness_um"] + 10
    for name, row in right.items():
        for column in ("thickness_um", "cvi", "tca_mm2"):
            assert (left[name][column] or 0) == pytest.approx(row[column] or 0, rel=1e-5), name


def test_sides_follow_the_eye_and_the_direction():
    sample = phantom(lambda x, y: 280 + 20 * x, eye=None)

    def find_thicker_inner_region(**settings):
        inner = {
            name: row["thickness_um"]
            for name, row in measure_regions(sample, **settings).items()
            if "inner" in name
        }
        return max(inner, key=inner.get)

    assert find_thicker_inner_region() == "inner-right"
    assert find_thicker_inner_region(eye="left") == "inner-temporal"
    assert find_thicker_inner_region(eye="left", first_angle_deg=180) == "inner-nasal"
    assert find_thicker_inner_region(eye="left", first_angle_deg=90) == "inner-superior"


def test_unoriented_radial_set_gets_rings_but_no_quadrants():
    sample = phantom(compute_dome_um, pattern="radial", frames=6, shape=(300, 400), lateral_um=16)
    settings = {
        "mask": sample.mask,
        "pattern": "radial",
        "axial_um": 4,
        "lateral_um": 16,
        "eye": "right",
    }
    rows = {row["region"]: row for row in choroidkit.measure(sample.pixels, **settings).rows}
    assert not any("nasal" in name for name in rows)
    assert rows["outer-ring"]["thickness_um"] == pytest.approx(
        compute_dome_mean_and_area("outer")[0], abs=1
    )
    assert rows["central"]["fovea_column"] == pytest.approx(sample.truth.fovea.column, abs=3)
    oriented_rows = choroidkit.measure(
        sample.pixels, first_angle_deg=0, rotation="anticlockwise", **settings
    ).rows
    superior = next(row for row in oriented_rows if row["region"] == "outer-superior")
    assert superior["thickness_um"] == pytest.approx(
        compute_dome_mean_and_area("outer-superior")[0], abs=1
    )


@pytest.mark.parametrize(("eye", "start", "clockwise"), [("right", 180, True), ("left", 0, False)])
def test_peripapillary_sectors(eye, start, clockwise):
    angles_deg = (np.arange(720) + 0.5) / 2  # from temporal, over the top
    quadrant = ((angles_deg + 45) // 90 % 4).astype(int)
    mask = choroidkit.mask_between(
        np.full(720, 20.0), 20 + np.array([50, 40, 30, 20])[quadrant], 100
    )
    geometry = Geometry("circle", 4, 15, "test", eye, Paths.circle(start, clockwise))
    rows = choroidkit.measure(Scan(Frames.of(mask * np.uint8(90)), geometry), mask=mask).rows
    thicknesses = {
        row["region"].removeprefix("peripapillary-"): row["thickness_px"] for row in rows
    }
    assert [
        thicknesses[name]
        for name in ("temporal", "superior", "nasal", "inferior", "superior-nasal")
    ] == [50, 40, 30, 20, 40]
    assert "subfoveal" not in thicknesses and rows[0]["fovea_column"] is None


def test_region_wider_than_the_scan_fails_with_a_reason():
    rows = measure_regions(phantom(shape=(400, 300)))
    assert rows["6mm"]["thickness_um"] is None and rows["6mm"]["coverage"] == pytest.approx(0.6)
    assert "outside the scan" in rows["6mm"]["reason"] and rows["3mm"]["status"] == "ok"


@pytest.mark.parametrize("method", ["resunet", "direct", "graph"])
def test_fovea_is_detected_or_else_flagged_for_review(cli, method):
    builders.write_image("off-centre.png", phantom(shape=(400, 700)).pixels[0, :, 200:])
    builders.write_image("no-pit.png", phantom(pattern="raster", frames=2, slice_um=4000).pixels[0])
    subfoveal = cli.json(
        "quantify", "off-centre.png", "--method", method, *SCALE_FLAGS
    ).rows_by_region["subfoveal"]
    assert subfoveal["fovea_column"] == pytest.approx(150, abs=100 / 12)
    assert subfoveal["thickness_um"] == pytest.approx(280, abs=40)
    without_fovea = cli.json("quantify", "no-pit.png", "--method", method, *SCALE_FLAGS)
    assert (
        without_fovea.exit_code == 0 and without_fovea.rows_by_region["3mm"]["status"] == "review"
    )
    assert without_fovea.rows_by_region["3mm"]["fovea_source"] == "scan centre"
    assert "no fovea" in without_fovea.rows_by_region["3mm"]["reason"]


def test_per_frame_writes_a_row_for_each_b_scan(cli, read_output_table):
    sample = phantom(lambda x, y: 280 + 80 * y, pattern="raster", frames=3, slice_um=500)
    builders.write_tiff_stack("mask.tif", sample.mask.astype(np.uint8))
    result = cli(
        "quantify",
        builders.write_tiff_stack("a.tif", sample.pixels),
        "--mask",
        "mask.tif",
        "--per-frame",
        "--pictures",
        *SCALE_FLAGS,
    )
    assert [(row["frame"], float(row["thickness_um"])) for row in read_output_table("frames")] == [
        ("0", 320),
        ("1", 280),
        ("2", 240),
    ]
    assert "no maps were drawn" in result.stderr and "--slice-um" in result.stderr
