"""Publication figures of groups: strip plots, time series, mean maps and mean profiles."""

import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from choroidkit.data.arrays import Array
from choroidkit.figures.style import BLUE, ORANGE, PINK, SKY_BLUE, VERMILION
from choroidkit.regions.enface_map import UNORIENTED_SHAPE, get_enface_positions

_COLOURS = (BLUE, VERMILION, "#009E73", PINK, ORANGE, SKY_BLUE, "#555555")
_MAX_POINT_COUNT = 400
_ERROR_BAR_CAPTION = "Bars are means with their 95% intervals."
_PROFILE_AXIS_LABELS = {
    "horizontal": "temporal \N{LEFTWARDS ARROW}  mm from the fovea  \N{RIGHTWARDS ARROW} nasal",
    "vertical": "inferior \N{LEFTWARDS ARROW}  mm from the fovea  \N{RIGHTWARDS ARROW} superior",
    UNORIENTED_SHAPE: "left \N{LEFTWARDS ARROW}  mm from the fovea  \N{RIGHTWARDS ARROW} right",
}
# Labels are never parsed as mathtext and stay editable text in SVG, whose ids are deterministic.
PLOT_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "choroidkit",
    "font.size": 9,
}


class ConfidenceBand(NamedTuple):
    """Means with their 95% intervals, NaN where there is none."""

    mean: Array
    low: Array
    high: Array


def render_figure(figure: Figure, output_format: str, dpi: int = 300) -> bytes:
    buffer = io.BytesIO()
    with rc_context(PLOT_STYLE):
        figure.savefig(
            buffer,
            format=output_format,
            dpi=dpi,
            metadata={"Date": None} if output_format == "svg" else None,
        )
    return buffer.getvalue()


def draw_dot_plot(
    panels: Mapping[str, tuple[Sequence[Array], ConfidenceBand]],
    group_names: Sequence[str],
    label: str,
) -> Figure:
    """Draw strip plots. `panels` maps each title to its groups' values and their means."""
    figure, all_axes = _create_panels(list(panels), max(2.6, 0.8 * len(group_names)), 3.3)
    rng = np.random.default_rng(0)
    for axes, (groups, band) in zip(all_axes, panels.values(), strict=True):
        for index, values in enumerate(groups):
            sample = rng.permutation(values)[:_MAX_POINT_COUNT]
            positions = index + rng.uniform(-0.22, 0.1, len(sample))
            axes.plot(
                positions, sample, "o", color=_get_group_colour(index), ms=3.2, alpha=0.55, mew=0
            )
        _draw_error_bars(
            axes, np.arange(len(group_names)) + 0.24, band, color="black", linestyle="none"
        )
        labels = [
            f"{name}\nn = {len(values)}" for name, values in zip(group_names, groups, strict=True)
        ]
        axes.set(
            xticks=range(len(group_names)), xticklabels=labels, xlim=(-0.6, len(group_names) - 0.4)
        )
    return _add_labels(figure, all_axes, label, f"Dots are scans. {_ERROR_BAR_CAPTION}")


def draw_time_series(
    panels: Mapping[str, Mapping[str, ConfidenceBand]],
    visits: Sequence[str],
    days: Sequence[float] | None,
    label: str,
    caption: str,
) -> Figure:
    """Draw time series. `panels` maps each title to each group's means, one for each of `visits`.

    Visits are spaced by `days`, or evenly if `days` is None or the tick labels would overlap.
    """
    figure, all_axes = _create_panels(list(panels), max(3.0, 0.7 * len(visits)), 3.4)
    ticks = np.arange(len(visits), dtype=float)
    if days and len(days) > 1 and np.diff(days).min() > 0.1 * np.ptp(days):
        ticks = (np.array(days) - days[0]) / np.ptp(days) * ticks[-1]
    elif days and len(days) > 2:
        caption += " Visits are spaced evenly, not by time."
    for axes, groups in zip(all_axes, panels.values(), strict=True):
        for index, (name, band) in enumerate(groups.items()):
            is_finite = np.isfinite(band.mean)
            positions = ticks[is_finite] + 0.06 * (index - (len(groups) - 1) / 2)
            _draw_error_bars(
                axes,
                positions,
                ConfidenceBand(*(array[is_finite] for array in band)),
                color=_get_group_colour(index),
                label=name,
            )
        axes.set_xticks(ticks, visits, rotation=30, ha="right", rotation_mode="anchor")
        axes.set_xlim(-0.4, len(visits) - 0.6)
    return _add_labels(figure, all_axes, label, f"{_ERROR_BAR_CAPTION} {caption}")


def draw_profiles(
    panels: Mapping[str, Mapping[str, ConfidenceBand]], shape: str, label: str
) -> Figure:
    figure, all_axes = _create_panels(list(panels), 4.6, 3.2)
    positions = get_enface_positions(shape)
    x = np.linspace(0, 360, len(positions)) if shape == "circle" else positions.sum(1)
    for axes, groups in zip(all_axes, panels.values(), strict=True):
        for index, (name, band) in enumerate(groups.items()):
            axes.fill_between(
                x, band.low, band.high, color=_get_group_colour(index), alpha=0.18, lw=0
            )
            axes.plot(x, band.mean, color=_get_group_colour(index), label=name)
        if shape == "circle":
            sides = ("temporal", "superior", "nasal", "inferior", "temporal")
            axes.set(xticks=range(0, 361, 90), xticklabels=sides)
        else:
            axes.set_xlabel(_PROFILE_AXIS_LABELS[shape])
    return _add_labels(figure, all_axes, label, "Lines are means, and bands their 95% intervals.")


def draw_maps(maps: Mapping[str, Array], label: str, is_diverging: bool) -> Figure:
    """Draw `maps` on one colour scale, centred on 0 if `is_diverging`.

    NaN, where too few eyes have a value, is grey.
    """
    figure, all_axes = _create_panels(list(maps), 3.0, 3.1)
    positions, is_finite = get_enface_positions("area"), np.isfinite(list(maps.values()))
    low, high = np.quantile(np.array(list(maps.values()))[is_finite], [0.005, 0.995])
    if is_diverging:
        low, high = -(max_magnitude := max(abs(low), abs(high), 1e-6)), max_magnitude
    map_edge_mm = np.abs(positions).max() + 0.075
    axis_limit_mm = np.abs(positions[is_finite.any(0)]).max() + 0.2
    for axes, values in zip(all_axes, maps.values(), strict=True):
        colour_map = "RdBu_r" if is_diverging else "viridis"
        mappable = axes.imshow(
            values, colour_map, vmin=low, vmax=high, extent=(-map_edge_mm, map_edge_mm) * 2
        )
        for radius_mm in (0.5, 1.5, 3.0):
            axes.add_patch(Circle((0, 0), radius_mm, fill=False, color="0.15", linewidth=0.6))
        axes.set(
            xlim=(-axis_limit_mm, axis_limit_mm),
            ylim=(-axis_limit_mm, axis_limit_mm),
            facecolor="0.8",
        )
        axes.set_xlabel("temporal \N{LEFTWARDS ARROW}  mm  \N{RIGHTWARDS ARROW} nasal")
    all_axes[0].set_ylabel("inferior \N{LEFTWARDS ARROW}  mm  \N{RIGHTWARDS ARROW} superior")
    figure.colorbar(mappable, ax=all_axes, label=label, shrink=0.85)
    return figure


def add_zero_line(figure: Figure) -> None:
    """Mark zero in every panel of a plot of changes."""
    for axes in figure.axes:
        axes.axhline(0, color="0.6", linewidth=0.7, zorder=0)


def _create_panels(titles: Sequence[str], width: float, height: float) -> tuple[Figure, list[Any]]:
    column_count = min(len(titles), 3 if len(titles) != 4 else 2)
    row_count = math.ceil(len(titles) / column_count)
    figure = Figure(figsize=(0.7 + width * column_count, height * row_count), layout="constrained")
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for axes, title in zip(grid, titles, strict=False):
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[len(titles) :]:
        axes.remove()
    return figure, list(grid[: len(titles)])


def _add_labels(figure: Figure, all_axes: Sequence[Any], label: str, caption: str) -> Figure:
    all_axes[0].set_ylabel(label)
    figure.supxlabel(textwrap.fill(caption, round(15 * figure.get_figwidth())), size=7.5)
    for axes in all_axes:
        if (entry_count := len(axes.get_legend_handles_labels()[0])) > 1:  # between title and data
            axes.set_title(axes.get_title(), fontsize=10, pad=10 + 12 * math.ceil(entry_count / 2))
            axes.legend(
                frameon=False, loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, fontsize=8
            )
    return figure


def _draw_error_bars(axes: Any, positions: Array, band: ConfidenceBand, **style: Any) -> None:
    bar_lengths = np.nan_to_num([band.mean - band.low, band.high - band.mean]).clip(0)
    axes.errorbar(
        positions, band.mean, bar_lengths, marker="o", ms=4, capsize=2.5, linewidth=1.3, **style
    )


def _get_group_colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
