"""Load and serialise pipeline files, which define jobs in TOML."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import tomli_w
from pydantic import Field, PositiveInt

from choroidkit.data.options import Options
from choroidkit.data.read_options import ReadingOptions
from choroidkit.errors import UsageError, describe
from choroidkit.io.paths import format_portable_path, resolve_user_path
from choroidkit.plugin.registry import get_registry
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY, InputEntry, Job
from choroidkit.settings.migrations import PIPELINE_FORMAT_VERSION, migrate_pipeline
from choroidkit.settings.processing_config import OneOrMore, ProcessingConfig, SharedConfig

MAX_TOML_BYTES = 64 * 2**20
_HEADER_COMMENT = """\
# Every job in force in this folder; choroidkit rewrites this file after each run.
# To replay it: choroidkit run pipeline.toml --out ANOTHER_FOLDER
"""


class _JobTable(SharedConfig):
    inputs: Annotated[tuple[InputEntry, ...], OneOrMore, Field(min_length=1)]
    method: Annotated[tuple[str, ...], OneOrMore, Field(min_length=1)] = Field(
        default_factory=lambda: (get_registry().default_method,)
    )
    reading: ReadingOptions = Field(default_factory=ReadingOptions)
    override: bool = False


class _PipelineDocument(Options):
    format: Literal[1, 2] = 1
    out: Path = DEFAULT_RESULTS_DIRECTORY
    sample: PositiveInt | None = None
    seed: int = 0
    job: Annotated[tuple[_JobTable, ...], OneOrMore, Field(min_length=1)]


class Pipeline(NamedTuple):
    jobs: list[Job]
    output_directory: Path
    # The number of sources to sample with `seed`, or None for all.
    sample_size: int | None
    seed: int


def load_pipeline(path: Path) -> Pipeline:
    """Load and validate the pipeline file at `path`. Its paths are relative to its directory."""
    values = migrate_pipeline(read_toml(path))
    # With an unknown key, such as `jobs`, validation suggests the correct one.
    if not values.get("job") and values.keys() <= _PipelineDocument.model_fields.keys():
        raise UsageError(f"{path}: has no [[job]]; add one that names its inputs")
    document = _PipelineDocument.checked(values, str(path))

    def resolve_path(user_path: Path) -> Path:
        return resolve_user_path(str(user_path), path.parent)

    jobs = []
    for table in document.job:
        shared_settings = {name: getattr(table, name) for name in SharedConfig.model_fields}
        for method in table.method:
            config = ProcessingConfig(method=method, **shared_settings)
            job = Job(
                inputs=table.inputs, reading=table.reading.as_reading(table.override), recipe=config
            )
            try:
                jobs.append(job.map_paths(resolve_path))
            except UsageError as error:
                raise UsageError(f"{path}: {error}") from None
    return Pipeline(jobs, resolve_path(document.out), document.sample, document.seed)


def serialize_pipeline(jobs: Iterable[Job], results_directory: Path) -> str:
    """Return the TOML text that replays `jobs`, for a file in `results_directory`."""
    tables = []
    for job in jobs:
        config = job.recipe.map_paths(lambda path: format_portable_path(path, results_directory))
        table = {"method": config.method, **config.model_dump(mode="json", exclude_none=True)}
        table["reading"] = job.reading.changed()
        table["inputs"] = [_serialize_entry(entry, results_directory) for entry in job.inputs]
        tables.append(table)
    return _HEADER_COMMENT + tomli_w.dumps(
        {"format": PIPELINE_FORMAT_VERSION, "out": ".", "job": tables}
    )


def _serialize_entry(entry: InputEntry, results_directory: Path) -> dict[str, Any]:
    table = {"path": "", **entry.changed()} | {
        "path": format_portable_path(entry.path, results_directory)
    }
    if entry.files:
        table["files"] = [format_portable_path(file, results_directory) for file in entry.files]
    return table


def read_toml(path: Path) -> dict[str, Any]:
    """Parse a TOML file.

    Args:
        path: A UTF-8 file of at most 64 MiB.

    Returns:
        The top-level table.

    Raises:
        UsageError: The file is unreadable, too large, not UTF-8 or not valid TOML. The message
            names the file and the cause.
    """
    text = ""
    try:
        if path.stat().st_size > MAX_TOML_BYTES:
            raise UsageError(f"{path}: larger than 64 MiB")
        text = path.read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise UsageError(f"{path}: its brackets are nested too deeply") from None
    except ValueError as error:
        # A Windows path in double quotes is the usual cause, since a backslash starts an escape.
        hint = "; write paths with / or in 'single quotes'" if "\\" in text else ""
        raise UsageError(f"{path}: not valid TOML: {error}{hint}") from None
    except OSError as error:
        raise UsageError(f"{path}: {describe(error)}") from None
