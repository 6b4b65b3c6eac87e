"""Replace a few scans' rows in the tables, without reading the other scans' records."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence

from choroidkit.data.arrays import Row
from choroidkit.io.csv_writer import write_csv
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import TABLE_NAMES, TableName, build_rows
from choroidkit.results.tables import write_all_tables


def patch_tables(results: ResultSet, scan_ids: Collection[str]) -> bool:
    """Replace the rows of `scan_ids` in every table.

    Return False, and write nothing, if the tables need a full rewrite, as for a new column.
    """
    store, contents = results.store, dict[TableName, bytes]()
    outputs = store.open_output_directory()
    keys = [key for key in results.result_keys if key.scan_id in scan_ids]
    records = list(map(results.load_record, keys))
    for table in TABLE_NAMES:
        filename, rows_by_scan = f"{table}.csv", dict[str, list[Row]]()
        for record in records:
            if rows := build_rows(record, table, store):
                rows_by_scan.setdefault(record.scan, []).extend(rows)
        if not rows_by_scan:
            continue
        content = (store.path / filename).read_bytes() if outputs.is_unchanged(filename) else None
        for scan_id, rows in rows_by_scan.items():
            content = content and _replace_rows(content, scan_id, rows)
        if not content:
            return False
        contents[table] = content
    write_all_tables(
        outputs, contents, lambda table: outputs.write(f"{table}.csv", contents[table])
    )
    return True


def _replace_rows(content: bytes, scan_id: str, rows: Sequence[Row]) -> bytes | None:
    """Return the CSV `content` with `rows` replacing those of `scan_id`, or None if impossible.

    A scan's rows are contiguous, and each starts with its id.
    """
    column_names = next(_iter_csv_rows(content, 0))[0]
    start = content.find(f"\n{scan_id},".encode()) + 1
    if not start or any(row.keys() - set(column_names) for row in rows):
        return None
    end = start
    for cells, row_end in _iter_csv_rows(content, start):
        if cells[0] != scan_id:
            break
        end = row_end
    text = io.StringIO()
    write_csv(text, column_names, rows, include_header=False)
    return b"".join([content[:start], text.getvalue().encode(errors="replace"), content[end:]])


def _iter_csv_rows(content: bytes, start: int) -> Iterator[tuple[list[str], int]]:
    """Yield the cells and the end offset of each CSV row from the byte offset `start`."""
    file = io.BytesIO(content)
    file.seek(start)
    for cells in csv.reader(line.decode("utf-8-sig") for line in file):
        yield cells, file.tell()
