"""Render synthetic screenshots and image exports, in many layouts, around a B-scan."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from choroidkit.figures.style import load_font

PATIENT_TEXT = "Müller, Erika  *03.02.1961  ID-4711"
LAYER_NAMES = ("ILM", "RNFL", "GCL", "IPL", "INL", "OPL", "ELM", "PR1", "PR2", "RPE", "BM")
COLOURS = ("red", "#00ffff", "#ff00ff", "#4060ff", "#ffa000", "yellow", "#ff60c0", "#00ff00")
# The colours of a window's background, text, title bar and buttons.
THEMES = {
    "light": ("white", "black", "#99b4d1", "#e1e1e1"),
    "grey": ("#f0f0f0", "black", "#ffffff", "#d4d0c8"),
    "dark": ("#2b2b2b", "#e0e0e0", "#1c1c1c", "#444444"),
    "black": ("black", "white", "black", "#303030"),
}


@dataclass
class Screenshot:
    image: Image.Image
    # Boxes are (left, top, right, bottom), in pixels.
    panel_box: tuple
    patient_text_boxes: list
    axial_um: float
    lateral_um: float


def render_fundus(size, rng, is_raster=False):
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    noise_field = ndimage.gaussian_filter(rng.normal(size=(size, size)), size / 16)
    vessels = np.exp(-((noise_field / noise_field.std() / 0.06) ** 2))
    illumination = rng.uniform(90, 170) * np.exp(-rng.uniform(0.1, 1.3) * (x**2 + y**2))
    disc = 1 - 0.6 * np.exp(-((x - 0.7) ** 2 + y**2) / 0.03)
    intensity = illumination * disc * (1 - 0.5 * vessels) + rng.normal(0, 5, x.shape)
    image = Image.fromarray(intensity.clip(0, 255).astype(np.uint8)).convert("RGB")
    draw = ImageDraw.Draw(image)
    for row in np.linspace(0.2, 0.8, 25) * size if is_raster else [size / 2]:
        draw.line([size * is_raster * 0.15, row, size * (1 - is_raster * 0.15), row], "#00ff00")
    draw_scale_bar(draw, 12, size - 12, 17, 17)
    return image


def draw_scale_bar(draw, left, bottom, height_px, width_px):
    draw.rectangle([left, bottom - height_px, left + 1, bottom - 1], "white")
    draw.rectangle([left, bottom - 2, left + width_px - 1, bottom - 1], "white")
    draw.text((left + width_px + 6, bottom), "200 µm", "white", load_font(11), "lb")


def render_panel(pixels, size, axial_um, lateral_um, rng, boundaries=None):
    """Return the B-scan resized to `size` with a scale bar, and its new axial and lateral um.

    `boundaries` is the (ILM, BM) rows between which coloured layer lines are drawn, or None.
    """
    resampling = rng.choice([Image.Resampling.NEAREST, Image.Resampling.BILINEAR])
    panel = Image.fromarray(pixels).resize(size, int(resampling)).convert("RGB")
    x_scale, y_scale = size[0] / pixels.shape[1], size[1] / len(pixels)
    draw = ImageDraw.Draw(panel)
    if boundaries is not None:
        ilm, bm = (curve * y_scale for curve in boundaries)
        valid_columns = np.flatnonzero(np.isfinite(ilm + bm))
        for index, name in enumerate(LAYER_NAMES):
            rows, colour = (
                (ilm + (bm - ilm) * index / 10)[valid_columns],
                COLOURS[index % len(COLOURS)],
            )
            draw.line(np.stack([valid_columns * x_scale, rows], 1).ravel().tolist(), colour)
            draw.text((4 + index % 2 * 40, rows[0]), name, colour, load_font(10), "lb")
        draw.text((8, 6), "Left click to edit the BM Line, ALL LAYERS", "white", load_font(13))
    axial_um, lateral_um = axial_um / y_scale, lateral_um / x_scale
    draw_scale_bar(draw, 14, size[1] - 14, round(200 / axial_um), round(200 / lateral_um))
    return panel, axial_um, lateral_um


def draw_patient_text(draw, position, colour, size=13):
    """Draw `PATIENT_TEXT` at `position`, and return its bounding box."""
    draw.text(position, PATIENT_TEXT, colour, load_font(size))
    return draw.textbbox(position, PATIENT_TEXT, load_font(size))


def render_image_export(pixels, axial_um, lateral_um, seed):
    """Return a screenshot with the fundus image left of the B-scan, above a footer."""
    rng, (row_count, column_count) = np.random.default_rng(seed), pixels.shape
    panel, *pixel_sizes_um = render_panel(
        pixels, (column_count, row_count), axial_um, lateral_um, rng
    )
    image = Image.new("RGB", (row_count + column_count, row_count + 100))
    image.paste(render_fundus(row_count, rng, is_raster=seed % 2 == 1), (0, 0))
    image.paste(panel, (row_count, 0))
    draw = ImageDraw.Draw(image)
    positions = ((8, row_count + 12), (row_count + 30, row_count + int(rng.integers(6, 60))))
    text_boxes = [draw_patient_text(draw, position, "white", 15) for position in positions]
    return Screenshot(
        image, (row_count, 0, row_count + column_count, row_count), text_boxes, *pixel_sizes_um
    )


def render_desktop(pixels, axial_um, lateral_um, seed, boundaries=None, size=None):
    """Return a screenshot of a desktop with a task bar and a window that shows the B-scan.

    The window has a title, a thumbnail, buttons and a table. `size` is the panel's (width, height).
    """
    rng = np.random.default_rng(seed)
    background_colour, text_colour, title_colour, button_colour = list(THEMES.values())[
        seed % len(THEMES)
    ]
    width, height = size or (int(rng.integers(760, 1400)), int(rng.integers(420, 900)))
    image = Image.new("RGB", (1920, 1200), "#1f5fa8")
    if seed % 3 == 0:
        wallpaper = rng.integers(0, 255, (12, 19, 3), np.uint8)
        image = Image.fromarray(wallpaper).resize(image.size, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    thumbnail_size, gap = int(rng.integers(160, 250)), int(rng.choice([0, 2, 6, 30]))
    margin_x, margin_y = 1920 - width - thumbnail_size - gap - 20, 1200 - height - gap - 125
    x, y = (int(rng.integers(max(1, margin))) for margin in (margin_x, margin_y))
    draw.rectangle(
        [x, y, x + thumbnail_size + gap + width + 15, y + height + gap + 85], background_colour
    )
    draw.rectangle([x, y, x + thumbnail_size + gap + width + 15, y + 23], title_colour)
    is_sidebar_left = rng.random() < 0.7
    left, top = x + 5 + (thumbnail_size + gap) * is_sidebar_left, y + 24 + gap
    sidebar_left = x + 5 if is_sidebar_left else left + width + gap
    text_boxes = [
        draw_patient_text(draw, (left + offset, y + 5), text_colour) for offset in (8, 400)
    ]
    image.paste(render_fundus(thumbnail_size, rng, is_raster=seed % 2 == 1), (sidebar_left, top))
    for row in range(top + thumbnail_size + 10, top + height - 20, 17):
        draw.text((sidebar_left + 3, row), f"Exam {row} 06.05.2024 OD", text_colour, load_font(11))
    for position in range(left, left + width - 100, 110):
        draw.rectangle(
            [position, top + height + 8, position + 99, top + height + 30], button_colour, "#808080"
        )
        draw.text((position + 12, top + height + 12), "Save, Close", text_colour, load_font(12))
    text_boxes.append(draw_patient_text(draw, (left + 20, top + height + 38), text_colour))
    draw.rectangle([0, 1160, 1919, 1199], "#101010")
    text_boxes.append(draw_patient_text(draw, (300, 1172), "white"))
    panel, *pixel_sizes_um = render_panel(
        pixels, (width, height), axial_um, lateral_um, rng, boundaries
    )
    image.paste(panel, (left, top))
    return Screenshot(image, (left, top, left + width, top + height), text_boxes, *pixel_sizes_um)


def cover_scale_bar(screenshot, fill, outline):
    """Draw a tooltip over the top fifth of the B-scan's scale bar."""
    left, _, _, bottom = screenshot.panel_box
    tooltip_bottom = bottom - 14 - round(0.8 * 200 / screenshot.axial_um)
    draw = ImageDraw.Draw(screenshot.image)
    draw.rectangle([left + 2, tooltip_bottom - 24, left + 150, tooltip_bottom], fill, outline)
    draw.text((left + 40, tooltip_bottom - 19), "Segmentation", "#808080", load_font(11))
