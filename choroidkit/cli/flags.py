"""Flags that commands share, and flags derived from the typed options of the steps."""

import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from choroidkit.cli.output import OutputFormat
from choroidkit.data.options import Options
from choroidkit.data.read_options import ReadingOptions
from choroidkit.errors import UsageError
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Device
from choroidkit.settings.processing_config import OutputOptions

Command = Callable[..., None]
FlagGroup = Literal[
    "reading", "outputs", "reader", "estimator", "segmenter", "quantifier", "exporter"
]

FormatFlag = Annotated[OutputFormat, typer.Option("--format", help="How to print the rows.")]
DeviceFlag = Annotated[
    Device, typer.Option(help="Where networks run; auto takes a CUDA GPU if there is one.")
]
OutFlag = Annotated[Path, typer.Option(help="The results folder.")]
MethodFlag = Annotated[
    str | None,
    typer.Option(
        help="resunet (the default for a new scan), direct, graph, device, or a plugin's."
    ),
]
WeightsFlag = Annotated[Path | None, typer.Option(help="Weights made by `choroidkit train`.")]
MaskFlag = Annotated[
    Path | None,
    typer.Option(help="Your own mask or ImageJ ROIs, or a folder of them named as the scans."),
]
JobsFlag = Annotated[
    int | None, typer.Option(min=1, help="Worker processes; by default chosen from the work.")
]
SchedulerFlag = Annotated[str | None, typer.Option(help="Address of a Dask scheduler to run on.")]
SampleFlag = Annotated[
    int | None, typer.Option(min=1, help="Run a seeded pilot on this many scans.")
]
RemeasureFlag = Annotated[
    bool, typer.Option("--remeasure", help="Use new weights even for results that were accepted.")
]
CrossCheckFlag = Annotated[
    bool | None,
    typer.Option("--cross-check/--no-cross-check", help="Run direct beside resunet (the default)."),
]
UnsetFlag = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME",
        help="Return a setting of an earlier run, such as fovea-column, to its default; "
        "or all of them, with all. Repeatable.",
    ),
]
ChoroidLabelFlag = Annotated[
    str | None,
    typer.Option(help="The choroid's value or colour in masks that hold several: 230, #ff0000."),
]
ResultsArgument = Annotated[Path, typer.Argument(help="The results folder.")]
INPUT_HELP = "Files, folders, or CSV or Excel lists of scans."


def split_names(values: list[str] | None) -> list[str]:
    """Return the names in the `values` of a repeatable flag, each of which is split at commas."""
    return [name.strip() for value in values or [] for name in value.split(",") if name.strip()]


def with_flags(*groups: FlagGroup) -> Callable[[Command], Command]:
    """Add groups of flags to a command. It receives their values in `**settings`.

    Args:
        *groups: The names of the flag groups, such as `reading`.

    Returns:
        A decorator for the command's function.
    """

    def set_flag_groups(command: Command) -> Command:
        # `add_declared_flags` adds the flags later: they depend on all the plugins, which may still
        # be loading.
        command.flag_groups = groups  # type: ignore[attr-defined]
        return command

    return set_flag_groups


def add_declared_flags(command: Command) -> Command:
    """Return `command` with the flags of the groups that `with_flags` declared for it."""
    groups = getattr(command, "flag_groups", ())
    if not groups:
        return command
    declared_parameters = inspect.signature(command, eval_str=True).parameters.values()
    parameters = {
        parameter.name: parameter
        for parameter in declared_parameters
        if parameter.kind != parameter.VAR_KEYWORD
    }
    step_options: dict[str, tuple[str, str]] = {}
    for name, annotation, step_option in _iter_derived_flags(groups):
        if name not in parameters:
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters[name] = inspect.Parameter(name, kind, default=None, annotation=annotation)
            step_options |= {name: step_option} if step_option else {}

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        options = _parse_assignments(arguments.pop("assignments", None) or [])
        for name, (step, option) in step_options.items():
            if (value := arguments.pop(name)) is not None:
                options.setdefault(step, {})[option] = value
        command(**arguments, **({"options": options} if options else {}))

    wrapper.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return wrapper


def _iter_derived_flags(
    groups: tuple[FlagGroup, ...],
) -> Iterator[tuple[str, Any, tuple[str, str] | None]]:
    """Yield each flag's parameter name, annotation, and the (step, option) it sets or None."""
    entries = [entry for entry in get_registry().entries if entry.kind in groups]
    for entry in entries:
        name = entry.step.name
        if entry.kind == "quantifier":
            is_primary = name == get_registry().primary_quantifier
            summary = entry.step.summary + (" Always on." if is_primary else "")
            switches = f"--{name}" if is_primary else f"--{name}/--no-{name}"
            flag = typer.Option(switches, help=summary, rich_help_panel="Quantifiers")
            yield name.replace("-", "_"), Annotated[bool | None, flag], None
    for group, model, panel in (
        ("reading", ReadingOptions, "Reading"),
        ("outputs", OutputOptions, "Outputs"),
    ):
        for field in model.model_fields if group in groups else ():
            yield field, _build_flag_annotation(model, field, field, panel), None
    if "reading" in groups:
        help_text = "Let these flags replace what a file states. Otherwise they only fill gaps."
        flag = typer.Option("--override", help=help_text, rich_help_panel="Reading")
        yield "override", Annotated[bool | None, flag], None
    for entry in entries:
        options = entry.step.options_model
        for field in options.model_fields:
            name = f"{entry.step.name}_{field}".replace("-", "_")
            yield (
                name,
                _build_flag_annotation(options, field, name, "Options of steps"),
                (entry.step.name, field),
            )
    if entries:
        flag = typer.Option(
            "--set", metavar="STEP.OPTION=VALUE", help="Set any step's option. Repeatable.",
            rich_help_panel="Options of steps",
        )  # fmt: skip
        yield "assignments", Annotated[list[str] | None, flag], None


def _build_flag_annotation(
    model: type[Options], field_name: str, parameter_name: str, panel: str
) -> Any:
    """Return the Typer annotation for the field `field_name` of `model`.

    Values remain strings: `model` converts and validates them, as it does for a pipeline file.
    """
    field, flag = model.model_fields[field_name], "--" + parameter_name.replace("_", "-")
    help_text = field.description or ""
    if field.default not in (None, False, ()) and not field.is_required():
        help_text += f" Default: {field.default}."
    if field.annotation is bool:
        switches = f"{flag}/--no-{flag[2:]}"
        return Annotated[bool | None, typer.Option(switches, help=help_text, rich_help_panel=panel)]
    if choices := list(_iter_literal_choices(field.annotation)):
        help_text += f" One of: {', '.join(choices)}."
    option = typer.Option(flag, help=help_text, metavar="VALUE", rich_help_panel=panel)
    if get_origin(field.annotation) in (tuple, list):
        return Annotated[list[str] | None, option]
    return Annotated[str | None, option]


def _iter_literal_choices(annotation: Any) -> Iterator[str]:
    if get_origin(annotation) is Literal:
        yield from map(str, get_args(annotation))
    else:
        for argument in get_args(annotation):
            yield from _iter_literal_choices(argument)


def _parse_assignments(assignments: list[str]) -> dict[str, dict[str, Any]]:
    options: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        target, equals, value = assignment.partition("=")
        step, dot, option = target.partition(".")
        if not (equals and dot):
            raise UsageError(
                f"--set {assignment}: write it as STEP.OPTION=VALUE, such as cvi.radius=20"
            )
        options.setdefault(step.strip(), {})[option.strip().replace("-", "_")] = value
    return options
