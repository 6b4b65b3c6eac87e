"""Write CSV that spreadsheets decode correctly and never evaluate as formulas."""

import csv
from collections.abc import Iterable, Sequence
from typing import TextIO

from choroidkit.data.arrays import Row, Value
from choroidkit.io.output_directory import OutputDirectory
from choroidkit.io.table_reader import is_number


def write_csv(
    file: TextIO, column_names: Sequence[str], rows: Iterable[Row], include_header: bool = True
) -> None:
    writer = csv.writer(_LineFeedWriter(file))
    if include_header:
        writer.writerow(map(_escape_formula, column_names))
    for row in rows:
        writer.writerow(
            [
                _escape_formula(value) if type(value) is str else value
                for value in map(row.get, column_names)
            ]
        )


def save_csv(
    output_directory: OutputDirectory,
    filename: str,
    column_names: Sequence[str],
    rows: Iterable[Row],
) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with (
        output_directory.create_file(filename) as path,
        path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        write_csv(file, column_names, rows)


class _LineFeedWriter:
    """Convert each row's CRLF to LF. With an LF terminator, `csv` would not quote a CR."""

    def __init__(self, file: TextIO) -> None:
        self._file = file

    def write(self, line: str) -> None:
        self._file.write(line[:-2] + "\n")


def _escape_formula(value: Value) -> Value:
    """Prefix an apostrophe to non-numeric text that a spreadsheet would evaluate as a formula."""
    has_formula_prefix = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if has_formula_prefix and not is_number(str(value)) else value
