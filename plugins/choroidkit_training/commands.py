"""`choroidkit train`, `choroidkit calibrate` and `choroidkit demo`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from choroidkit import ManifestRow, ReadingOptions, Runtime, UsageError, read_manifest
from choroidkit.cli import (
    ChoroidLabelFlag,
    DeviceFlag,
    FormatFlag,
    print_rows,
    progress,
    say,
    with_flags,
)

if TYPE_CHECKING:
    from choroidkit_training.gain import WeightComparison

ManifestArgument = Annotated[
    Path, typer.Argument(help="A CSV or Excel list of images and their labels.")
]


@with_flags("reading")
def train(
    manifest: ManifestArgument,
    method: Annotated[
        Literal["resunet", "direct", "learned"] | None,
        typer.Option(help="Which network: resunet by default, or learned for vessels."),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(
            help="paper: the published settings. For direct also paper-200x50, paper-200x100, "
            "paper-400x400."
        ),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of training settings.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Start from these weights.")] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Start from random weights.")
    ] = False,
    steps: Annotated[int | None, typer.Option(min=1, help="Train for this many batches.")] = None,
    seed: Annotated[
        int | None, typer.Option(help="Seed of the split, the initial weights and the crops.")
    ] = None,
    choroid_label: ChoroidLabelFlag = None,
    out: Annotated[Path, typer.Option(help="The folder for weights and checkpoints.")] = Path(
        "choroidkit-training"
    ),
    form: FormatFlag = "table",
    device: DeviceFlag = "auto",
    **reading: Any,
) -> None:
    """Train a network on your own labelled scans. A stopped run resumes."""
    from choroidkit_training.config import load_config

    if from_scratch and weights:
        raise UsageError("give --weights or --from-scratch, not both")
    training_config = load_config(method, preset, config, from_scratch, steps, seed)
    rows = _read_rows(manifest, reading, choroid_label)

    from choroidkit_training.train import train_network

    with progress() as on_progress:
        result = train_network(rows, training_config, weights, out, device, on_progress)
    comparison = result.comparison
    if metrics := comparison.rows if comparison and form == "table" else result.metrics:
        print_rows(metrics, list(metrics[0]), form)
    _print_verdict(comparison, training_config.network.method, result.weights_path)


@with_flags("reading")
def calibrate(
    manifest: ManifestArgument,
    method: Annotated[
        Literal["resunet", "direct"], typer.Option(help="Which network.")
    ] = "resunet",
    weights: Annotated[Path | None, typer.Option(help="Start from these weights.")] = None,
    choroid_label: ChoroidLabelFlag = None,
    out: Annotated[Path, typer.Option(help="The weight file to write.")] = Path(
        "calibrated.safetensors"
    ),
    form: FormatFlag = "table",
    device: DeviceFlag = "auto",
    **reading: Any,
) -> None:
    """Match BM, the CSI and the intervals to your graders' lines on 10 or more scans."""
    rows = _read_rows(manifest, reading, choroid_label)

    from choroidkit_training.calibrate import calibrate_network

    with progress() as on_progress:
        comparison = calibrate_network(rows, method, weights, out, Runtime(device), on_progress)
    title = "Errors on subjects that the fit left out"
    print_rows(comparison.rows, list(comparison.rows[0]), form, title)
    _print_verdict(comparison, method, out)


def _read_rows(manifest: Path, flags: dict[str, Any], label: str | None) -> list[ManifestRow]:
    override = bool(flags.pop("override", False))
    read_options = ReadingOptions.checked(flags, "options").as_reading(override)
    return read_manifest(manifest, read_options, label)


def _print_verdict(comparison: "WeightComparison | None", method: str, weights_path: Path) -> None:
    flags = "--vessels --learned-weights" if method == "learned" else f"--method {method} --weights"
    if comparison is None:
        say("No gain can be shown without held-out labels, so compare overlays first.")
    else:
        say(comparison.describe_verdict())
    if comparison and not comparison.is_gain_real:
        say(f"To try the new weights all the same: {flags} {weights_path}")
    else:
        say(f"Use the new weights with: {flags} {weights_path}")


def demo(
    study: Annotated[
        bool, typer.Option("--study", help="Simulate a two-arm trial, to its table and figure.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="The results folder: choroidkit-demo, or choroidkit-study.")
    ] = None,
    form: FormatFlag = "table",
    device: DeviceFlag = "auto",
) -> None:
    """Simulate a volume, analyse it, and show the result beside the known truth."""
    from choroidkit_training.demo.scan import run_scan_demo
    from choroidkit_training.demo.study import run_study_demo

    out = out or Path("choroidkit-study" if study else "choroidkit-demo")
    with progress() as on_progress:
        rows, report_path = (run_study_demo if study else run_scan_demo)(out, device, on_progress)
    title = f"SIMULATED {'trial' if study else 'eye'}: measured beside the truth"
    print_rows(rows, list(rows[0]), form, title)
    if study:
        say(f"Figure: {out / 'summary/figures/course-change_um.png'}")
        say(f"Tables and the methods text: {out / 'summary'}")
    say(f"Report: {report_path}")
    if not study:
        say(f"To correct a boundary: choroidkit review {out}")
