"""The processing config: the method, quantifiers, step options and outputs for a scan."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from choroidkit.data.options import Options, format_unknown_name
from choroidkit.errors import UsageError
from choroidkit.plugin.registry import get_registry

StepOptions = dict[str, dict[str, Any]]
OneOrMore = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_Distances = Annotated[tuple[Annotated[float, Field(gt=0, le=30)], ...], OneOrMore]


def _parse_grid(value: object) -> str:
    """Return the number of squares per side as text, or "posterior-pole"."""
    text = re.sub(r"[\s_-]", "", str(value).lower())
    match = re.fullmatch(r"([2-9]|1[0-6])(?:[x\N{MULTIPLICATION SIGN}*]\1)?", text)
    if not (match or text in ("pole", "posteriorpole")):
        raise ValueError("expected posterior-pole, or N x N from 2x2 to 16x16")
    return match[1] if match else "posterior-pole"


class OutputOptions(Options):
    width_mm: _Distances = Field(
        (), description="Add a region of this width or diameter about the fovea. Repeatable."
    )
    point_mm: _Distances = Field(
        (), description="On a line, add the points this far from the fovea. Repeatable."
    )
    grid: Annotated[str, BeforeValidator(_parse_grid)] | None = Field(
        None,
        description="On a raster or radial set, add a grid about the fovea: posterior-pole (8x8), "
        "or N x N such as 5x5.",
    )
    grid_mm: float | None = Field(
        None, ge=0.2, le=12, description="The side of its squares; by default they span the scan."
    )
    infer: bool = Field(True, description="Bridge short gaps in the CSI from the A-scans around.")
    per_frame: bool = Field(False, description="Write frames.csv, with a row for each B-scan.")
    pictures: bool = Field(False, description="Draw overlays and maps as PNG files.")
    fundus: bool = Field(
        False,
        description="Draw pictures, with maps over the fundus image. It can identify a person.",
    )
    export_masks: bool = Field(False, description="Write the masks as calibrated TIFF stacks.")
    scan_date: bool = Field(False, description="Add the date of the scan to the tables.")


class SharedConfig(Options):
    """The settings that the methods of a pipeline file's job share."""

    # Run the estimator's `cross_check_method` too, and require review where the two disagree.
    cross_check: bool = True
    quantifiers: Annotated[tuple[str, ...], OneOrMore] = ()
    options: StepOptions = Field(default_factory=dict)
    outputs: OutputOptions = Field(default_factory=OutputOptions)
    # The grader whose edits apply. With None, all graders' do, and a disagreement requires review.
    grader: str | None = None
    edits: bool = True


class ProcessingConfig(SharedConfig):
    method: str = Field(default_factory=lambda: get_registry().default_method)

    def with_changes(self, changes: Mapping[str, Any]) -> "ProcessingConfig":
        """Return a copy with `changes` applied.

        `quantifiers`, `options` and `outputs` are merged; other values are replaced.
        """
        values = self.model_dump()
        options = {
            step_name: values["options"].get(step_name, {}) | step_options
            for step_name, step_options in changes.get("options", {}).items()
        }
        values |= {
            **changes,
            "quantifiers": tuple(
                dict.fromkeys([*self.quantifiers, *changes.get("quantifiers", ())])
            ),
            "options": values["options"] | options,
            "outputs": values["outputs"] | changes.get("outputs", {}),
        }
        return ProcessingConfig.checked(values, "settings")

    def with_all_edits(self) -> "ProcessingConfig":
        """Return a copy that applies the edits of all graders."""
        return self.model_copy(update={"grader": None, "edits": True})

    def drop_uninstalled_steps(self) -> "ProcessingConfig":
        """Return a copy without the quantifiers and options of steps that are not installed."""
        installed_steps = get_registry().steps_by_name
        update = {
            "quantifiers": tuple(name for name in self.quantifiers if name in installed_steps),
            "options": {
                name: step_options
                for name, step_options in self.options.items()
                if name in installed_steps
            },
        }
        return self.model_copy(update=update)

    def map_paths(self, transform: Callable[[Path], Path | str]) -> "ProcessingConfig":
        """Return a copy with `transform` applied to each path option, such as `weights`."""
        options = dict(self.options)
        for name in self.drop_uninstalled_steps().options:
            paths = {
                key: value for key, value in self.get_step_options(name) if isinstance(value, Path)
            }
            options[name] = options[name] | {
                key: str(transform(path)) for key, path in paths.items()
            }
        return self.model_copy(update={"options": options})

    def get_step_options(self, step_name: str) -> Options:
        installed_steps = get_registry().steps_by_name
        if step_name not in installed_steps:
            raise UsageError(format_unknown_name("step", step_name, installed_steps))
        return installed_steps[step_name].options_model.checked(
            self.options.get(step_name, {}), f"options of '{step_name}'"
        )
