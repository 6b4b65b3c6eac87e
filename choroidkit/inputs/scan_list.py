"""Read a scan list: one row per scan, with read options and user-defined columns."""

import difflib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from choroidkit.data.options import format_validation_error, is_numeric_type
from choroidkit.data.read_options import ReadingOptions
from choroidkit.errors import TableError
from choroidkit.io.table_reader import Table, TableRow
from choroidkit.settings.job import InputEntry

MAX_SCANS = 100_000
MAX_CELLS = 5_000_000
PATH_COLUMNS = ("path", "file", "source", "image", "filename", "file_name", "file_path", "scan")
_OPTION_ALIASES = {
    "axial_length": "axial_length_mm",
    "al": "axial_length_mm",
    "al_mm": "axial_length_mm",
    "fovea": "fovea_column",
    "laterality": "eye",
}
_NUMERIC_OPTIONS = {
    name for name, field in ReadingOptions.model_fields.items() if is_numeric_type(field.annotation)
}

# Columns that only choroidkit's result tables have.
_RESULT_COLUMNS = ("scale_source", "lateral_factor", "fovea_source", "coverage_whole")


def read_scan_list(path: Path) -> list[InputEntry]:
    """Return an entry for each row of the list at `path`. Raise `TableError` if it is invalid."""
    table = Table(path, PATH_COLUMNS, MAX_SCANS, MAX_CELLS)
    if table.find_column(_RESULT_COLUMNS):
        raise TableError(
            path,
            "is a table of results, whose pixel sizes may be corrected already; for a "
            "list of scans, keep only `source`, your own columns and the options that you gave",
        )
    path_key = table.find_column(PATH_COLUMNS) or ""
    option_columns = find_option_columns(table)
    user_keys = [key for key in table.headings if key != path_key and key not in option_columns]
    entries: dict[Path, InputEntry] = {}
    for row in table.rows:
        scan_path = row.resolve_path(path_key)
        if scan_path is None:
            raise row.create_error(f"the column '{table.headings[path_key]}' is empty")
        if scan_path in entries:
            raise row.create_error(f"{row.get_text(path_key)} is listed twice")
        columns = {table.headings[key]: row.get_passthrough_text(key) for key in user_keys}
        values = {**parse_read_options(row, option_columns), "path": scan_path, "columns": columns}
        try:
            entries[scan_path] = InputEntry.model_validate(values)
        except ValidationError as error:
            raise row.create_error(format_validation_error(error)) from None
    if not entries:
        raise TableError(path, "lists no scans")
    return list(entries.values())


def find_option_columns(table: Table) -> dict[str, str]:
    """Map the key of each column that sets a read option to that option's name."""
    option_columns: dict[str, str] = {}
    for key, heading in table.headings.items():
        option = _OPTION_ALIASES.get(key, key)
        if option in option_columns.values():
            raise TableError(table.path, f"two columns give {option}")
        if option in ReadingOptions.model_fields:
            option_columns[key] = option
        # A misspelt option would silently become a user-defined column, and not be applied.
        elif nearest := difflib.get_close_matches(
            key, [*ReadingOptions.model_fields, "axial_length"], 1, 0.87
        ):
            raise TableError(
                table.path,
                f"is the column '{heading}' meant to be '{nearest[0]}'? "
                "Name it that, or something unlike it",
            )
    return option_columns


def parse_read_options(row: TableRow, option_columns: dict[str, str]) -> dict[str, Any]:
    """Return the value of each of `option_columns` in `row`, by option name. None if missing."""
    return {
        option: row.parse_number(key) if option in _NUMERIC_OPTIONS else row.get_text(key)
        for key, option in option_columns.items()
    }
