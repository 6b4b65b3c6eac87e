from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from choroidkit.cli import flags
from choroidkit.cli.output import print_rows, progress, say
from choroidkit.plugin.runtime import Runtime
from choroidkit.study.evaluation import accuracy


@flags.with_flags("reading", "estimator")
def evaluate(
    manifest: Annotated[
        Path, typer.Argument(help="A CSV or Excel list of images and their labels.")
    ],
    method: flags.MethodFlag = None,
    weights: flags.WeightsFlag = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default the held-out rows.")
    ] = None,
    choroid_label: flags.ChoroidLabelFlag = None,
    infer: Annotated[bool, typer.Option(help="Score the bridged stretches of the CSI too.")] = True,
    out: Annotated[Path, typer.Option(help="The folder for tables and plots.")] = Path(
        "choroidkit-evaluation"
    ),
    output_format: flags.FormatFlag = "table",
    device: flags.DeviceFlag = "auto",
    **settings: Any,
) -> None:
    """Measure how well a method agrees with labelled scans."""
    with progress() as on_progress:
        runtime = Runtime(device, on_progress=partial(on_progress, "B-scans"))
        rows = accuracy.evaluate(
            manifest, split=split, choroid_label=choroid_label, out=out, runtime=runtime,
            method=method, weights=weights, infer=infer, **settings,
        )  # fmt: skip
    print_rows(rows, list(rows[0]), output_format)
    say(f"low and high are 95% intervals, which count subjects. Tables and plots: {out}")
