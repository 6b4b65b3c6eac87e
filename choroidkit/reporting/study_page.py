"""The report's study page: the output of `summarise` and `change` with default options."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from choroidkit.errors import UsageError
from choroidkit.io.atomic import write_atomically
from choroidkit.io.table_reader import normalise_heading
from choroidkit.plugin.runtime import Runtime
from choroidkit.results.result_set import ResultSet
from choroidkit.study.api import add_visit_grouping
from choroidkit.study.longitudinal.cohort_change import CohortChange
from choroidkit.study.samples import Sample, StoredSamples
from choroidkit.study.summary import methods_text
from choroidkit.study.summary.group_summary import Summary, SummaryRequest
from choroidkit.study.summary.grouping import find_group_column
from choroidkit.study.summary.plots import draw_summary_figures
from choroidkit.study.summary.table_format import format_summary_table

_SCREEN_DPI = 130


def find_study_columns(results: ResultSet) -> tuple[str, ...]:
    """Return the scan list's group and visit columns, each only if it has several values."""
    values_by_column = results.collect_list_columns()
    visit_columns = (
        name
        for name, values in values_by_column.items()
        if normalise_heading(name) == "visit" and len(values) > 1
    )
    return (*find_group_column(values_by_column), *visit_columns)


def build_study_sections(
    results: ResultSet, columns: tuple[str, ...], report_directory: Path, runtime: Runtime
) -> Iterator[dict[str, Any]]:
    """Yield the page's sections, and write their plots into `report_directory`.

    A `UsageError` ends the sections with one that holds its message.
    """
    group_columns = tuple(name for name in columns if normalise_heading(name) != "visit")
    try:
        yield _build_section(
            "Groups" if group_columns else "Visits",
            StoredSamples(results),
            SummaryRequest(columns),
            report_directory,
        )
        if group_columns != columns:
            changes = CohortChange(results, None, runtime)
            section = _build_section(
                "Change",
                changes.samples,
                add_visit_grouping(SummaryRequest(group_columns)),
                report_directory,
            )
            section["notes"] += changes.notes
            section["methods"] = (
                f"{methods_text.format_change_paragraph(changes)} {section['methods']}"
            )
            yield section
    except UsageError as error:
        yield {"title": "Not summarised", "notes": [f"{error}."]}


def _build_section(
    title: str, samples: Iterable[Sample], request: SummaryRequest, report_directory: Path
) -> dict[str, Any]:
    from choroidkit.figures.groups import render_figure

    summary, image_names = Summary(samples, request), []
    for name, figure in draw_summary_figures(summary, samples):
        image_names.append(f"study-{name}.png")
        write_atomically(
            report_directory / image_names[-1], render_figure(figure, "png", _SCREEN_DPI)
        )
    rows = format_summary_table(summary.rows)
    return {
        "title": title,
        "rows": rows,
        "columns": [name for name in rows[0] if any(row[name] is not None for row in rows)],
        "images": image_names,
        "notes": summary.notes,
        "methods": methods_text.format_statistics_paragraph(summary),
    }
