"""Read the table in an Excel workbook as rows of text."""

import datetime
import io
import itertools
import re
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from choroidkit.errors import TableError

MAX_UNPACKED_BYTES = 64 * 2**20
MAX_COLUMNS = 2000
# The number of leading rows that are searched for the header.
MAX_TITLE_ROWS = 50


def read_sheet_rows(path: Path, is_header: Callable[[list[str]], bool]) -> Iterator[list[str]]:
    """Yield the rows of the one visible sheet that has a row for which `is_header` is True.

    Raises:
        TableError: Several sheets have a header, the workbook exceeds a size limit, or a formula
            has no cached value.
    """
    import openpyxl

    content = io.BytesIO(path.read_bytes())
    if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_UNPACKED_BYTES:
        raise TableError(path, "unpacks to more than 64 MiB; save the table as 'CSV UTF-8'")
    workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
    column_counts = {}
    for sheet in workbook.worksheets:
        text_rows = (list(map(_format_cell, row)) for row in _iter_rows(sheet, None))
        header = next(filter(is_header, itertools.islice(text_rows, MAX_TITLE_ROWS)), None)
        if header and sheet.sheet_state == "visible":
            column_counts[sheet.title] = max(index for index, cell in enumerate(header, 1) if cell)
    if len(column_counts) > 1:
        raise TableError(
            path,
            f"the sheets {' and '.join(map(repr, column_counts))} each hold a table; "
            "join them, or save each as a file of its own",
        )
    for title, column_count in column_counts.items():
        if column_count > MAX_COLUMNS:
            raise TableError(
                path,
                f"has {column_count:,} columns, over a workbook's limit of {MAX_COLUMNS:,}; save "
                "the table as 'CSV UTF-8'",
            )
        blank_coordinates = set()
        for row in _iter_rows(workbook[title], column_count):
            blank_coordinates |= {cell.coordinate for cell in row if _is_stored_blank(cell)}
            yield list(map(_format_cell, row))
        if blank_coordinates:
            formula_sheet = openpyxl.load_workbook(content, read_only=True)[title]
            for cell in itertools.chain.from_iterable(_iter_rows(formula_sheet, column_count)):
                if cell.value is not None and cell.coordinate in blank_coordinates:
                    raise TableError(
                        path,
                        "a formula with no stored value; open the workbook in Excel and save it",
                        f"cell {cell.coordinate}",
                    )


def _iter_rows(sheet: Any, column_count: int | None) -> Iterator[Any]:
    sheet.reset_dimensions()
    yield from sheet.iter_rows(max_col=column_count)


def _is_stored_blank(cell: Any) -> bool:
    """Return True if `cell` is stored without a value: only a format, or an unevaluated formula."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


def _format_cell(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    text = str(value).removesuffix(".0" if isinstance(value, float) else "")
    # Excel stores the subject 007 as the number 7 with the number format "000".
    is_zero_padded = text.isdecimal() and re.fullmatch("0+", cell.number_format or "")
    return text.zfill(len(cell.number_format)) if is_zero_padded else text
