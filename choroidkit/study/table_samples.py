"""Read samples from an output table of choroidkit, which a user may have filtered or extended."""

from collections import defaultdict
from pathlib import Path

from choroidkit.data.arrays import Row, Value
from choroidkit.data.issues import Status
from choroidkit.errors import UsageError
from choroidkit.io.messages import logger
from choroidkit.io.table_reader import Table, TableRow, is_number
from choroidkit.plugin.registry import get_registry
from choroidkit.quality.status import build_status_columns
from choroidkit.store.reason_migration import parse_reason
from choroidkit.study.measures import get_measure_columns
from choroidkit.study.samples import Sample

_IDENTITY_COLUMNS = ("scan", "source", "method", "subject", "eye", "visit")


def _read_issue_codes(row: TableRow) -> Value:
    """Return the cell `issues`. A table from an earlier version has none, so parse `reason`."""
    if "issues" in row.table.headings:
        return row.get_cell("issues")
    is_failed = row.get_cell("status").lower() == Status.FAILED
    issues = parse_reason(row.get_cell("reason"), Status.FAILED if is_failed else Status.REVIEW)
    return build_status_columns(issues)["issues"]


def read_status_columns(row: TableRow) -> Row:
    """Return the columns of `row` that decide which of its measures are usable."""
    names = get_registry().status_columns.values()
    return {
        "status": row.get_cell("status").lower(),
        **{name: row.get_cell(name).lower() for name in names if row.get_cell(name)},
        "issues": _read_issue_codes(row),
    }


def read_samples(path: Path) -> list[Sample]:
    table = Table(path, ["region"])
    # A plugin's measure column may hold text, so require at least one number.
    measures = [
        name
        for name in (*get_measure_columns(), "thickness_at_least_um")
        if name in table.headings
        and any(is_number(row.get_numeric_text(name)) for row in table.rows)
    ]
    if "status" not in table.headings or not measures:
        raise UsageError(f"{path}: expected a results folder, measurements.csv or changes.csv")
    warn_of_stale_rows(table)
    rows_by_sample: dict[tuple[str, ...], dict[str, TableRow]] = defaultdict(dict)
    for row in table.rows:
        rows_by_region = rows_by_sample[tuple(map(row.get_cell, _IDENTITY_COLUMNS))]
        first_row = rows_by_region.setdefault(row.get_cell("region"), row)
        if first_row is not row:
            raise UsageError(f"{row.location}: repeats row {first_row.line_number}")

    def parse_row(row: TableRow) -> Row:
        return {
            "region": row.get_cell("region"),
            **read_status_columns(row),
            **{name: row.parse_number(name) for name in measures},
        }

    samples = []
    for rows_by_region in rows_by_sample.values():
        first_row = next(iter(rows_by_region.values()))
        attributes: Row = {
            heading: first_row.get_passthrough_text(key) or None
            for key, heading in table.headings.items()
        }
        is_unreadable = (
            len(rows_by_region) == 1
            and first_row.get_cell("region") == "whole"
            and first_row.get_cell("status") == Status.FAILED
        )
        pattern = first_row.get_cell("pattern") or "unknown"
        attributes["pattern"] = None if is_unreadable else pattern
        rows = list(map(parse_row, rows_by_region.values()))
        samples.append(Sample(first_row.location, None, attributes, rows))
    return samples


def warn_of_stale_rows(table: Table) -> None:
    if row_count := sum(bool(row.get_cell("out_of_date")) for row in table.rows):
        logger.warning(
            f"{table.path}: {row_count} row(s) are out of date. Run `choroidkit quantify`, and "
            "take the table again."
        )
