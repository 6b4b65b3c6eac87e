"""A job: the inputs as the user named them, and one processing config for all their scans."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from choroidkit.data.options import Options
from choroidkit.data.read_options import Reading, ReadingOptions
from choroidkit.settings.processing_config import ProcessingConfig

DEFAULT_RESULTS_DIRECTORY = Path("choroidkit-out")


class InputEntry(ReadingOptions):
    """One input path, or one row of a list. Its read options override the file's metadata."""

    path: Path
    # The ordered files of one scan, if `path` does not determine them.
    files: tuple[Path, ...] = ()
    # If True, `path` may be one frame of a scan whose other frames are entries of the same job.
    with_siblings: bool = False
    columns: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _parse_bare_path(cls, value: Any) -> Any:
        return {"path": value, "with_siblings": True} if isinstance(value, str | Path) else value


class Job(Options):
    inputs: tuple[InputEntry, ...]
    reading: Reading = Field(default_factory=Reading)
    recipe: ProcessingConfig = Field(default_factory=ProcessingConfig)
    # The paths of the sources that `--sample` drew, or None for all sources.
    sample: tuple[Path, ...] | None = None
    # True for a command's job, which adds to earlier settings. A pipeline file's replaces them.
    inherits: bool = False
    # The names of the read options that the job does not inherit.
    unset: tuple[str, ...] = ()

    def map_paths(self, transform: Callable[[Path], Path]) -> "Job":
        """Return a copy with `transform` applied to every path, including those of step options."""
        inputs = tuple(
            entry.model_copy(
                update={"path": transform(entry.path), "files": tuple(map(transform, entry.files))}
            )
            for entry in self.inputs
        )
        update = {
            "inputs": inputs,
            "recipe": self.recipe.map_paths(transform),
            "sample": self.sample and tuple(map(transform, self.sample)),
        }
        return self.model_copy(update=update)

    def serialise(self) -> dict[str, Any]:
        """Return the non-default values, and always the method, whose default may change."""
        return self.changed() | {"recipe": self.recipe.changed() | {"method": self.recipe.method}}

    def is_replacement_for(self, previous: "Job") -> bool:
        """Return True if this job makes the job `previous` redundant."""
        return (
            self.recipe.method == previous.recipe.method
            and bool(self.recipe.quantifiers or not previous.recipe.quantifiers)
            and self.sample in (None, previous.sample)
            and (
                self.has_same_inputs(previous)
                if self.inherits
                else previous.get_input_keys() <= self.get_input_keys()
            )
        )

    def has_same_inputs(self, other: "Job") -> bool:
        """Return True if `other` names the same paths, and adds no list columns to them."""
        has_columns = any(entry.columns for entry in other.inputs)
        return self.get_input_keys() == other.get_input_keys() and not has_columns

    def get_input_keys(self) -> frozenset[tuple[Path, ...]]:
        return frozenset((entry.path, *entry.files) for entry in self.inputs)
