from pathlib import Path
from typing import Annotated, Any

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.output import say
from choroidkit.plugin.runtime import Runtime
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY


@flags.with_flags("exporter")
def export(
    to: Annotated[
        list[str],
        typer.Option(help="xlsx, pictures, masks, imagej, nifti, or a plugin's. Repeatable."),
    ],
    results: flags.ResultsArgument = DEFAULT_RESULTS_DIRECTORY,
    out: Annotated[
        Path, typer.Option(help="The folder for the files.")
    ] = api.DEFAULT_EXPORT_DIRECTORY,
    device: flags.DeviceFlag = "auto",
    **settings: Any,
) -> None:
    """Write files from the results, with their edits."""
    loaded_results = api.open_results(results)
    written_paths = api.export(
        loaded_results, to=to, out=out, runtime=Runtime(device), say=say, **settings
    )
    say(f"{len(written_paths)} file(s) in {out}")
    raise typer.Exit(0 if written_paths and not loaded_results.out_of_date else 1)
