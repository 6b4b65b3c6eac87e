from pathlib import Path
from typing import Annotated, Any

import typer

from choroidkit import api
from choroidkit.cli import flags
from choroidkit.cli.run_output import run_and_print
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY


@flags.with_flags("quantifier", "reading", "outputs", "reader", "estimator", "segmenter")
def quantify(
    inputs: Annotated[
        list[Path] | None,
        typer.Argument(
            help=f"{flags.INPUT_HELP} With none, those of earlier runs into --out.", readable=False
        ),
    ] = None,
    method: flags.MethodFlag = None,
    weights: flags.WeightsFlag = None,
    mask: flags.MaskFlag = None,
    grader: Annotated[str | None, typer.Option(help="Apply only this grader's edits.")] = None,
    edits: Annotated[
        bool | None,
        typer.Option("--edits/--no-edits", help="Apply the edits made in review (the default)."),
    ] = None,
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
    """Measure thickness, CVI and more, with a row for each scan and region."""
    settings |= {"method": method, "weights": weights, "cross_check": cross_check, "sample": sample}
    settings["remeasure"] = remeasure
    settings |= {"mask": mask, "unset": unset, "grader": grader, "edits": edits}
    run_and_print(
        lambda execution: api.quantify(inputs or None, out=out, execution=execution, **settings),
        output_format, device, jobs, scheduler,
    )  # fmt: skip
