"""Build each table's rows from a record."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal

from choroidkit.data.arrays import Row
from choroidkit.plugin.columns import CORE_COLUMN_NAMES, LEADING_COLUMNS, TRAILING_COLUMNS
from choroidkit.plugin.registry import get_registry
from choroidkit.quality.scan_status import ScanStatus, derive_scan_status
from choroidkit.quality.status import build_status_columns
from choroidkit.store.schema import Record
from choroidkit.store.store import Store
from choroidkit.store.stored_issues import load_region_results

TableName = Literal["estimates", "measurements", "measurements-wide", "frames"]
TABLE_NAMES: tuple[TableName, ...] = ("estimates", "measurements", "measurements-wide", "frames")
NO_GRADER = "no grader"
# Matches the suffix that `wide_name` adds for any possible region.
_REGION_SUFFIX = re.compile(
    r"_(whole|subfoveal|central|(inner|outer|peripapillary|pole|grid[0-9]+)_\w+"
    r"|((nasal|temporal|left|right|superior|inferior)_)?[0-9_]+mm)$"
)


def build_rows(record: Record, table: TableName, store: Store) -> list[Row]:
    rows: Sequence[Row]
    if table == "estimates":
        arrays_path = (
            str(store.get_scan_directory(record.scan).get_arrays_path(record.estimate))
            if record.estimate
            else None
        )
        rows = [record.summary | {"result": arrays_path}]
    elif table == "measurements-wide":
        rows = (
            [_build_wide_row(record.regions, get_record_status(record))] if record.regions else []
        )
    else:
        rows = record.regions if table == "measurements" else record.frames
    identifiers = {"scan": record.scan, "source": record.source.path, "method": record.key.method}
    list_columns = get_list_columns(record)
    return [{**identifiers, **record.facts, **row, **list_columns} for row in rows]


def get_record_status(record: Record) -> ScanStatus:
    return derive_scan_status(load_region_results(record), record.facts.get("pattern"))


def get_list_columns(record: Record) -> Row:
    """Return the user's scan list columns, under their names in the tables."""
    columns = record.source.columns
    values = (value or None for value in columns.values())
    return dict(zip(_rename_reserved_headings(tuple(columns)), values, strict=True))


@lru_cache(maxsize=16)
def _rename_reserved_headings(headings: tuple[str, ...]) -> list[str]:
    """Return `headings`, with `list_` before each that could collide with a built-in column."""
    reserved = get_registry().columns
    names = []
    for heading in headings:
        name, folded = heading, heading.casefold()
        if folded in reserved or _REGION_SUFFIX.sub("", folded) in reserved:
            while name in headings:
                name = f"list_{name}"
        names.append(name)
    return names


def _build_wide_row(regions: Sequence[Row], status: ScanStatus) -> Row:
    """Merge `regions` into one row, with column names that SPSS and R accept.

    Text values are taken from `whole` only. Numeric values and statuses get one column for each
    region.
    """
    status_columns = sorted(regions[0].keys() & get_registry().status_columns.values())
    wide_row: Row = {
        name: value
        for name, value in regions[0].items()
        if isinstance(value, str) and name not in status_columns
    }
    del wide_row["region"]
    wide_row |= build_status_columns(status.issues)
    wide_row["failed_regions"] = ", ".join(status.failed_regions) or None
    numeric_columns = {
        name for row in regions for name, value in row.items() if isinstance(value, int | float)
    }
    for row in regions:
        region = str(row["region"])
        wide_row |= {wide_name(name, region): row[name] for name in ("status", *status_columns)}
        wide_row |= {
            wide_name(name, region): value for name, value in row.items() if name in numeric_columns
        }
    return wide_row


@lru_cache(maxsize=2**14)
def wide_name(column: str, region: str) -> str:
    """Return a measurement's column name in the wide table.

    Args:
        column: Its column in `measurements.csv`, such as `cvi`.
        region: Its region, such as `inner-nasal`.

    Returns:
        The name in `measurements-wide.csv`, such as `cvi_inner_nasal`.
    """
    return f"{column}_{re.sub('[-.]', '_', region)}"


class TableHeader:
    """Collects the column names of many rows, and sorts them into the tables' order."""

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self._names: dict[str, None] = {}
        self.add(rows)

    def add(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if not row.keys() <= self._names.keys():
                self._names |= dict.fromkeys(row)

    @property
    def names(self) -> list[str]:
        leading, trailing = (
            [column.name for column in group if column.name in self._names]
            for group in (LEADING_COLUMNS, TRAILING_COLUMNS)
        )
        return [
            *leading,
            *(name for name in self._names if name not in CORE_COLUMN_NAMES),
            *trailing,
        ]
