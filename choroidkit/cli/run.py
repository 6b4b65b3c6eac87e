from pathlib import Path
from typing import Annotated

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.run_output import run_and_print


def run(
    pipeline: Annotated[Path, typer.Argument(help="A pipeline file in TOML.")],
    out: Annotated[
        Path | None, typer.Option(help="The results folder, if not the file's own.")
    ] = None,
    output_format: flags.FormatFlag = "table",
    device: flags.DeviceFlag = "auto",
    jobs: flags.JobsFlag = None,
    scheduler: flags.SchedulerFlag = None,
    sample: flags.SampleFlag = None,
    remeasure: flags.RemeasureFlag = False,
) -> None:
    """Run a pipeline file, or replay the one in a results folder."""
    run_and_print(
        lambda execution: api.run(
            pipeline, out=out, sample=sample, remeasure=remeasure, execution=execution
        ),
        output_format, device, jobs, scheduler,
    )  # fmt: skip
