"""Agreement between two tables of measurements: two methods, graders or visits."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from choroidkit.data.arrays import Row
from choroidkit.data.issues import Status
from choroidkit.data.options import format_unknown_name
from choroidkit.data.rows import normalise_row
from choroidkit.errors import UsageError
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.messages import MessageCallback, ignore_message, logger, route_messages_to_say
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.io.table_reader import Table, TableRow, is_number, normalise_heading
from choroidkit.pipeline.refresh import load_results
from choroidkit.plugin.registry import get_registry
from choroidkit.quality.status import is_measure_usable
from choroidkit.results.results import Results
from choroidkit.store.store import Store
from choroidkit.study.measures import select_main_regions
from choroidkit.study.stats.agreement import (
    IntervalScale,
    PairedMeasurements,
    build_statistic_rows,
    compute_agreement_rows,
)
from choroidkit.study.table_samples import read_status_columns, warn_of_stale_rows

DEFAULT_MEASURES = ("thickness_um", "tca_mm2", "la_mm2", "sa_mm2", "cvi", "stromal_index")
_TABLE_NAME = "measurements.csv"
RowKey = tuple[str, ...]


@route_messages_to_say
def compare(
    first: str | os.PathLike[str] | Results,
    second: str | os.PathLike[str] | Results,
    *,
    on: Sequence[str] = (),
    columns: Sequence[str] = (),
    subject: str | None = None,
    unreviewed: bool = False,
    out: str | os.PathLike[str] | None = None,
    say: MessageCallback = ignore_message,
) -> list[Row]:
    """Compute the agreement of two tables. Differences are `second` minus `first`.

    Args:
        first: The reference: a table of measurements, a results directory, or the return value
            of `open_results`.
        second: The table to compare with `first`, in any of the same forms.
        on: The key columns that pair the rows; by default scan, region and frame.
        columns: The columns to compare; by default thickness, areas and CVI.
        subject: The column that identifies the subject; by default `subject`.
        unreviewed: If True, also include the values that still need review.
        out: An output directory for the tables and plots.
        say: Called with each warning, such as for unmatched rows.

    Returns:
        One row for each region, measure and statistic, with its 95% interval.

    Raises:
        UsageError: If a table cannot be read, a column is unknown, a key is duplicated, or no
            pair of rows has two usable values.
    """
    key_columns = [normalise_heading(name) for name in ([on] if isinstance(on, str) else on)]
    tables = [_load_table(source, key_columns or ["scan"]) for source in (first, second)]
    common_columns = [name for name in tables[0].headings if name in tables[1].headings]
    key_columns = key_columns or [
        name for name in ("scan", "region", "frame") if name in common_columns
    ]
    for table in tables:
        for name in (*key_columns, *map(normalise_heading, columns)):
            if name not in table.headings:
                raise UsageError(
                    f"{table.path}: {format_unknown_name('column', name, table.headings)}"
                )
    subject_column = normalise_heading(subject or "subject")
    if subject and subject_column not in tables[0].headings:
        raise UsageError(
            f"{tables[0].path}: {format_unknown_name('column', subject, tables[0].headings)}"
        )
    measures = list(map(normalise_heading, columns)) or _select_default_measures(
        tables, [name for name in common_columns if name not in (*key_columns, subject_column)]
    )

    left, right = (_index_rows(table, key_columns) for table in tables)
    unmatched_rows = _report_unmatched_rows(left, right, key_columns)
    if subject_column not in tables[0].headings:
        logger.warning(
            "No `subject` column: each pair counts as another person, which may narrow the "
            "intervals."
        )

    # The regions of one scan are separate measures, not repeated samples of one measure.
    keys_by_region: dict[str, list[RowKey]] = defaultdict(list)
    for key in left:
        if key in right:
            region = left[key].get_cell("region").casefold() if "region" in key_columns else ""
            keys_by_region[region].append(key)
    rows: list[Row] = []
    pair_rows: list[Row] = []
    plot_data = {}
    unreviewed_rows: set[TableRow] = set()

    def read_value(row: TableRow, measure: str) -> float | None:
        value = row.parse_number(measure)
        if value is None or _is_value_usable(row, measure):
            return value
        unreviewed_rows.add(row)
        return value if unreviewed and row.get_cell("status").lower() != Status.FAILED else None

    for region, keys in keys_by_region.items():
        subjects = [
            left[key].get_text(subject_column) or left[key].get_text("scan") or " ".join(key)
            for key in keys
        ]
        for measure in measures:
            values = [[read_value(side[key], measure) for key in keys] for side in (left, right)]
            pairs = PairedMeasurements.from_complete_cases(values[0], values[1], subjects)
            if len(pairs.first):
                statistic_rows = _compute_coverage_rows(measure, values, subjects)
                statistic_rows += compute_agreement_rows(measure, pairs)
                rows += [{"region": region or None, **row} for row in statistic_rows]
                plot_data[measure, region] = pairs
                pair_rows += (
                    {**{name: left[key].get_cell(name) for name in key_columns}, "measure": measure}
                    | normalise_row(
                        {"first": reference, "second": value, "difference": value - reference}
                    )
                    for key, reference, value in zip(keys, *values, strict=True)
                    if reference is not None and value is not None
                )
    for table in tables:
        if row_count := sum(row.table is table for row in unreviewed_rows):
            consequence = "counted" if unreviewed else "left out; --unreviewed counts them"
            logger.warning(
                f"{table.path}: {row_count} row(s) have values that ask for review, which are "
                f"{consequence}."
            )
    if not rows and unreviewed_rows and not unreviewed:
        raise UsageError(
            "every pair has a value that asks for review; review them, or add --unreviewed"
        )
    if not rows:
        raise UsageError(
            f"no rows of the two tables pair up with values on {', '.join(key_columns)}; choose "
            "other columns with --on"
        )
    if out:
        with lock_output_directory(Path(out), "compare") as output_directory:
            _save_comparison(
                output_directory,
                {"agreement": rows, "pairs": pair_rows, "unmatched": unmatched_rows},
                key_columns,
                plot_data,
                (tables[0].path, tables[1].path),
            )
    return rows


def open_if_results(source: str | os.PathLike[str] | Results) -> Path | Results:
    """Open a results directory, which may be named by its unmodified `measurements.csv`."""
    if isinstance(source, Results):
        return source
    path = Path(source)
    store = Store(path if path.is_dir() else path.parent)
    is_store_table = path.name == _TABLE_NAME and store.open_output_directory().is_unchanged(
        _TABLE_NAME
    )
    if (path.is_dir() or is_store_table) and store.exists:
        return Results(load_results(store.path))
    return path / _TABLE_NAME if path.is_dir() else path


def _load_table(source: str | os.PathLike[str] | Results, key_columns: Sequence[str]) -> Table:
    """Read the table of `source`, and warn if its results are out of date."""
    source = open_if_results(source)
    if isinstance(source, Results):
        for note in source.notes:
            logger.warning(f"{source.folder}: {note}")
        return Table(source.folder / _TABLE_NAME, key_columns)
    table = Table(source, key_columns)
    warn_of_stale_rows(table)
    return table


def _is_value_usable(row: TableRow, measure: str) -> bool:
    """Apply the rule of `summarise`. A user's table may have no `status`, or unrelated values."""
    if row.get_cell("status").lower() not in tuple(Status):
        return True
    return is_measure_usable(read_status_columns(row), row.get_cell("verdict"), measure)


def _select_default_measures(tables: Sequence[Table], candidates: Sequence[str]) -> list[str]:
    """Return the standard measures among `candidates`, or else every numeric candidate."""

    def is_numeric(column: str) -> bool:
        rows = (row for table in tables for row in table.rows if row.get_text(column))
        return any(is_number(row.get_numeric_text(column)) for row in rows)

    measures = [
        name
        for name in (*DEFAULT_MEASURES, "vessel_fraction")
        if name in candidates and is_numeric(name)
    ]
    if "thickness_um" not in measures and "thickness_px" in candidates:
        measures.insert(0, "thickness_px")
    measures = measures or list(filter(is_numeric, candidates))
    if not measures:
        raise UsageError("the two tables share no column of numbers; name one with --column")
    return measures


def _index_rows(table: Table, key_columns: Sequence[str]) -> dict[RowKey, TableRow]:
    rows: dict[RowKey, TableRow] = {}
    for row in table.rows:
        key = tuple(row.get_numeric_text(name).casefold() for name in key_columns)
        if key in rows:
            raise UsageError(
                f"{row.location}: duplicate key ({', '.join(key)}), first in row "
                f"{rows[key].line_number}; add a column to --on, or keep one method in each table"
            )
        rows[key] = row
    return rows


def _report_unmatched_rows(
    left: Mapping[RowKey, TableRow], right: Mapping[RowKey, TableRow], key_columns: Sequence[str]
) -> list[Row]:
    """Warn of the rows whose key is in only one table, and return them for `unmatched.csv`."""
    unmatched_rows: list[Row] = [
        {
            "table": str(row.table.path),
            "row": row.line_number,
            **{name: row.get_cell(name) for name in key_columns},
        }
        for rows, other_rows in ((left, right), (right, left))
        for key, row in rows.items()
        if key not in other_rows
    ]
    for row in unmatched_rows[:20]:
        key_text = ", ".join(str(row[name]) for name in key_columns)
        logger.warning(f"Unmatched: {row['table']}, row {row['row']}: {key_text}")
    if unmatched_rows:
        logger.warning(f"{len(unmatched_rows)} row(s) have no partner and are left out.")
    return unmatched_rows


def _compute_coverage_rows(
    measure: str, values: Sequence[Sequence[float | None]], subjects: Sequence[str]
) -> list[Row]:
    """Return the fraction of pairs that have a value in both sequences of `values`."""
    is_complete = np.array([None not in pair for pair in zip(*values, strict=True)])
    return build_statistic_rows(
        measure,
        np.array(subjects),
        lambda indices: {"coverage": is_complete[indices].mean()},
        IntervalScale.PROPORTION,
    )


def _save_comparison(
    directory: OutputDirectory,
    tables: Mapping[str, Sequence[Row]],
    key_columns: Sequence[str],
    plot_data: dict[tuple[str, str], PairedMeasurements],
    paths: tuple[Path, Path],
) -> None:
    from choroidkit.figures.agreement import save_agreement_plot

    directory.check_writable(f"{name}.csv" for name in tables)
    for name, rows in tables.items():
        header = list(rows[0]) if rows else ["table", "row", *key_columns]
        save_csv(directory, f"{name}.csv", header, rows)
    axis_labels = [
        path.stem if paths[0].stem != paths[1].stem else path.absolute().parent.name
        for path in paths
    ]
    regions = select_main_regions([region for _, region in plot_data], ("whole",))
    for (measure, region), pairs in plot_data.items():
        is_headline = measure in get_registry().headline_columns
        if region in regions and (len(plot_data) <= 12 or is_headline):
            title = f"{measure} {region}".strip()
            stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", title)
            with directory.create_file(f"plots/{stem}.png") as path:
                save_agreement_plot(path, title, pairs.first, pairs.second, *axis_labels)
    directory.remove_stale()
