"""Screenshots and image exports: only the B-scan's panel is measured or written to any output."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import choroidkit
import screenshots
from builders import write_image
from choroidkit.testing import phantom

SCALE_BAR_FLAGS = ("--scale-bar-um", 200)


@pytest.fixture(scope="module")
def tilted_phantom():
    return phantom(shape=(496, 512), axial_um=3.87, lateral_um=11.5, tilt_deg=3)


def render_phantom_desktop(tilted_phantom, seed, size=None):
    boundaries = (tilted_phantom.truth.ilm[0], tilted_phantom.truth.bm[0]) if seed % 2 else None
    return screenshots.render_desktop(tilted_phantom.pixels[0], 3.87, 11.5, seed, boundaries, size)


def save_screenshot(screenshot, name):
    screenshot.image.save(name, quality=88, compress_level=1)
    return name


@pytest.mark.parametrize("seed", range(24))
def test_panel_and_scale_bar_are_detected_in_all_layouts(tilted_phantom, seed):
    is_image_export = seed % 6 == 5
    screenshot = (
        screenshots.render_image_export(tilted_phantom.pixels[0], 3.87, 11.5, seed)
        if is_image_export
        else render_phantom_desktop(tilted_phantom, seed)
    )
    [scan] = choroidkit.read(
        save_screenshot(screenshot, "a.jpg" if seed % 5 < 2 else "a.png"), scale_bar_um=200
    )
    left, top, (_, row_count, column_count) = scan.window.left, scan.window.top, scan.frames.shape
    box = np.array([left, top, left + column_count, top + row_count])
    assert np.abs(box - screenshot.panel_box)[[0, 2]].max() <= 4
    assert np.abs(box - screenshot.panel_box).max() <= 60
    for text_box in screenshot.patient_text_boxes:
        assert (box[2:] <= text_box[:2]).any() or (box[:2] >= text_box[2:]).any()
    assert not scan.doubts
    assert scan.geometry.axial_um == pytest.approx(screenshot.axial_um, rel=0.012)
    assert scan.geometry.lateral_um == pytest.approx(screenshot.lateral_um, rel=0.03)


@pytest.mark.parametrize(("seed", "size"), [(1, (1082, 1048)), (4, (1615, 521))])
def test_screenshot_thickness_matches_ground_truth(cli, tilted_phantom, seed, size):
    row = cli.json(
        "quantify",
        save_screenshot(render_phantom_desktop(tilted_phantom, seed, size), "a.png"),
        *SCALE_BAR_FLAGS,
    ).rows_by_region["3mm"]
    assert row["status"] == "ok" and row["thickness_um"] == pytest.approx(280, abs=8)


def test_output_images_are_independent_of_pixels_outside_panel(cli, tilted_phantom):
    def generate_output_images(directory, patient_text):
        screenshots.PATIENT_TEXT, original_text = patient_text, screenshots.PATIENT_TEXT
        try:
            valid, blank = (
                render_phantom_desktop(tilted_phantom, 2),
                render_phantom_desktop(tilted_phantom, 2),
            )
        finally:
            screenshots.PATIENT_TEXT = original_text
        ImageDraw.Draw(blank.image).rectangle(blank.panel_box, "black")
        Path(directory).mkdir()
        save_screenshot(valid, f"{directory}/a.png"), save_screenshot(blank, f"{directory}/b.png")
        output_directory = f"{directory}-out"
        outcome = cli.json(
            "estimate",
            directory,
            *SCALE_BAR_FLAGS,
            "--fundus",
            "--export-masks",
            "--out",
            output_directory,
        )
        assert outcome.rows[0]["status"] == "ok" and "no B-scan" in outcome.rows[1]["reason"]
        cli("report", output_directory)
        cli(
            "export",
            output_directory,
            "--to",
            "imagej",
            "--to",
            "nifti",
            "--out",
            f"{output_directory}/export",
        )
        suffixes = (".png", ".jpg", ".tif", ".gz")
        return sorted(
            path.read_bytes()
            for path in Path(output_directory).rglob("*")
            if path.suffix in suffixes
        )

    first_images = generate_output_images("one", "Müller, Erika  *03.02.1961  ID-4711")
    assert len(first_images) >= 6 and first_images == generate_output_images(
        "two", "Möller, Erich  *13.12.1948  ID-1174"
    )


@pytest.mark.parametrize(
    ("fill", "outline"),
    [("#ffffe1", "black"), ("white", "#767676"), ("#2b2b2b", None), ("black", None)],
)
def test_covered_scale_bar_fails_scan(tilted_phantom, fill, outline):
    screenshot = render_phantom_desktop(tilted_phantom, 0, (1082, 1000))
    screenshots.cover_scale_bar(screenshot, fill, outline)
    [row] = choroidkit.info(save_screenshot(screenshot, "a.png"), scale_bar_um=200)
    assert row["status"] == "failed" and "scale bar" in row["reason"]


def test_tooltip_beside_choroid_does_not_truncate_panel(tilted_phantom):
    smoothed = ndimage.gaussian_filter(tilted_phantom.pixels[0], 2.5)
    screenshot = screenshots.render_desktop(smoothed, 3.87, 11.5, 0, size=(1082, 1000))
    left, top, *_ = screenshot.panel_box
    draw = ImageDraw.Draw(screenshot.image)
    draw.rectangle([left + 40, top + 590, left + 300, top + 612], "#ffffe1", "black")
    screenshots.draw_patient_text(draw, (left + 46, top + 594), "black")
    assert choroidkit.read(save_screenshot(screenshot, "a.png"))[0].frames.shape[1] > 950


def test_dialog_over_corner_is_cropped_and_flagged(tilted_phantom):
    screenshot = render_phantom_desktop(tilted_phantom, 0, (1100, 600))
    _, top, right, bottom = screenshot.panel_box
    ImageDraw.Draw(screenshot.image).rectangle(
        [right - 250, top + 400, right + 50, bottom + 9], "#eee"
    )
    [scan] = choroidkit.read(save_screenshot(screenshot, "a.png"))
    assert scan.window.left + scan.frames.shape[2] <= right - 248 and "covers" in scan.doubts[0]


def test_outlier_scale_bar_among_similar_screenshots_is_flagged(
    cli, tilted_phantom, read_output_table
):
    for name, axial_um in (("a", 3.87), ("b", 3.87), ("c", 4.5)):
        save_screenshot(
            screenshots.render_image_export(tilted_phantom.pixels[0], axial_um, 11.5, 0),
            f"{name}.png",
        )
    save_screenshot(
        screenshots.render_desktop(tilted_phantom.pixels[0], 3.87, 11.5, 0, size=(900, 700)),
        "d.png",
    )
    outcome = cli.json("estimate", ".", *SCALE_BAR_FLAGS)
    assert [row["status"] for row in outcome.rows] == ["ok", "ok", "review", "ok"]
    assert "like captures" in read_output_table("estimates")[2]["reason"]


def test_crop_selects_one_of_several_panels(tilted_phantom):
    screenshot = render_phantom_desktop(tilted_phantom, 0, (760, 420))
    two_panel_image = Image.new("RGB", (1600, 600), "white")
    for left in (10, 800):
        two_panel_image.paste(screenshot.image.crop(screenshot.panel_box), (left, 60))
    screenshots.draw_patient_text(ImageDraw.Draw(two_panel_image), (20, 20), "black")
    two_panel_image.save("a.png")
    assert "several B-scans" in choroidkit.info("a.png")[0]["reason"]
    [scan] = choroidkit.read("a.png", crop="800,60,760,420", scale_bar_um=200)
    assert (scan.window.left, scan.frames.shape) == (800, (1, 420, 760))
    assert "outside the image" in choroidkit.info("a.png", crop="900,60,760,420")[0]["reason"]


@pytest.mark.parametrize("seed", range(12))
def test_flat_bscan_without_surroundings_is_not_cropped(seed):
    line_phantom = phantom(150 + 25 * seed, shape=(320, 300), axial_um=4 + seed % 3, seed=seed)
    pixels = (line_phantom.pixels[0] * (1 + seed % 2 / 3)).clip(1, 255).astype(np.uint8)
    [scan] = choroidkit.read(write_image("a.png", pixels))
    assert np.array_equal(scan.frames[0], pixels) and not scan.notes
    assert "no L-shaped" in choroidkit.info("a.png", scale_bar_um=200)[0]["reason"]
