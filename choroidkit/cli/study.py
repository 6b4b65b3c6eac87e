"""The `summarise` and `change` commands."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.output import OutputFormat, print_rows, progress, say
from choroidkit.data.arrays import Row
from choroidkit.plugin.runtime import Runtime
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY
from choroidkit.study import api as study_api
from choroidkit.study.measures import select_main_regions
from choroidkit.study.summary.table_format import format_summary_table

_MAX_TABLE_ROWS = 60
_OutFlag = Annotated[
    Path, typer.Option(help="The folder for tables, figures and the methods text.")
]
_BaselineFlag = Annotated[
    str | None, typer.Option(help="The visit that changes are taken from; by default the first.")
]


def summarise(
    results: Annotated[
        Path, typer.Argument(help="The results folder, or its measurements.csv, or changes.csv.")
    ] = DEFAULT_RESULTS_DIRECTORY,
    by: Annotated[
        list[str] | None,
        typer.Option(help="A column of your list. Repeatable: groups of the first are compared."),
    ] = None,
    adjust: Annotated[
        list[str] | None, typer.Option(help="Adjust the differences for this column. Repeatable.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(help="The group that the others are compared with.")
    ] = None,
    region: Annotated[list[str] | None, typer.Option(help="Only this region. Repeatable.")] = None,
    measure: Annotated[
        list[str] | None, typer.Option(help="Only this column, such as cvi. Repeatable.")
    ] = None,
    change: Annotated[
        bool, typer.Option("--change", help="Summarise each eye's change from its baseline.")
    ] = False,
    baseline: _BaselineFlag = None,
    out: _OutFlag = Path("choroidkit-summary"),
    output_format: flags.FormatFlag = "table",
) -> None:
    """Give each group's mean, SD and median, with the differences, figures and a methods text."""
    loaded_results = api.open_results(results) if (results / "scans").is_dir() else None
    with progress() as on_progress:
        rows = study_api.summarise(
            loaded_results or results, by=flags.split_names(by), adjust=flags.split_names(adjust),
            reference=reference, baseline=baseline, out=out,
            regions=flags.split_names(region), measures=flags.split_names(measure), change=change,
            runtime=Runtime(on_progress=partial(on_progress, "Eyes")), say=say,
        )  # fmt: skip
    if output_format == "table":
        rows = format_summary_table(rows, all_regions=bool(region), all_measures=bool(measure))
    _print_truncated_rows(rows, list(rows[0]), output_format)
    say(f"Every region and measure, the figures and the methods text: {out}")
    raise typer.Exit(1 if loaded_results and loaded_results.out_of_date else 0)


def change(
    results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY,
    baseline: _BaselineFlag = None,
    by: Annotated[
        list[str] | None, typer.Option(help="The column whose groups the figures show.")
    ] = None,
    pictures: Annotated[
        bool, typer.Option("--pictures", help="Also draw each eye's own change.")
    ] = False,
    out: _OutFlag = Path("choroidkit-change"),
    output_format: flags.FormatFlag = "table",
) -> None:
    """Measure each eye's change from its first visit, by the list's `subject` and `visit`."""
    loaded_results = api.open_results(results)
    with progress() as on_progress:
        rows = study_api.change(
            loaded_results, baseline=baseline, by=flags.split_names(by), pictures=pictures, out=out,
            runtime=Runtime(on_progress=partial(on_progress, "Eyes")), say=say,
        )  # fmt: skip
    column_names = list(rows[0])
    if output_format == "table":
        [region, *_] = select_main_regions([str(row["region"]) for row in rows], ("3mm",))
        rows = [
            row
            for row in rows
            if row["region"] == region or (row["region"] == "whole" and row["shift_um"] is None)
        ]
        column_names = ["subject", "eye", "visit", "region", "status", "change_um", "change_low_um"]
        column_names += ["change_high_um", "hours_apart", "reason"]
    _print_truncated_rows(rows, column_names, output_format)
    say(f"Every region and measure, the figures and the methods text: {out}")
    raise typer.Exit(1 if loaded_results.out_of_date else 0)


def _print_truncated_rows(
    rows: Sequence[Row], column_names: Sequence[str], output_format: OutputFormat
) -> None:
    is_truncated = output_format == "table" and len(rows) > _MAX_TABLE_ROWS
    print_rows(rows[:_MAX_TABLE_ROWS] if is_truncated else rows, column_names, output_format)
    if is_truncated:
        say(f"Only the first {_MAX_TABLE_ROWS} rows are shown.")
