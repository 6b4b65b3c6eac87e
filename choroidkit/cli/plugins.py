from pathlib import Path
from typing import Annotated

import typer

from choroidkit.cli import flags
from choroidkit.cli.output import print_rows, say
from choroidkit.data.arrays import Row
from choroidkit.plugin.registry import STEP_KINDS, get_registry
from choroidkit.plugin.scaffold import write_plugin

app = typer.Typer()


@app.callback(invoke_without_command=True)
def plugins(context: typer.Context, output_format: flags.FormatFlag = "table") -> None:
    """List the installed steps, or start a new plugin."""
    if context.invoked_subcommand:
        return
    rows: list[Row] = []
    for entry in sorted(
        get_registry().entries, key=lambda entry: list(STEP_KINDS).index(entry.kind)
    ):
        fields = entry.step.options_model.model_fields
        options = (
            name if field.default is None else f"{name}={field.default}"
            for name, field in fields.items()
        )
        rows.append(
            {
                "kind": entry.kind,
                "name": entry.step.name,
                "version": entry.step.version,
                "package": f"{entry.package} {entry.package_version}",
                "summary": entry.step.summary,
                "options": ", ".join(options) or None,
            }
        )
    print_rows(rows, ["kind", "name", "version", "package", "summary", "options"], output_format)


@app.command()
def new(
    name: Annotated[str, typer.Argument(help="Lower-case letters, digits and hyphens.")],
) -> None:
    """Write a working plugin package to start from."""
    package_directory = write_plugin(name, Path.cwd())
    say(f"Wrote {package_directory}. Install it with: pip install -e ./{package_directory.name}")
