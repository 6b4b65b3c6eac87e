"""A B-scan with its boundaries, masks and fovea, drawn with Pillow for speed on large cohorts."""

import itertools
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from choroidkit.analysis.scan_analysis import HIDDEN_MASK_SUFFIX, Analysis
from choroidkit.data.arrays import Array
from choroidkit.data.bscan import BScan, mask_between
from choroidkit.data.estimate import SCAN_CENTRE
from choroidkit.figures.style import GREEN, LINE_COLOURS, VERMILION, YELLOW, load_font
from choroidkit.regions.directions import get_oblique_direction_name

_IMAGE_WIDTH = 1100
_FOOTER_HEIGHT = 30
_DASH_PERIOD = 18
_INFERRED_LABEL, _PROPAGATED_LABEL = "CSI inferred", "from drawn"
_RING_EDGES_MM = (0.5, 1.5, 3.0)


def compute_mask_outline(mask: Array) -> Array:
    """Return the pixels of `mask` that have a 4-connected neighbour outside it."""
    padded = np.pad(mask, 1)
    interior = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    edge: Array = mask & ~interior
    return edge


class Overlay:
    """One frame, cropped to the tissue and stretched axially, with an outline of `mask_name`."""

    def __init__(self, analysis: Analysis, frame: int, mask_name: str | None) -> None:
        self.analysis, self.frame, self.mask_name = analysis, frame, mask_name
        self.bscan = bscan = BScan(analysis.scan, analysis.estimate, frame)
        self.patches = [patch for patch in analysis.estimate.patches if patch.frame == frame]
        row_count, self.column_count = bscan.image.shape
        axial_um, lateral_um = bscan.geometry.axial_um, bscan.geometry.lateral_um
        boundary_rows = np.concatenate(
            [*map(bscan.curve, ("ilm", "bm", "csi")), *(patch[1:3] for patch in self.patches)]
        )
        boundary_rows = boundary_rows[np.isfinite(boundary_rows)]
        self.top, self.bottom = 0, row_count
        if boundary_rows.size:
            self.top = max(0, int(boundary_rows.min() - 0.14 * row_count))
            self.bottom = min(
                row_count, max(self.top + 2, int(boundary_rows.max() + 0.22 * row_count))
            )
        # `x_scale` and `y_scale` are output pixels per column and per row of the B-scan.
        self.x_scale = _IMAGE_WIDTH / self.column_count
        ideal_y_scale = self.x_scale * (
            2.5 * axial_um / lateral_um if axial_um and lateral_um else 1
        )
        self.height = int(np.clip(ideal_y_scale * (self.bottom - self.top), 260, 760))
        self.y_scale = self.height / (self.bottom - self.top)

    def draw(self) -> Image.Image:
        image = Image.new("RGB", (_IMAGE_WIDTH, self.height + _FOOTER_HEIGHT), "#15181d")
        image.paste(self._crop_and_resize(self.bscan.image, Image.Resampling.BILINEAR))
        legend = []
        for name, mask in self.analysis.masks(self.frame).items():
            if name == self.mask_name and mask.any():
                resized = self._crop_and_resize(mask * np.uint8(255), Image.Resampling.BILINEAR)
                edge = compute_mask_outline(np.asarray(resized) > 127)
                self._blend_colour(image, edge, LINE_COLOURS["lumen"], 150)
                legend.append((name, LINE_COLOURS["lumen"]))
            elif name == f"{self.mask_name}{HIDDEN_MASK_SUFFIX}" and mask.any():
                hidden = self._crop_and_resize(mask * np.uint8(255), Image.Resampling.NEAREST)
                self._blend_colour(image, np.asarray(hidden) > 0, YELLOW, 40)
                legend.append((f"{self.mask_name} not seen", "#6b6630"))
        bm = self.bscan.curve("bm")
        low, high = (
            self._resample_curve(bm + self.bscan.curve(f"thickness_{end}"))
            for end in ("low", "high")
        )
        if np.isfinite(low).any():
            self._blend_colour(image, mask_between(low, high, self.height), LINE_COLOURS["csi"], 55)
            legend.append(("90% interval", "#35566b"))
        canvas = ImageDraw.Draw(image)
        is_inferred = self.analysis.estimate.bridged[self.frame]
        dash_phase = np.arange(self.column_count) * self.x_scale % _DASH_PERIOD
        between_dashes = is_inferred & (dash_phase > _DASH_PERIOD / 2)
        for name, width in (("csi", 2), ("bm", 2), ("ilm", 1)):
            curve = self.bscan.curve(name)
            if np.isfinite(curve).any():
                legend.insert(0, (name.upper(), LINE_COLOURS[name]))
            if name == "csi":
                curve[between_dashes] = np.nan
            for points in self._iter_polylines(curve):
                canvas.line(points, LINE_COLOURS[name], width)
        estimate, csi = self.analysis.estimate, self.bscan.curve("csi")
        is_propagated, is_drawn = estimate.steered[self.frame], estimate.drawn[self.frame]
        edited_csi = np.where((is_propagated | is_drawn) & ~between_dashes, csi, np.nan)
        for points in self._iter_polylines(edited_csi):
            canvas.line(points, GREEN, 2)
        column_masks = {
            _INFERRED_LABEL: is_inferred & ~is_propagated,
            "drawn": is_drawn,
            _PROPAGATED_LABEL: is_propagated,
        }
        legend += [
            (name, LINE_COLOURS["csi"] if name == _INFERRED_LABEL else GREEN)
            for name, columns in column_masks.items()
            if columns.any()
        ]
        is_csi_hidden = self.analysis.estimate.lost[self.frame]
        indicator_rows = np.where(is_csi_hidden, self.bottom - 4 / self.y_scale, np.nan)
        for points in self._iter_polylines(indicator_rows):
            canvas.line(points, VERMILION, 5)
        legend += [("CSI not seen", VERMILION)] if is_csi_hidden.any() else []
        legend += self._draw_fovea(canvas)
        self._draw_patches(canvas)
        self._draw_direction_labels(canvas)
        self._draw_scale_bar(canvas)
        self._draw_legend(canvas, legend)
        return image

    def _crop_and_resize(self, pixels: Array, resampling: Image.Resampling) -> Image.Image:
        return Image.fromarray(np.ascontiguousarray(pixels[self.top : self.bottom])).resize(
            (_IMAGE_WIDTH, self.height), resampling
        )

    def _resample_curve(self, curve: Array) -> Array:
        columns = ((np.arange(_IMAGE_WIDTH) + 0.5) / self.x_scale).astype(int)
        return (curve[columns] - self.top) * self.y_scale

    @staticmethod
    def _blend_colour(image: Image.Image, mask: Array, colour: str, alpha: int) -> None:
        image.paste(ImageColor.getrgb(colour), (0, 0), Image.fromarray(mask * np.uint8(alpha)))

    def _iter_polylines(self, curve: Array) -> Iterator[list[float]]:
        """Yield each finite run of `curve` as flat x, y coordinates in output pixels."""
        x = (np.arange(self.column_count) + 0.5) * self.x_scale
        points = np.stack([x, (curve - self.top) * self.y_scale], 1)
        breaks = np.flatnonzero(np.diff(np.isfinite(curve))) + 1
        for start, end in itertools.pairwise([0, *breaks, self.column_count]):
            if np.isfinite(curve[start]) and end - start > 1:
                yield points[start:end].ravel().tolist()

    def _draw_fovea(self, canvas: ImageDraw.ImageDraw) -> list[tuple[str, str]]:
        """Draw the fovea and the ETDRS ring edges, and return their legend entries."""
        fovea, lateral_um = self.analysis.estimate.fovea, self.bscan.geometry.lateral_um
        if fovea is None or fovea.frame != self.frame:
            return []
        x, colour = fovea.column * self.x_scale, LINE_COLOURS["fovea"]
        canvas.polygon([x - 6, 0, x + 6, 0, x, 12], colour)
        for y in range(16, self.height, 10):
            canvas.line([x, y, x, y + 3], colour)
        for edge_mm in _RING_EDGES_MM if lateral_um else ():
            for side in (-1, 1):
                edge_x = x + side * edge_mm * 1000 / (lateral_um or 1) * self.x_scale
                canvas.line([edge_x, 0, edge_x, 12], colour)
                for y in range(34, self.height, 14):
                    canvas.point([edge_x, y], colour)
                if 20 < edge_x < _IMAGE_WIDTH - 20:
                    _draw_outlined_text(canvas, (edge_x, 14), f"{edge_mm:g} mm", "ma", colour, 12)
        return [(SCAN_CENTRE if fovea.source == SCAN_CENTRE else "fovea", colour)]

    def _draw_direction_labels(self, canvas: ImageDraw.ImageDraw) -> None:
        paths, eye = self.bscan.geometry.paths, self.bscan.geometry.eye
        if paths is None or not paths.oriented:
            return
        start_deg = paths.angles_deg[self.frame]
        labels = [(8.0, "l", start_deg + 180), (_IMAGE_WIDTH - 8.0, "r", start_deg)]
        if self.bscan.geometry.pattern == "circle":
            fractions = (np.arange(4) * 90 - start_deg) * (-1 if paths.clockwise else 1) % 360 / 360
            positions = (fractions * _IMAGE_WIDTH).clip(36, _IMAGE_WIDTH - 36).tolist()
            labels = [(x, "m", quarter * 90) for quarter, x in enumerate(positions)]
        for x, anchor, bearing_deg in labels:
            if (name := get_oblique_direction_name(bearing_deg, eye)) not in ("left", "right"):
                _draw_outlined_text(canvas, (x, 34), name, f"{anchor}a", "white", 13)

    def _draw_patches(self, canvas: ImageDraw.ImageDraw) -> None:
        axial_um = self.bscan.geometry.axial_um
        for patch in self.patches:
            left, right = patch.left * self.x_scale + 2, patch.right * self.x_scale - 2
            top, bottom = ((edge - self.top) * self.y_scale for edge in (patch.top, patch.bottom))
            is_measured = np.isfinite(patch.thickness)
            colour = LINE_COLOURS["csi"] if is_measured else "#9aa3ad"
            canvas.rectangle(
                [left, top + 1, max(left, right), bottom - 1],
                outline=colour,
                width=2 if is_measured else 1,
            )
            value = f"{patch.thickness * (axial_um or 1):.0f} {'µm' if axial_um else 'px'}"
            _draw_outlined_text(
                canvas,
                ((left + right) / 2, bottom - 12),
                value if is_measured else "left out",
                "mb",
                colour,
                15,
            )

    def _draw_scale_bar(self, canvas: ImageDraw.ImageDraw) -> None:
        axial_um, lateral_um = self.bscan.geometry.axial_um, self.bscan.geometry.lateral_um
        has_pixel_size = axial_um and lateral_um
        bar_height = (200 / axial_um if axial_um and has_pixel_size else 50) * self.y_scale
        bar_width = (200 / lateral_um if lateral_um and has_pixel_size else 50) * self.x_scale
        x, y = 14, self.height - (44 if self.patches else 16)
        canvas.line([x, y - bar_height, x, y, x + bar_width, y], "white", 2)
        _draw_outlined_text(
            canvas, (x + 6, y - 5), "200 µm" if has_pixel_size else "50 px", "lb", "white", 12
        )

    def _draw_legend(self, canvas: ImageDraw.ImageDraw, legend: list[tuple[str, str]]) -> None:
        x, y = 14.0, self.height + _FOOTER_HEIGHT / 2
        for name, colour in legend:
            is_dashed = name in (_INFERRED_LABEL, _PROPAGATED_LABEL)
            for start, end in ((0, 6), (12, 18)) if is_dashed else ((0, 18),):
                canvas.line([x + start, y, x + end, y], colour, 4)
            canvas.text((x + 24, y), name, "#dde2e8", load_font(13), "lm")
            x += 38 + load_font(13).getlength(name)
        if (frame_count := len(self.analysis.scan.frames)) > 1:
            label = f"frame {self.frame} (0 to {frame_count - 1})"
            canvas.text((_IMAGE_WIDTH - 12, y), label, "#dde2e8", load_font(13), "rm")


def _draw_outlined_text(
    canvas: ImageDraw.ImageDraw,
    position: tuple[float, float],
    text: str,
    anchor: str,
    colour: str,
    size: int,
) -> None:
    canvas.text(
        position, text, colour, load_font(size), anchor, stroke_width=2, stroke_fill="black"
    )
