"""Select the figures of a summary, and compute the group means that they show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.io.table_reader import normalise_heading
from choroidkit.study.measures import (
    get_measure_columns,
    is_change,
    select_main_measures,
    select_main_regions,
)
from choroidkit.study.samples import Sample
from choroidkit.study.summary.group_summary import Summary
from choroidkit.study.summary.grouping import Group
from choroidkit.study.visits import parse_visit_days

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from choroidkit.figures.groups import ConfidenceBand

MAX_PLOTTED_GROUPS = 24
# A position is plotted if at least this fraction and this number of a group's eyes have a value.
_MIN_EYE_FRACTION, _MIN_EYE_COUNT = 2 / 3, 3


class _MeanAccumulator:
    """The running mean of one group's en-face maps (2-D) or profiles (1-D).

    Profiles are summed per subject, for the confidence band. Maps have one sum for all subjects.
    """

    def __init__(self) -> None:
        self._sums: dict[int, Array] = {}
        self.count = 0

    def add(self, subject_index: int, values: Array) -> None:
        key, is_valid = subject_index if values.ndim == 1 else 0, np.isfinite(values)
        self._sums[key] = self._sums.get(key, 0) + np.array(
            [np.where(is_valid, values, 0), is_valid], "f4"
        )
        self.count += 1

    def compute_band(self) -> "ConfidenceBand":
        from scipy import special

        from choroidkit.figures.groups import ConfidenceBand

        sums, counts = np.stack(list(self._sums.values()), axis=1)
        eye_counts, subject_counts = counts.sum(0, dtype=float), (counts > 0).sum(0)
        min_count = max(_MIN_EYE_FRACTION * self.count, min(_MIN_EYE_COUNT, self.count))
        with np.errstate(all="ignore"):
            mean = np.where(eye_counts >= min_count, sums.sum(0, dtype=float) / eye_counts, np.nan)
            variance = ((sums - mean * counts) ** 2).sum(0) * subject_counts / (subject_counts - 1)
            half_width = special.stdtrit(subject_counts - 1, 0.975) * np.sqrt(variance) / eye_counts
        return ConfidenceBand(mean, mean - half_width, mean + half_width)


def draw_summary_figures(
    summary: Summary, samples: Iterable[Sample], include_region_plots: bool = True
) -> list[tuple[str, "Figure"]]:
    """Return (file stem, figure) pairs. Without `include_region_plots`, only maps and profiles."""
    from matplotlib import rc_context

    from choroidkit.figures.groups import PLOT_STYLE

    if len(summary.grouping.groups) > MAX_PLOTTED_GROUPS:
        return []
    measures = list(dict.fromkeys(str(row["measure"]) for row in summary.rows if row["n"]))
    measures = measures if summary.request.measures else select_main_measures(measures)
    with rc_context(PLOT_STYLE):
        return [
            *(_draw_region_plot(summary, measure) for measure in measures if include_region_plots),
            *_draw_enface_plots(summary, samples, measures),
        ]


def _draw_region_plot(summary: Summary, measure: str) -> tuple[str, "Figure"]:
    """Draw a time series for each region if the groups differ in `visit`, or else a dot plot."""
    from choroidkit.figures.groups import ConfidenceBand, draw_dot_plot, draw_time_series

    groups, label = summary.grouping.groups, _get_measure_label(measure)
    rows = {
        (row["region"], tuple(row[name] for name in summary.columns)): row
        for row in summary.rows
        if row["measure"] == measure and row["n"]
    }
    regions = list(dict.fromkeys(str(region) for region, _ in rows))
    regions = regions[:9] if summary.request.regions else select_main_regions(regions)

    def build_band(region: str, band_groups: Iterable[Group]) -> "ConfidenceBand":
        band_rows = [rows.get((region, group), {}) for group in band_groups]
        values = [
            [row.get(name) for row in band_rows] for name in ("mean", "mean_low", "mean_high")
        ]
        return ConfidenceBand(*np.array(values, float))

    keys = list(map(normalise_heading, summary.grouping.columns))
    if "visit" not in keys:
        panels = {
            region: (summary.get_group_values(region, measure), build_band(region, groups))
            for region in regions
        }
        figure = draw_dot_plot(panels, list(map(_format_group_label, groups)), label)
        return f"groups-{measure}", _add_zero_line_if_change(figure, measure)
    visit_index = keys.index("visit")

    def insert_visit(arm: Group, visit: str) -> Group:
        return *arm[:visit_index], visit, *arm[visit_index:]

    visits = [visit for visit in summary.grouping.levels[visit_index] if visit]
    arms = list(dict.fromkeys(group[:visit_index] + group[visit_index + 1 :] for group in groups))
    time_series = {
        region: {
            _format_group_label(arm): build_band(
                region, (insert_visit(arm, visit) for visit in visits)
            )
            for arm in arms
        }
        for region in regions
    }
    counts = {
        visit: [rows.get((regions[0], insert_visit(arm, visit)), {}).get("n", 0) for arm in arms]
        for visit in visits
    }
    count_text = "; ".join(f"{visit}: {', '.join(map(str, counts[visit]))}" for visit in visits)
    caption = f"In {regions[0]}, n at {count_text}."
    if is_change(measure):  # prepend the baseline, at which the change is zero
        visits = [summary.baseline or "baseline", *visits]
        for bands in time_series.values():
            bands |= {
                name: ConfidenceBand(*np.pad(band, ((0, 0), (1, 0))))
                for name, band in bands.items()
            }
    figure = draw_time_series(time_series, visits, parse_visit_days(visits), label, caption)
    return f"course-{measure}", _add_zero_line_if_change(figure, measure)


def _add_zero_line_if_change(figure: "Figure", measure: str) -> "Figure":
    from choroidkit.figures.groups import add_zero_line

    if is_change(measure):
        add_zero_line(figure)
    return figure


def _draw_enface_plots(
    summary: Summary, samples: Iterable[Sample], measures: list[str]
) -> Iterator[tuple[str, "Figure"]]:
    """Yield the group mean maps or profiles of each measure and en-face shape."""
    from choroidkit.figures.groups import draw_maps, draw_profiles

    grouping = summary.grouping
    accumulators: dict[tuple[str, str], dict[int, _MeanAccumulator]]
    accumulators = defaultdict(lambda: defaultdict(_MeanAccumulator))
    for sample, group_index, subject_index in zip(
        samples, grouping.group_indices.tolist(), grouping.subject_indices.tolist(), strict=True
    ):
        if sample.enface_shape:
            for measure, values in sample.load_enface_maps().items():
                if measure in measures and sample.is_usable(sample.rows[0], measure):
                    accumulator = accumulators[measure, sample.enface_shape][group_index]
                    accumulator.add(subject_index, values)
    for (measure, shape), group_accumulators in accumulators.items():
        label = _get_measure_label(measure)
        bands = [
            (grouping.groups[index], accumulator.count, accumulator.compute_band())
            for index, accumulator in sorted(group_accumulators.items())
        ]
        if not any(np.isfinite(band.mean).any() for *_, band in bands):
            continue
        if shape == "area":
            maps = {
                f"{_format_group_label(group)} (n = {count})": band.mean
                for group, count, band in bands
            }
            yield f"map-{measure}", draw_maps(maps, label, is_change(measure))
            continue
        panels: dict[str, dict[str, ConfidenceBand]] = defaultdict(dict)
        for group, count, band in bands:
            title = _format_group_label(group[1:]) if group[1:] else ""
            panels[title][f"{_format_group_label(group[:1])} (n = {count})"] = band
        figure = draw_profiles(panels, shape, label)
        yield f"profile-{shape}-{measure}", _add_zero_line_if_change(figure, measure)


def _format_group_label(group: Group) -> str:
    # Matplotlib omits a label that starts with an underscore from the legend.
    return ", ".join((level or "(blank)")[:40] for level in group).lstrip("_") or "all"


def _get_measure_label(measure: str) -> str:
    return get_measure_columns()[measure].label or measure
