"""En-face maps of a measure, with the ETDRS grid or a square grid drawn over them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Fovea
from choroidkit.data.geometry import Eye, compute_unit_vector
from choroidkit.figures.fundus import draw_fundus_background, draw_scan_path
from choroidkit.regions.coordinates import interpolate_ascans
from choroidkit.regions.directions import get_direction_name
from choroidkit.regions.fields import ScanLayout, iter_fields
from choroidkit.regions.grids import Grid


@dataclass(frozen=True)
class FundusGrid:
    """A grid of `size` x `size` pixels that covers a scan, with superior at the top."""

    layout: ScanLayout
    size: int

    @property
    def extent_mm(self) -> tuple[float, float, float, float]:
        """The grid's left, right, bottom and top edges."""
        frames = np.arange(len(self.layout.paths.angles_deg))[:, None]
        ends_mm = self.layout.compute_position(
            frames, np.array([0, self.layout.column_count])
        ).reshape(-1, 2)
        x, y = (ends_mm.min(0) + ends_mm.max(0)) / 2
        half_size_mm = np.ptp(ends_mm, axis=0).max() * 0.51
        return x - half_size_mm, x + half_size_mm, y - half_size_mm, y + half_size_mm

    def locate_ascans(self) -> tuple[Array, Array]:
        """Return two flat A-scan indices and their weights for each pixel, each as (2, size**2)."""
        left, right, bottom, top = self.extent_mm
        fractions = (np.arange(self.size) + 0.5) / self.size
        x, y = np.meshgrid(left + fractions * (right - left), top - fractions * (top - bottom))
        return self.layout.locate(np.stack([x.ravel(), y.ravel()], 1))

    def resample(self, values: Array) -> Array:
        return interpolate_ascans(values, *self.locate_ascans()).reshape(self.size, self.size)


def compute_colour_range(values: Array) -> tuple[float, float]:
    """Return the 1st and 99th percentiles of the finite `values`, as a non-empty range."""
    finite_values = values[np.isfinite(values)]
    low, high = np.quantile(finite_values, [0.01, 0.99]) if finite_values.size else (0, 1)
    return float(low), float(max(high, low + 0.01 * abs(low) + 1e-6))


def draw_on_fundus(analysis: Analysis, fundus_image: Array) -> Image.Image:
    """Draw the thickness along the scan path on `fundus_image`, for a scan that has no map."""
    scan, (figure, axes, colour_bar_axes) = analysis.scan, _create_map_figure("0.85")
    assert scan.fundus is not None
    thickness = analysis.estimate.thickness * (scan.geometry.axial_um or 1)
    mappable = draw_scan_path(axes, fundus_image, scan, scan.fundus, thickness)
    figure.colorbar(
        mappable, colour_bar_axes, label=f"Thickness ({'µm' if scan.geometry.axial_um else 'px'})"
    )
    return _render_figure(figure)


def _create_map_figure(background_colour: str) -> tuple[Any, Any, Any]:
    """Return the figure, the map's axes and the colour bar's axes."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.6, 5.0), dpi=200)
    axes = figure.add_axes(
        (0.05, 0.11, 0.74, 0.83), facecolor=background_colour, xticks=[], yticks=[]
    )
    return figure, axes, figure.add_axes((0.85, 0.11, 0.03, 0.83))


def _render_figure(figure: Any) -> Image.Image:
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas: Any = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def draw_map(
    analysis: Analysis,
    layout: ScanLayout,
    name: str,
    values: Array,
    fundus_image: Array | None = None,
) -> Image.Image:
    """Draw the (frame, column) `values` of the measure `name`, over `fundus_image` if given."""
    from matplotlib.patheffects import withStroke

    # A map with no table column of its name is an en-face view, in which high values are dark.
    columns = (column for step in analysis.steps.quantifiers for column in step.columns)
    column = next((column for column in columns if column.name == name), None)
    is_enface_view = column is None
    grid, geometry, fovea = (
        FundusGrid(layout, 520 if is_enface_view else 300),
        analysis.scan.geometry,
        analysis.estimate.fovea,
    )
    map_values = grid.resample(values)
    background_colour = "#b9cfe0" if is_enface_view else "0.85"
    figure, axes, colour_bar_axes = _create_map_figure(background_colour)
    opacity, (left, right, bottom, top) = 1.0, grid.extent_mm
    if fundus_image is not None and not is_enface_view:
        draw_fundus_background(axes, fundus_image, analysis.scan, layout)
        margin = 0.15 * (right - left)
        opacity, left, right = 0.55, left - margin, right + margin
        bottom, top = bottom - margin, top + margin
    low, high = (0.0, 1.0) if is_enface_view else compute_colour_range(map_values)
    is_fraction = column is not None and column.unit == "fraction"
    colour_map = "gray_r" if is_enface_view else "magma" if is_fraction else "viridis"
    mappable = axes.imshow(
        map_values, colour_map, vmin=low, vmax=high, alpha=opacity, extent=grid.extent_mm
    )
    label = (column.label or name) if column else name.replace("-", " ")
    is_thickness = column in analysis.steps.quantifiers[0].columns
    if is_thickness and analysis.rows[0].get("thickness_direction") == "perpendicular":
        label += ", perpendicular"
    figure.colorbar(mappable, colour_bar_axes, label=label)
    inferred = grid.resample(analysis.estimate.bridged * 1.0) > 0.5
    _draw_gaps_and_legend(
        figure,
        axes,
        grid,
        inferred & np.isfinite(map_values),
        background_colour if fundus_image is None else None,
    )
    outlined_style: dict[str, Any] = {
        "color": "white",
        "path_effects": [withStroke(linewidth=2.6, foreground="#222222")],
    }
    if fovea and not is_enface_view:
        value_labels = {
            str(row["region"]): f"{value:.2f}" if is_fraction else f"{value:.0f}"
            for row in analysis.rows
            if (value := row.get(name)) is not None
        }
        if analysis.grid and geometry.eye and layout.paths.oriented:
            _draw_squares(
                axes, analysis.grid, layout, fovea, geometry.eye, value_labels, outlined_style
            )
        else:
            _draw_etdrs(axes, layout, fovea, geometry.eye, value_labels, outlined_style)
    x, y = left + 0.04 * (right - left), bottom + 0.04 * (top - bottom)
    axes.plot([x, x + 1], [y, y], linewidth=2, **outlined_style)
    axes.text(
        x + 0.5, y + 0.015 * (top - bottom), "1 mm", ha="center", fontsize=8, **outlined_style
    )
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set_title("superior" if layout.paths.oriented else "direction unknown", fontsize=9)
    if layout.paths.oriented:
        axes.set_xlabel("inferior", fontsize=9)
        axes.set_ylabel(get_direction_name(180, geometry.eye), fontsize=9)
        side = get_direction_name(0, geometry.eye)
        axes.text(1.01, 0.5, side, rotation=-90, va="center", size=9, transform=axes.transAxes)
    return _render_figure(figure)


def _draw_gaps_and_legend(
    figure: Any, axes: Any, grid: FundusGrid, inferred: Array, background_colour: str | None
) -> None:
    """Hatch the `inferred` pixels, and add a legend for the hatching and `background_colour`."""
    from matplotlib.patches import Patch

    legend_handles = (
        [Patch(facecolor=background_colour, edgecolor="0.4", label="not measured")]
        if background_colour
        else []
    )
    if inferred.any():
        placement = {"extent": grid.extent_mm, "origin": "upper"}
        axes.contourf(inferred, [0.5, 1.5], colors="none", hatches=["///"], **placement)
        legend_handles.append(
            Patch(facecolor="white", edgecolor="0.2", hatch="////", label="CSI inferred")
        )
    figure.legend(handles=legend_handles, loc="lower left", ncols=2, frameon=False, fontsize=8)


def _draw_etdrs(
    axes: Any,
    layout: ScanLayout,
    fovea: Fovea,
    eye: Eye | None,
    value_labels: dict[str, str],
    style: dict[str, Any],
) -> None:
    from matplotlib.patches import Circle

    centre, is_oriented = layout.compute_position(fovea.frame, fovea.column), layout.paths.oriented
    for radius_mm in (0.5, 1.5, 3.0):
        axes.add_patch(Circle(tuple(centre), radius_mm, fill=False, color="white", linewidth=1))
    for bearing_deg in (45, 135, 225, 315) if is_oriented else ():
        axes.plot(
            *(centre + np.outer([0.5, 3.0], compute_unit_vector(bearing_deg))).T,
            color="white",
            linewidth=1,
        )
    for field in iter_fields(eye, is_oriented, ()):
        if field.name in value_labels and (
            field.arc_deg == 90 or field.name == "central" or not is_oriented
        ):
            distance_mm = (field.inner_mm + field.outer_mm) / 2 if field.inner_mm else 0
            x, y = centre + distance_mm * compute_unit_vector(field.bearing_deg)
            axes.text(
                x,
                y,
                value_labels[field.name],
                ha="center",
                va="center",
                clip_on=True,
                weight="bold",
                **style,
            )


def _draw_squares(
    axes: Any,
    grid: Grid,
    layout: ScanLayout,
    fovea: Fovea,
    eye: Eye,
    value_labels: dict[str, str],
    style: dict[str, Any],
) -> None:
    unit_square, size = (
        np.array([(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)]),
        min(10, 64 / grid.cells_per_side),
    )
    for name, (corner, sides) in zip(
        grid.names, grid.iter_cell_corners(layout, fovea, eye), strict=True
    ):
        axes.plot(*(corner + unit_square @ sides).T, color="white", linewidth=0.6)
        x, y = corner + sides.sum(0) / 2
        label = value_labels.get(name, "")
        axes.text(x, y, label, ha="center", va="center", clip_on=True, size=size, **style)
