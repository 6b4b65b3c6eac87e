"""Export of an Excel workbook with sheets of data, column definitions, exclusions and methods."""

import io
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pydantic import Field

from choroidkit import (
    ChoroidkitError,
    Column,
    Exporter,
    NewFile,
    Options,
    Results,
    Row,
    Status,
    UsageError,
    cause_of,
    describe,
    is_usable,
    wide_name,
)

_IDENTIFIER_COLUMNS = ("subject", "eye", "visit")
_METADATA_COLUMNS = (
    "pattern",
    "instrument",
    "axial_um",
    "lateral_um",
    "intensity",
    "axial_length_mm",
    "scan_date",
    "scan_time",
    "verdict",
    "out_of_date",
)
_SOURCE_COLUMN = Column("source", "", "The scan's name, as in the report")
_MAX_COLUMNS = 16_384
# A number that Excel stores without loss: no leading zero, and a limited count of digits.
_NUMBER_PATTERN = re.compile(r"[+-]?(0|[1-9][0-9]{0,10})(\.[0-9]{1,8})?")


class WorkbookOptions(Options):
    measures: tuple[str, ...] = Field((), description="A column to give, such as cvi. Repeatable.")
    regions: tuple[str, ...] = Field((), description="A region to give, such as 3mm. Repeatable.")
    unreviewed: bool = Field(False, description="Also give the values that still ask for review.")


class WorkbookExporter(Exporter):
    name = "xlsx"
    summary = "An Excel workbook with the main measures, a dictionary, exclusions and the methods."
    options_model = WorkbookOptions

    def export_results(self, results: Results, new_file: NewFile) -> None:
        definitions = results.dictionary() | {"source": _SOURCE_COLUMN}
        list_columns = results.list_columns()
        populated_by_region = _find_populated_columns(results)
        populated_columns = set[str]().union(*populated_by_region.values())
        all_regions = list(populated_by_region)
        default_measures = [
            candidate
            for name in results.headline
            for candidate in (name, definitions[name].across_grids or "")
            if candidate in populated_columns
        ]
        default_measures = [
            name
            for name in default_measures
            if name != "thickness_px" or "thickness_um" not in default_measures
        ]
        measures = _select_names(
            "measure",
            self.options.measures,
            [name for name in definitions if name in populated_columns],
            default_measures,
        )
        status_columns = results.status_columns
        statuses = [
            status_columns[name]
            for name in measures
            if status_columns.get(name) in populated_columns
        ]
        measures = list(dict.fromkeys([*measures, *statuses]))
        default_regions = [name for name in all_regions if not name.endswith(("-half", "-ring"))]
        regions = _select_names(
            "region", self.options.regions, all_regions, default_regions or all_regions
        )
        measured_regions = _find_measured_regions(results)
        wide_columns = {
            wide_name(name, region): (name, region)
            for region in regions
            for name in ("status", *measures)
            # Omit empty columns, such as a point's CVI, unless the region failed in every scan.
            if name in populated_by_region[region] or region not in measured_regions
        }
        if len(wide_columns) > _MAX_COLUMNS - 1000:
            raise UsageError("too many columns for a workbook; choose some with --xlsx-regions")
        names_by_casefold = {name.casefold(): name for name in ("eye", *list_columns)}
        identifier_columns = [
            names_by_casefold[name] for name in _IDENTIFIER_COLUMNS if name in names_by_casefold
        ]
        metadata_columns = [name for name in _METADATA_COLUMNS if name in populated_columns]
        scan_columns = list(
            dict.fromkeys(
                [*identifier_columns, *list_columns, "source", "scan", "method", *metadata_columns]
            )
        )
        numeric_columns = {
            name
            for name, cells in list_columns.items()
            if name not in identifier_columns and all(map(_NUMBER_PATTERN.fullmatch, cells))
        }

        def iter_data_rows() -> Iterator[list[Any]]:
            for rows in _iter_scan_rows(results):
                rows_by_region = {row.get("region", "whole"): row for row in rows}
                first_row = rows[0]
                placeholder_row = {"status": "failed" if _is_failed_scan(rows) else None}
                cells = [
                    float(first_row[name] or 0)
                    if name in numeric_columns and first_row.get(name)
                    else first_row.get(name)
                    for name in scan_columns
                ]
                yield cells + [
                    self._get_value(
                        rows_by_region.get(region, placeholder_row), name, status_columns
                    )
                    for name, region in wide_columns.values()
                ]

        choroid_measures = [name for name in measures if name not in status_columns]

        def iter_exclusion_rows() -> Iterator[list[Any]]:
            for row in (row for rows in _iter_scan_rows(results) for row in rows):
                region = row.get("region", "whole")
                excluded = [name for name in choroid_measures if not self._is_usable(row, name)]
                if excluded and region in ("whole", *regions):
                    exclusion_cells = [
                        region,
                        row["status"],
                        cause_of(str(row["issues"])).name,
                        row["reason"],
                        ", ".join(excluded),
                    ]
                    yield [
                        *map(row.get, [*identifier_columns, "source", "method"]),
                        *exclusion_cells,
                    ]

        methods = results.methods()
        with _write_workbook(new_file, "choroidkit.xlsx") as workbook:
            _add_sheet(
                workbook,
                "Data",
                [*scan_columns, *wide_columns],
                iter_data_rows(),
                frozen_column_count=len(identifier_columns),
            )
            _add_sheet(
                workbook,
                "Dictionary",
                ["column", "unit", "region", "meaning"],
                _iter_dictionary_rows(scan_columns, wide_columns, definitions),
                [34, 10, 18, 90],
            )
            header = [
                *identifier_columns,
                "source",
                "method",
                "region",
                "status",
                "cause",
                "reason",
                "measures",
            ]
            _add_sheet(
                workbook,
                "Exclusions",
                header,
                iter_exclusion_rows(),
                [12] * len(identifier_columns) + [30, 10, 16, 9, 36, 80, 40],
            )
            _add_sheet(
                workbook,
                "Methods",
                ["Methods"],
                ([text] for text in (*methods.paragraphs, *methods.citations)),
                [130],
            )

    def _get_value(
        self, row: Mapping[str, Any], column: str, status_columns: Mapping[str, str]
    ) -> Any:
        """Return `row[column]` if it is a status or a usable measurement, and otherwise None."""
        status_column = status_columns.get(column, "status")
        if column == status_column:
            return row.get(column)
        if status_column != "status":
            row = {**row, "status": row.get(status_column), "issues": None}
        return row.get(column) if self._is_usable(row, column) else None

    def _is_usable(self, row: Mapping[str, Any], measure: str) -> bool:
        """Apply the criterion of `summarise`. With `unreviewed`, the status `review` passes too."""
        if self.options.unreviewed and row["status"] == Status.REVIEW:
            return True
        return is_usable(row["status"], row.get("issues"), row.get("verdict"), measure)


@contextmanager
def _write_workbook(new_file: NewFile, name: str) -> Iterator[Any]:
    """Yield a write-only workbook, and save it as `name` once the block has succeeded."""
    from openpyxl import Workbook
    from openpyxl.writer.excel import ExcelWriter

    workbook: Any = Workbook(write_only=True)
    content = io.BytesIO()
    try:
        yield workbook
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(workbook, archive).save()  # `workbook.save` leaks its archive on errors
    except OSError as error:
        raise ChoroidkitError(
            f"{name}: cannot be assembled in the temporary folder {tempfile.gettempdir()} "
            f"({describe(error)}); put that right and run the command again"
        ) from error
    finally:
        # openpyxl's open streams print tracebacks if they are left to the garbage collector.
        for sheet in workbook.worksheets:
            for stream in filter(None, (sheet._rows, sheet._writer)):
                with suppress(Exception):
                    stream.close()
    with new_file(name) as path:
        path.write_bytes(content.getbuffer())


def _find_populated_columns(results: Results) -> dict[str, set[str]]:
    """Return, for each region, the names of the columns that have a value in any row."""
    populated_by_region: dict[str, set[str]] = defaultdict(set)
    for row in (row for result in results.scans() for row in result.rows):
        names = (name for name, value in row.items() if value is not None)
        populated_by_region[str(row.get("region", "whole"))].update(names)
    return populated_by_region


def _find_measured_regions(results: Results) -> set[str]:
    """Return the names of the regions that did not fail in every scan."""
    rows = (row for result in results.scans() for row in result.rows)
    return {str(row["region"]) for row in rows if row["status"] != Status.FAILED}


def _iter_scan_rows(results: Results) -> Iterator[list[Row]]:
    """Yield the rows of each result, with the scan's display name as `source`.

    Workbooks are shared, and the directories of a path may contain patients' names.
    """
    for result in results.scans():
        if result.rows:
            yield [row | {"source": results.display_names[result.scan]} for row in result.rows]


def _is_failed_scan(rows: Sequence[Row]) -> bool:
    return len(rows) == 1 and rows[0]["status"] == Status.FAILED


def _select_names(
    kind: str, requested: Sequence[str], available: Sequence[str], defaults: list[str]
) -> list[str]:
    """Validate and split the comma-separated `requested` names. Return `defaults` if none."""
    names = [name.strip().lower() for argument in requested for name in argument.split(",")]
    for name in names:
        if name not in available:
            raise UsageError(
                f"no {kind} '{name}' in these results; choose from: {', '.join(available)}"
            )
    return list(dict.fromkeys(names)) or defaults


def _iter_dictionary_rows(
    scan_columns: Iterable[str],
    wide_columns: Mapping[str, tuple[str, str]],
    definitions: Mapping[str, Column],
) -> Iterator[list[Any]]:
    for header, (name, region) in (
        {name: (name, "") for name in scan_columns} | dict(wide_columns)
    ).items():
        column = definitions.get(name, Column(name, "", "From your list of scans"))
        yield [header, column.unit or None, region or None, column.description.replace("`", "")]


def _add_sheet(
    workbook: Any,
    title: str,
    header: list[str],
    rows: Iterable[list[Any]],
    widths: Sequence[int] = (),
    frozen_column_count: int = 0,
) -> None:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter

    sheet = workbook.create_sheet(title)
    sheet.freeze_panes = f"{get_column_letter(frozen_column_count + 1)}2"
    for index, width in enumerate(widths or [max(10, len(name) + 2) for name in header], 1):
        sheet.column_dimensions[get_column_letter(index)].width = width

    def create_text_cell(value: str) -> Any:
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"  # a leading "=" or "#" must not make it a formula or an error
        if len(header) == 1:
            cell.alignment = Alignment(wrap_text=True, vertical="top")
        return cell

    header_cells = list(map(create_text_cell, header))
    for cell in header_cells:
        cell.font = Font(bold=True)
    sheet.append(header_cells)
    for row in rows:
        sheet.append(
            [create_text_cell(value) if isinstance(value, str) else value for value in row]
        )
