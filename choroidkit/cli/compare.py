from pathlib import Path
from typing import Annotated

import typer

from choroidkit.cli import flags
from choroidkit.cli.output import OutputFormat, print_rows, say
from choroidkit.data.arrays import Row
from choroidkit.results.results import Results
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY
from choroidkit.study.evaluation import comparison, inter_rater
from choroidkit.study.summary.table_format import format_agreement_table


def compare(
    first: Annotated[Path, typer.Argument(help="A table of measurements: the reference.")],
    second: Annotated[Path, typer.Argument(help="The table to compare with it.")],
    on: Annotated[
        list[str] | None,
        typer.Option(help="Columns that pair the rows. By default scan, region and frame."),
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(help="Columns to compare. By default thickness, areas and CVI."),
    ] = None,
    subject: Annotated[
        str | None, typer.Option(help="The column that names the person. By default `subject`.")
    ] = None,
    unreviewed: Annotated[
        bool, typer.Option("--unreviewed", help="Also count the values that still ask for review.")
    ] = False,
    out: Annotated[Path, typer.Option(help="The folder for tables and plots.")] = Path(
        "choroidkit-comparison"
    ),
    output_format: flags.FormatFlag = "table",
) -> None:
    """Measure the agreement of two methods, graders or visits: the second minus the first."""
    sources = [comparison.open_if_results(path) for path in (first, second)]
    rows = comparison.compare(
        *sources, on=flags.split_names(on), columns=flags.split_names(column), subject=subject,
        unreviewed=unreviewed, out=out, say=say,
    )  # fmt: skip
    _print_agreement(rows, output_format, out)
    is_stale = any(isinstance(source, Results) and source.out_of_date for source in sources)
    raise typer.Exit(1 if is_stale else 0)


def agreement(
    results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY,
    grader: Annotated[
        list[str] | None, typer.Option(help="Give it twice, if more than two have graded.")
    ] = None,
    out: Annotated[
        Path, typer.Option(help="The folder for tables and plots.")
    ] = inter_rater.DEFAULT_AGREEMENT_DIRECTORY,
    output_format: flags.FormatFlag = "table",
) -> None:
    """Measure how well two graders agree, on the scans that both reviewed."""
    _print_agreement(
        inter_rater.agreement(results, graders=flags.split_names(grader), out=out, say=say),
        output_format,
        out,
    )


def _print_agreement(rows: list[Row], output_format: OutputFormat, output_directory: Path) -> None:
    printed_rows = format_agreement_table(rows) if output_format == "table" else rows
    print_rows(printed_rows, list(printed_rows[0]), output_format)
    say(
        "Intervals are 95%, and count subjects. "
        f"Every statistic, the pairs and the plots: {output_directory}"
    )
