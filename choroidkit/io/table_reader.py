"""Read users' tables (scan lists, manifests and measurements) from CSV or Excel files."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from choroidkit.errors import TableError, describe
from choroidkit.io.excel_reader import MAX_TITLE_ROWS, read_sheet_rows
from choroidkit.io.paths import resolve_user_path

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xlsm")
UNSUPPORTED_SPREADSHEET_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers")
MAX_BYTES = 256 * 2**20
MAX_ROWS = 500_000
MAX_CELLS = 30_000_000
MISSING_VALUE_TOKENS = {"", "na", "n/a", "nan", "null", "none", "#n/a", "-"}
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_THOUSANDS_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
# The leading apostrophe that stops a spreadsheet from evaluating text as a formula.
_FORMULA_ESCAPE = re.compile(r"(?<![^\0])'(?=[=+\-@])")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def normalise_heading(heading: str) -> str:
    """Return the column key of `heading`: `Axial length (mm)` becomes `axial_length_mm`."""
    return re.sub(
        r"[\W_]+", "_", heading.casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    ).strip("_")


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


@dataclass(frozen=True, slots=True)
class TableRow:
    """One data row. Its methods take a column key, as `normalise_heading` returns it."""

    table: "Table"
    line_number: int
    # The cells joined by NUL, which takes a tenth of the memory of a list.
    joined_cells: str

    @property
    def location(self) -> str:
        return f"{self.table.path}, row {self.line_number}"

    def create_error(self, reason: str, key: str | None = None) -> TableError:
        """Return an error that names this row, and the column `key` if there is one."""
        column = f", column '{self.table.headings[key]}'" if key else ""
        return TableError(self.table.path, reason, f"row {self.line_number}{column}")

    def get_cell(self, key: str) -> str:
        """Return the cell's text, which is empty if the table has no column `key`."""
        index = self.table.column_indices.get(key)
        return "" if index is None else self.joined_cells.split("\0", index + 1)[index]

    def get_text(self, key: str) -> str | None:
        """Return the cell's text, or None if it is one of `MISSING_VALUE_TOKENS`."""
        value = self.get_cell(key)
        return None if value.lower() in MISSING_VALUE_TOKENS else value

    def get_numeric_text(self, key: str) -> str:
        """Return the cell with a decimal comma as a point, unless it may separate thousands."""
        value = self.get_cell(key)
        is_ambiguous = not self.table.has_decimal_commas and _THOUSANDS_GROUPED.fullmatch(value)
        return (
            value.replace(",", ".")
            if _DECIMAL_COMMA.fullmatch(value) and not is_ambiguous
            else value
        )

    def get_passthrough_text(self, key: str) -> str:
        """Return a cell of a user-defined column, converted only if that has decimal commas."""
        return (
            self.get_numeric_text(key)
            if key in self.table.decimal_comma_columns
            else self.get_cell(key)
        )

    def parse_number(self, key: str) -> float | None:
        """Return the cell's number or None. Raise `TableError` if it is invalid or ambiguous."""
        if self.get_text(key) is None:
            return None
        value = self.get_numeric_text(key).replace("\N{MINUS SIGN}", "-")
        cell = self.get_cell(key)
        thousands_match = _THOUSANDS_GROUPED.fullmatch(cell)
        if thousands_match and (
            "," in value or (thousands_match[1] == "." and self.table.has_decimal_commas)
        ):
            raise self.create_error(
                f"'{cell}' may hold thousands or decimals; use one decimal mark throughout", key
            )
        if not is_number(value) or not math.isfinite(float(value)):
            raise self.create_error(f"'{cell}' is not a number", key)
        return float(value)

    def resolve_path(self, key: str) -> Path | None:
        """Return the cell as an absolute path, resolved from the table's directory, or None."""
        value = self.get_text(key)
        return resolve_user_path(value.strip('"'), self.table.path.parent) if value else None


class Table:
    """A table whose header is the first row that has one of `expected_keys`.

    Attributes:
        headings: Each column's heading as the user typed it, by column key.
        column_indices: Each column's index, by column key.
        rows: The data rows, without empty rows and repeated headers.

    Raises:
        TableError: The file is unreadable or malformed, or exceeds `max_rows` or `max_cells`.
    """

    def __init__(
        self,
        path: Path,
        expected_keys: Collection[str],
        max_rows: int = MAX_ROWS,
        max_cells: int = MAX_CELLS,
    ) -> None:
        self.path = path

        def is_header(line: list[str]) -> bool:
            return any(normalise_heading(cell) in expected_keys for cell in line if cell)

        try:
            if path.stat().st_size > MAX_BYTES:
                raise TableError(path, "a table may not be larger than 256 MiB")
            if path.suffix.lower() in UNSUPPORTED_SPREADSHEET_SUFFIXES:
                raise TableError(path, "save this spreadsheet as .xlsx or as 'CSV UTF-8'")
            if path.suffix.lower().startswith(".xls"):
                self._delimiter, lines = ",", read_sheet_rows(path, is_header)
            else:
                self._delimiter, lines = _read_delimited(path, is_header)
            numbered_lines = enumerate(lines, 1)
            headers = (
                line
                for _, line in itertools.islice(numbered_lines, MAX_TITLE_ROWS)
                if is_header(line)
            )
            if (header := next(headers, None)) is None:
                raise TableError(
                    path, f"no header row with a column named {' or '.join(expected_keys)}"
                )
            self._load_rows(header, numbered_lines, min(max_rows, max_cells // len(header)))
        except UnicodeDecodeError:
            raise TableError(path, "not UTF-8 text; in Excel, save it as 'CSV UTF-8'") from None
        except TableError:
            raise
        except Exception as error:
            raise TableError(path, f"cannot be read as a table ({describe(error)})") from error

    def _load_rows(
        self, header: list[str], lines: Iterator[tuple[int, list[str]]], max_rows: int
    ) -> None:
        keys = [normalise_heading(heading) for heading in header]
        for key, count in Counter(keys).items():
            if key and count > 1:
                raise TableError(self.path, f"two columns are named '{key}'")
        self.column_indices = {key: index for index, key in enumerate(keys) if key}
        self.headings = {key: header[index].strip() for key, index in self.column_indices.items()}
        column_count = max(self.column_indices.values()) + 1
        self.rows: list[TableRow] = []
        for line_number, raw_cells in lines:
            cells = list(map(str.strip, raw_cells))
            if any(cells[column_count:]):
                raise TableError(
                    self.path,
                    "more cells than the header has names; "
                    "put quotes round any value that holds a comma",
                    f"row {line_number}",
                )
            is_data_row = any(cells) and raw_cells != header
            if len(self.rows) + is_data_row > max_rows or line_number > 2**20:
                raise TableError(self.path, f"over the limit of {max_rows:,} rows of this width")
            if is_data_row:
                joined_cells = "\0".join(cells[:column_count]) + "\0" * (column_count - len(cells))
                if "'" in joined_cells:
                    joined_cells = _FORMULA_ESCAPE.sub("", joined_cells)
                self.rows.append(TableRow(self, line_number, joined_cells))

    @cached_property
    def decimal_comma_columns(self) -> set[str]:
        """The keys of numeric columns with decimal commas. A comma-separated file has none."""
        rows = (
            [row for row in self.rows if "," in row.joined_cells] if self._delimiter != "," else []
        )
        candidate_keys = {
            key for key in self.column_indices for row in rows[:1000] if "," in row.get_cell(key)
        }
        return {
            key
            for key in candidate_keys
            if all(is_number((row.get_text(key) or "0").replace(",", ".")) for row in self.rows)
        }

    @cached_property
    def has_decimal_commas(self) -> bool:
        return bool(self.decimal_comma_columns)

    def find_column(self, keys: Collection[str]) -> str | None:
        """Return the first of `keys` that the table has, or None."""
        return next((key for key in keys if key in self.headings), None)


def _read_delimited(
    path: Path, is_header: Callable[[list[str]], bool]
) -> tuple[str, Iterator[list[str]]]:
    """Return the delimiter that splits the header into the most columns, and the parsed rows."""
    content = path.read_bytes()
    if content.count(b"\n") > 2**20:
        raise TableError(path, "has more rows than a spreadsheet can hold")
    if b"\0" in content:  # UTF-16, which Excel calls "Unicode Text"
        raise UnicodeDecodeError("utf-8", b"", 0, 1, "NUL")
    first_lines = content[:100_000].decode("utf-8-sig", "replace").splitlines()[:MAX_TITLE_ROWS]

    def count_header_columns(delimiter: str) -> int:
        return len(next(filter(is_header, csv.reader(first_lines, delimiter=delimiter)), ()))

    delimiter = max(",;\t", key=count_header_columns)
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    return delimiter, csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
