"""Rows go to standard output; progress and messages go to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from choroidkit.data.arrays import Row, Value
from choroidkit.data.issues import Status
from choroidkit.io.csv_writer import write_csv

OutputFormat = Literal["table", "csv", "json"]
_STATUS_STYLES: dict[str, str] = {Status.OK: "green", Status.REVIEW: "yellow", Status.FAILED: "red"}


def replace_control_characters(text: str) -> str:
    """Replace control characters with spaces, so a file name cannot inject terminal escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def say(message: str) -> None:
    """Print a message for the user to standard error.

    Args:
        message: One line of text. Control characters are replaced with spaces.
    """
    print(replace_control_characters(message), file=sys.stderr, flush=True)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Show progress bars on standard error while the block runs, if that is a terminal.

    Yields:
        A callback `(name, completed, total)` that updates the bar labelled `name`. No bar is shown
        for a `total` below 2.
    """
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress, TaskID

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    task_ids: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True) as display:

        def update_progress(name: str, completed: int, total: int) -> None:
            if total > 1:
                if name not in task_ids:
                    task_ids[name] = display.add_task(name)
                display.update(task_ids[name], completed=completed, total=total)

        yield update_progress


def print_rows(
    rows: Iterable[Row], names: Sequence[str], form: OutputFormat, title: str | None = None
) -> None:
    """Print rows to standard output.

    Args:
        rows: Dictionaries from column name to value.
        names: The columns to print. JSON has every key of each row.
        form: The output format: `table`, `csv` or `json`.
        title: A heading, printed only for `table`.
    """
    if form == "csv":
        write_csv(sys.stdout, names, rows)
    elif form == "json":
        sys.stdout.write("[")
        for index, row in enumerate(rows):
            sys.stdout.write(f"{',' if index else ''}\n{json.dumps(row, ensure_ascii=False)}")
        sys.stdout.write("\n]\n")
    else:
        _print_table(list(rows), names, title)


def _print_table(rows: Sequence[Row], names: Sequence[str], title: str | None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from choroidkit.figures.number_format import format_value

    table = Table(
        title=title and Text(replace_control_characters(title), "bold"),
        box=box.SIMPLE_HEAD,
        title_justify="left",
        pad_edge=False,
        collapse_padding=True,
    )
    filled_columns = [name for name in names if any(row.get(name) is not None for row in rows)]
    for name in filled_columns:
        is_numeric = any(isinstance(row.get(name), int | float) for row in rows)
        no_wrap = is_numeric or name in ("status", "region", "eye", "method")
        table.add_column(
            Text(name), justify="right" if is_numeric else "left", overflow="fold", no_wrap=no_wrap
        )

    def format_cell(name: str, value: Value) -> Text:
        style = _STATUS_STYLES.get(str(value), "") if name == "status" else ""
        return Text(replace_control_characters(format_value(name, value)), style)

    for row in rows:
        table.add_row(*(format_cell(name, row.get(name)) for name in filled_columns))
    if rows:
        Console(width=None if sys.stdout.isatty() else 200).print(table)
