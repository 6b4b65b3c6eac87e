"""A scatter plot and a Bland-Altman plot, side by side."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from choroidkit.data.arrays import Array
from choroidkit.figures.style import BLUE, VERMILION


def save_agreement_plot(
    path: Path, measure: str, first: Array, second: Array, first_name: str, second_name: str
) -> None:
    figure = Figure(figsize=(9.6, 4.4), dpi=130)
    figure.subplots_adjust(left=0.08, right=0.92, bottom=0.13, top=0.88, wspace=0.28)
    figure.suptitle(f"{measure} (n = {len(first)})", parse_math=False)
    scatter_axes, difference_axes = figure.subplots(1, 2)
    marker_style = {"color": BLUE, "markersize": 4.5, "alpha": 0.7, "markeredgewidth": 0}
    limits = [min(first.min(), second.min()), max(first.max(), second.max())]
    scatter_axes.plot(limits, limits, color="0.6", linewidth=1)
    scatter_axes.plot(first, second, "o", **marker_style)
    scatter_axes.set_xlabel(first_name, parse_math=False)
    scatter_axes.set_ylabel(second_name, parse_math=False)

    difference = second - first
    bias, half_width = difference.mean(), 1.96 * np.std(difference, ddof=min(1, len(first) - 1))
    difference_axes.plot((first + second) / 2, difference, "o", **marker_style)
    for level, line_style in ((bias, "-"), (bias - half_width, "--"), (bias + half_width, "--")):
        difference_axes.axhline(level, color=VERMILION, linestyle=line_style, linewidth=1)
        difference_axes.text(
            1.01,
            level,
            f"{level:+.3g}",
            va="center",
            transform=difference_axes.get_yaxis_transform(),
        )
    difference_axes.set_xlabel("mean of the two")
    difference_axes.set_ylabel(f"{second_name} minus {first_name}", parse_math=False)
    for axes in (scatter_axes, difference_axes):
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, format="png")
