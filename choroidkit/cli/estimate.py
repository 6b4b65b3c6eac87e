from pathlib import Path
from typing import Annotated, Any

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.run_output import run_and_print
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY


@flags.with_flags("reading", "outputs", "reader", "estimator")
def estimate(
    inputs: Annotated[list[Path], typer.Argument(help=flags.INPUT_HELP, readable=False)],
    method: flags.MethodFlag = None,
    weights: flags.WeightsFlag = None,
    mask: flags.MaskFlag = None,
    cross_check: flags.CrossCheckFlag = None,
    unset: flags.UnsetFlag = None,
    out: flags.OutFlag = DEFAULT_RESULTS_DIRECTORY,
    output_format: flags.FormatFlag = "table",
    device: flags.DeviceFlag = "auto",
    jobs: flags.JobsFlag = None,
    scheduler: flags.SchedulerFlag = None,
    sample: flags.SampleFlag = None,
    remeasure: flags.RemeasureFlag = False,
    **settings: Any,
) -> None:
    """Estimate choroidal thickness, with a row for each scan."""
    settings |= {"method": method, "weights": weights, "cross_check": cross_check, "sample": sample}
    settings |= {"remeasure": remeasure, "mask": mask, "unset": unset}
    run_and_print(
        lambda execution: api.estimate(inputs, out=out, execution=execution, **settings),
        output_format, device, jobs, scheduler,
    )  # fmt: skip
