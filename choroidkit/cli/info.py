from pathlib import Path
from typing import Annotated, Any

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.output import print_rows, say
from choroidkit.data.issues import Status
from choroidkit.pipeline.executors import Execution

_TABLE_COLUMNS = [
    "source",
    "pattern",
    "size",
    "eye",
    "axial_um",
    "lateral_um",
    "slice_um",
    "scale_source",
]


@flags.with_flags("reading", "reader")
def info(
    inputs: Annotated[list[Path], typer.Argument(help=flags.INPUT_HELP, readable=False)],
    output_format: flags.FormatFlag = "table",
    **settings: Any,
) -> None:
    """Show what is read from each scan: size, pattern, eye, scale and its source."""
    rows = api.info(inputs, execution=Execution(say=say), **settings)
    if output_format == "table":
        table_rows = [
            row
            | {
                "source": Path(str(row["source"])).name,
                "size": "{frames}x{rows}x{columns}".format(**row),
            }
            for row in rows
            if row["status"] == Status.OK
        ]
        print_rows(table_rows, _TABLE_COLUMNS, output_format)
    else:
        print_rows(rows, list(rows[0]) if rows else [], output_format)
    for row in rows:
        if message := row["reason"] or row.get("notes"):
            say(f"{row['source']}: {message}")
    raise typer.Exit(int(any(row["reason"] for row in rows)))
