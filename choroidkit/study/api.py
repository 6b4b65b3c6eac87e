"""`summarise` and `change`: from a results directory to tables, plots and methods text."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from choroidkit.data.arrays import Row
from choroidkit.data.issues import Status
from choroidkit.errors import UsageError
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.messages import MessageCallback, ignore_message, logger, route_messages_to_say
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.io.table_reader import normalise_heading
from choroidkit.pipeline.refresh import resolve_result_set
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet
from choroidkit.results.results import Results
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY
from choroidkit.study.longitudinal.cohort_change import CohortChange
from choroidkit.study.samples import Sample, StoredSamples
from choroidkit.study.summary import methods_text
from choroidkit.study.summary.group_summary import Summary, SummaryRequest
from choroidkit.study.summary.grouping import find_group_column
from choroidkit.study.summary.plots import MAX_PLOTTED_GROUPS, draw_summary_figures
from choroidkit.study.summary.table_format import format_paper_table
from choroidkit.study.table_samples import read_samples

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
_EYE_COLUMNS = ("subject", "eye", "visit")


@route_messages_to_say
def summarise(
    results: PathLike | Results = DEFAULT_RESULTS_DIRECTORY,
    *,
    by: Names = (),
    adjust: Names = (),
    reference: str | None = None,
    regions: Names = (),
    measures: Names = (),
    change: bool = False,
    baseline: str | None = None,
    out: PathLike | None = None,
    runtime: Runtime | None = None,
    say: MessageCallback = ignore_message,
) -> list[Row]:
    """Compute group statistics from the values that passed all checks or that a grader accepted.

    Args:
        results: A results directory, the return value of `open_results`, `measurements.csv` or
            `changes.csv`.
        by: Columns of the scan list. The groups of the first are compared within the others.
        adjust: Columns that the differences are adjusted for, such as age.
        reference: The group that the others are compared with.
        regions: The regions to include; by default all.
        measures: The measure columns to include, such as `thickness_um`; by default all.
        change: If True, summarise each eye's change from its baseline, for each visit.
        baseline: The baseline visit; by default each eye's first.
        out: An output directory for the tables, the figures and the methods text.
        runtime: The device and the thread count.
        say: Called with each warning about the table.

    Returns:
        One row for each group, region and measure.

    Raises:
        UsageError: If `results` has nothing to summarise, a column, group, region or measure is
            unknown, or `adjust` or `reference` is given without `by`.
    """
    request = SummaryRequest(
        _to_tuple(by), _to_tuple(adjust), reference, _to_tuple(regions), _to_tuple(measures)
    )
    if not request.group_columns:
        for flag, value in (("--adjust", request.covariate_columns), ("--reference", reference)):
            if value:
                raise UsageError(f"{flag} applies to differences between groups, so it needs --by")
    result_set = changes = None
    samples: Iterable[Sample]
    if table_path := _find_table_path(results):
        if baseline:
            raise UsageError(
                f"{table_path}: --baseline needs the scans, so name the results folder"
            )
        samples = read_samples(table_path)
        has_changes = any("change_um" in sample.rows[0] for sample in samples)
        if change and not has_changes:
            raise UsageError(f"{table_path}: a change needs the scans, so name the results folder")
        change = has_changes
    else:
        result_set = _open_result_set(results)
        changes = _compute_changes(result_set, baseline, runtime) if change or baseline else None
        samples = changes.samples if changes else StoredSamples(result_set)
    summary = Summary(samples, add_visit_grouping(request) if change or changes else request)
    for note in summary.notes:
        logger.warning(note)
    if out:
        with lock_output_directory(Path(out), "summarise") as output_directory:
            _save_summary(output_directory, summary, samples, result_set, changes)
            output_directory.remove_stale()
    return summary.rows


@route_messages_to_say
def change(
    results: PathLike | Results = DEFAULT_RESULTS_DIRECTORY,
    *,
    baseline: str | None = None,
    by: Names = (),
    pictures: bool = False,
    out: PathLike | None = None,
    runtime: Runtime | None = None,
    say: MessageCallback = ignore_message,
) -> list[Row]:
    """Compute each eye's change from baseline, using the scan list's `subject` and `visit`.

    Args:
        results: A results directory, or the return value of `open_results`.
        baseline: The baseline visit; by default each eye's first.
        by: The group columns of the figures; by default one named like `group` or `arm`.
        pictures: If True, also plot the change of each eye.
        out: An output directory for the tables, the figures and the methods text.
        runtime: The device and the thread count.
        say: Called with each warning about the table.

    Returns:
        One row for each eye, follow-up visit and region.

    Raises:
        UsageError: If a scan has no `subject` or `visit`, the visits cannot be ordered,
            `baseline` is unknown, or no eye has two visits.
    """
    result_set = _open_result_set(results)
    changes = _compute_changes(result_set, baseline, runtime)
    if not out:
        if by or pictures:
            logger.warning("`by` and `pictures` were not used, since figures need `out`.")
        return changes.rows
    summary = None
    if any(row["change_um"] is not None for row in changes.rows):
        columns = _to_tuple(by) or find_group_column(result_set.collect_list_columns())
        summary = Summary(changes.samples, add_visit_grouping(SummaryRequest(columns)))
    with lock_output_directory(Path(out), "change") as output_directory:
        save_csv(output_directory, "changes.csv", list(changes.rows[0]), changes.rows)
        if summary:
            _save_summary(output_directory, summary, changes.samples, result_set, changes)
        for number, sample in enumerate(changes.samples if pictures else (), 1):
            if sample.enface_shape:
                label = " ".join(sample.get_attribute_text(name) or "" for name in _EYE_COLUMNS)
                stem = re.sub(r"[^\w.]+", "-", label)[:80]
                _save_figures(output_directory, _draw_eye_figures(sample), f"eyes/{number}-{stem}-")
        output_directory.remove_stale()
    return changes.rows


def add_visit_grouping(request: SummaryRequest) -> SummaryRequest:
    """Add `visit` to the group columns, so that changes at different visits are never pooled."""
    if "visit" in map(normalise_heading, request.group_columns):
        return request
    return replace(
        request,
        group_columns=(*request.group_columns, "visit"),
        should_compare=bool(request.group_columns),
    )


def _draw_eye_figures(sample: Sample) -> list[tuple[str, "Figure"]]:
    """Draw the change maps or profiles of one sample, whatever its status."""
    rows = [row | {"status": Status.OK} for row in sample.rows if row.get("change_um") is not None]
    if not rows:
        return []
    samples = [replace(sample, rows=rows)]
    summary = Summary(samples, SummaryRequest(_EYE_COLUMNS))
    figures = draw_summary_figures(summary, samples, include_region_plots=False)
    label = ", ".join(filter(None, map(sample.get_attribute_text, _EYE_COLUMNS)))
    title = f"{label}: {sample.rows[0]['status']}"
    for _, figure in figures:
        figure.axes[0].set_title(title, fontsize=10, parse_math=False)
    return figures


def _to_tuple(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _find_table_path(results: PathLike | Results) -> Path | None:
    """Return the table that `results` names, or None if it names a results directory."""
    if isinstance(results, Results):
        return None
    path = Path(results)
    if (path / "changes.csv").is_file() and not (path / "scans").exists():
        return path / "changes.csv"
    return path if path.is_file() else None


def _open_result_set(results: PathLike | Results) -> ResultSet:
    result_set = resolve_result_set(results)
    for note in result_set.notes:
        logger.warning(note)
    return result_set


def _compute_changes(
    results: ResultSet, baseline: str | None, runtime: Runtime | None
) -> CohortChange:
    changes = CohortChange(results, baseline, runtime or Runtime())
    for note in changes.notes:
        logger.warning(note)
    return changes


def _save_summary(
    directory: OutputDirectory,
    summary: Summary,
    samples: Iterable[Sample],
    results: ResultSet | None,
    changes: CohortChange | None,
) -> None:
    save_csv(directory, "summary.csv", list(summary.rows[0]), summary.rows)
    table = format_paper_table(summary.rows, all_measures=bool(summary.request.measures))
    save_csv(directory, "table.csv", list(table[0]), table)
    header = [*summary.columns, "region", "measure", "cause", "n"]
    save_csv(directory, "exclusions.csv", header, summary.exclusions)
    if changes and (rows := changes.repeatability):
        save_csv(directory, "repeatability.csv", list(rows[0]), rows)
    if results:
        paragraphs = [methods_text.format_change_paragraph(changes)] if changes else []
        paragraphs.append(methods_text.format_statistics_paragraph(summary))
        citations = methods_text.list_statistics_citations(summary)
        markdown = results.build_methods_text().to_markdown(paragraphs, citations)
        directory.write("methods.md", markdown)
    if len(summary.grouping.groups) > MAX_PLOTTED_GROUPS:
        logger.warning(f"No figures were drawn, since there are over {MAX_PLOTTED_GROUPS} groups.")
    _save_figures(directory, draw_summary_figures(summary, samples), "figures/")


def _save_figures(
    directory: OutputDirectory, figures: Iterable[tuple[str, "Figure"]], prefix: str
) -> None:
    from choroidkit.figures.groups import render_figure

    for name, figure in figures:
        for image_format in ("png", "svg"):
            directory.write(f"{prefix}{name}.{image_format}", render_figure(figure, image_format))
