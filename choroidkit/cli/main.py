"""Build the Typer application from the commands of the core and of the plugins."""

import io
import sys
from typing import Annotated

import typer

from choroidkit.cli import (
    compare,
    estimate,
    evaluate,
    export,
    forget,
    info,
    plugins,
    quantify,
    report,
    review,
    run,
    study,
)
from choroidkit.cli.flags import Command, add_declared_flags
from choroidkit.cli.output import say
from choroidkit.errors import ChoroidkitError, UsageError, describe
from choroidkit.io.messages import route_messages
from choroidkit.plugin.registry import get_registry
from choroidkit.version import __version__


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"choroidkit {__version__}")
        raise typer.Exit


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

    @app.callback()
    def handle_global_options(
        version: Annotated[
            bool, typer.Option("--version", callback=_show_version, help="Show the version.")
        ] = False,
    ) -> None:
        """Measure choroidal thickness and vascularity in OCT scans. Try: choroidkit demo"""

    commands: list[Command] = [
        info.info, estimate.estimate, quantify.quantify, run.run, report.report, review.review,
        study.summarise, study.change, export.export, review.export_labels, forget.forget,
        evaluate.evaluate, compare.compare, compare.agreement,
    ]  # fmt: skip
    command_names = {"plugins"}
    for command in [*commands, *get_registry().commands]:
        if command.__name__ in command_names:
            say(
                f"The command '{command.__name__}' of {command.__module__} is left out: its "
                "name is taken."
            )
        else:
            command_names.add(command.__name__)
            app.command()(add_declared_flags(command))
    app.add_typer(plugins.app, name="plugins")
    return app


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # pipes on Windows do not default to UTF-8
            stream.reconfigure(encoding="utf-8", errors="replace")
    for load_error in get_registry().load_errors:
        say(f"Warning: {load_error}.")
    try:
        with route_messages(say):
            build_app()(arguments, prog_name="choroidkit")
    except ChoroidkitError as error:
        say(f"Error: {describe(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        say(f"Error: {error.filename or 'system'}: {describe(error)}")
        sys.exit(1)
