import sys
from typing import Annotated

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.output import say
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY


def forget(
    sources: Annotated[
        list[str] | None, typer.Argument(help="Paths of scans or their folders, or `scan` ids.")
    ] = None,
    method: Annotated[
        str | None, typer.Option(help="In place of scans: remove this method's results from all.")
    ] = None,
    out: flags.OutFlag = DEFAULT_RESULTS_DIRECTORY,
    yes: Annotated[
        bool, typer.Option("--yes", help="Delete graders' edits without asking.")
    ] = False,
) -> None:
    """Remove scans from the results, the tables and the report. Their own files are untouched."""

    def confirm_deletion(edited_count: int) -> bool:
        say(
            f"{edited_count} of these scan(s) have graders' edits, which will be lost. Go on? [y/N]"
        )
        return sys.stdin.readline().strip().lower() in ("y", "yes")

    removed_count = api.forget(
        sources, method=method, out=out, confirm=yes or confirm_deletion, say=say
    )
    say(
        f"Forgot {removed_count} {'result(s)' if method else 'scan(s)'}. Later runs leave them out."
    )
