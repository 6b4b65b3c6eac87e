"""Discover and validate the installed plugins. A plugin that fails to load affects no other."""

import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

import pluggy

from choroidkit.data.issue_types import CORE_TYPES, OTHER
from choroidkit.data.issues import CODE_PATTERN, IssueType
from choroidkit.data.options import format_unknown_name
from choroidkit.data.read_options import ReadingOptions
from choroidkit.errors import ChoroidkitError, ScanError, UsageError, describe
from choroidkit.plugin import hookspecs
from choroidkit.plugin.columns import CORE_COLUMN_NAMES, LEADING_COLUMNS, TRAILING_COLUMNS
from choroidkit.plugin.steps import (
    BaseExporter,
    Column,
    Estimator,
    Quantifier,
    Reader,
    Segmenter,
    Step,
    build_flagged_issue_type,
    get_status_column,
    is_overridden,
)

DISABLE_VARIABLE = "CHOROIDKIT_DISABLE"
STEP_KINDS: dict[str, type[Step]] = {
    "reader": Reader, "estimator": Estimator, "segmenter": Segmenter,
    "quantifier": Quantifier, "exporter": BaseExporter,
}  # fmt: skip
# A quantifier's name becomes a flag, so it cannot be one of these.
_RESERVED_FLAG_NAMES = (
    "cross_check", "device", "edits", "export_masks", "format", "grader", "help", "infer", "jobs",
    "method", "out", "override", "per_frame", "pictures", "remeasure", "sample", "scheduler",
    "seed", "set", "unset", "weights",
)  # fmt: skip
AnyStep = TypeVar("AnyStep", bound=Step)


@dataclass(frozen=True)
class RegistryEntry:
    step: type[Step]
    kind: str
    plugin: str
    package: str
    package_version: str


class Registry:
    def __init__(self) -> None:
        self.entries: list[RegistryEntry] = []
        self.commands: list[Callable[..., None]] = []
        self.load_errors: list[str] = []
        self._manager = pluggy.PluginManager("choroidkit")
        self._manager.add_hookspecs(hookspecs)
        disabled_names = set(re.split(r"[,\s]+", os.environ.get(DISABLE_VARIABLE, "")))
        # Built-in plugins load first, so that no third-party plugin can take their names.
        plugin_entry_points = entry_points(group="choroidkit")
        for entry_point in sorted(
            plugin_entry_points,
            key=lambda entry_point: (
                _get_package_name(entry_point) != "choroidkit",
                entry_point.name,
            ),
        ):
            if disabled_names.isdisjoint({entry_point.name, _get_package_name(entry_point)}):
                self._load_plugin(entry_point)

    def _load_plugin(self, entry_point: EntryPoint) -> None:
        try:
            plugin = entry_point.load()
            self._manager.register(plugin, entry_point.name)
            self._manager.check_pending()
            new_entries: list[RegistryEntry] = []
            version = entry_point.dist.version if entry_point.dist else ""
            for kind in STEP_KINDS:
                for step in self._call_hook(f"choroidkit_{kind}s", plugin):
                    validate_step(step, kind)
                    _validate_unique_names(step, kind, [*self.entries, *new_entries])
                    new_entries.append(
                        RegistryEntry(
                            step, kind, entry_point.name, _get_package_name(entry_point), version
                        )
                    )
            self.commands += self._call_hook("choroidkit_commands", plugin)
            self.entries += new_entries
        except Exception as error:
            if self._manager.has_plugin(entry_point.name):
                self._manager.unregister(name=entry_point.name)
            self.load_errors.append(
                f"plugin '{entry_point.name}' ({_get_package_name(entry_point)}) was not loaded: "
                f"{describe(error)}. Set {DISABLE_VARIABLE}={entry_point.name} to switch it off"
            )

    def _call_hook(self, hook_name: str, plugin: object) -> list[Any]:
        other_plugins = self._manager.get_plugins() - {plugin}
        results = self._manager.subset_hook_caller(hook_name, other_plugins)()
        return [item for result in results for item in result]

    def get_steps(self, kind: type[AnyStep]) -> dict[str, type[AnyStep]]:
        steps = (entry.step for entry in self.entries)
        return {step.name: step for step in steps if issubclass(step, kind)}

    @cached_property
    def steps_by_name(self) -> dict[str, type[Step]]:
        """The steps by name. Of two that share a name, the one that has options."""
        steps = (entry.step for entry in self.entries)
        return {step.name: step for step in sorted(steps, key=_has_options)}

    @cached_property
    def columns(self) -> dict[str, Column]:
        declared = (quantifier.columns for quantifier in self.get_steps(Quantifier).values())
        return {
            column.name: column
            for group in (LEADING_COLUMNS, *declared, TRAILING_COLUMNS)
            for column in group
        }

    @cached_property
    def headline_columns(self) -> list[str]:
        """The columns that short tables show."""
        return [
            name
            for quantifier in self.get_steps(Quantifier).values()
            for name in quantifier.headline
        ]

    @cached_property
    def default_method(self) -> str:
        """The name of the estimator that declares `is_default`."""
        return self.find_name(Estimator, lambda step: step.is_default) or "default"

    @cached_property
    def primary_quantifier(self) -> str:
        """The name of the quantifier that declares `is_primary`."""
        return self.find_name(Quantifier, lambda step: step.is_primary) or "primary"

    def find_name(
        self, kind: type[AnyStep], predicate: Callable[[type[AnyStep]], object]
    ) -> str | None:
        """Return the name of the first step of `kind` that satisfies `predicate`, or None.

        Built-in plugins load first, so no other plugin can take over a role that they declare.
        """
        return next((name for name, step in self.get_steps(kind).items() if predicate(step)), None)

    @cached_property
    def status_columns(self) -> dict[str, str]:
        """For each column that does not depend on the CSI, the column that holds its status."""
        return {
            column.name: get_status_column(quantifier)
            for quantifier in self.get_steps(Quantifier).values()
            for column in quantifier.columns
            if not quantifier.needs_csi
        }

    @cached_property
    def issue_types(self) -> dict[str, IssueType]:
        """The issue types of the core and of every installed step, by code."""
        declared = [issue_type for entry in self.entries for issue_type in entry.step.issue_types]
        declared += map(build_flagged_issue_type, self.get_steps(Quantifier).values())
        return CORE_TYPES | {issue_type.code: issue_type for issue_type in declared}

    def get_issue_type(self, code: str) -> IssueType:
        """Return the type of `code`.

        The code of a plugin that is not installed affects no measure: that plugin's columns are
        unknown too, and an issue with a wider scope is always listed with a code of the core's.
        """
        return self.issue_types.get(code) or replace(OTHER, code=code, measures=())

    def find_entry(self, step: Step) -> RegistryEntry | None:
        return next((entry for entry in self.entries if entry.step is type(step)), None)

    def create_step(
        self, kind: type[AnyStep], name: str, options: Mapping[str, Mapping[str, Any]]
    ) -> AnyStep:
        """Instantiate the step `name` of `kind` with `options[name]`, or raise `UsageError`."""
        installed_steps = self.get_steps(kind)
        if name not in installed_steps:
            kind_name = next(key for key, base in STEP_KINDS.items() if issubclass(kind, base))
            raise UsageError(
                " ".join([format_unknown_name(kind_name, name, installed_steps), *self.load_errors])
            )
        step = installed_steps[name]
        step_options = options.get(name, {}) if self.steps_by_name[name] is step else {}
        return step(step.options_model.checked(step_options, f"options of '{name}'"))


@cache
def get_registry() -> Registry:
    return Registry()


@contextmanager
def wrap_plugin_errors(step: Step) -> Iterator[None]:
    """Convert an unexpected exception in `step` to a `ScanError` that names its plugin."""
    try:
        yield
    except ChoroidkitError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise ScanError(describe(error)) from error
        entry = get_registry().find_entry(step)
        name = f"'{step.name}'"
        step_description = (
            f"{entry.kind} {name} of plugin '{entry.plugin}'" if entry else f"step {name}"
        )
        raise ScanError(f"the {step_description} failed: {describe(error)}") from error


def _has_options(step: type[Step]) -> bool:
    return bool(step.options_model.model_fields)


def _get_package_name(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.name


def validate_step(step: Any, kind: str) -> None:
    """Raise `UsageError` unless `step` is a complete step class of this `kind`."""
    if not (inspect.isclass(step) and issubclass(step, STEP_KINDS[kind])):
        raise UsageError(f"{step!r} is not a subclass of choroidkit.{kind.capitalize()}")
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", getattr(step, "name", "")):
        raise UsageError(f"{step.__name__}.name must be lower-case letters, digits, '-' or '_'")
    if inspect.isabstract(step):
        raise UsageError(
            f"{step.__name__} lacks {', '.join(sorted(vars(step)['__abstractmethods__']))}"
        )
    alternative_methods = {
        "quantifier": ("profile", "profile_scan"),
        "exporter": ("export_scan", "export_results"),
    }.get(kind)
    if alternative_methods and not any(
        is_overridden(step, STEP_KINDS[kind], method) for method in alternative_methods
    ):
        raise UsageError(f"{step.__name__} lacks {' or '.join(alternative_methods)}")
    for attribute in ("summary", *(["columns"] if kind == "quantifier" else [])):
        if not getattr(step, attribute, None):
            raise UsageError(f"{step.__name__} has no {attribute}")


def _validate_unique_names(
    step: type[Step], kind: str, registered_entries: list[RegistryEntry]
) -> None:
    # Options are keyed by step name, so steps of different kinds can share a name only if at most
    # one of them has options.
    for entry in registered_entries:
        is_duplicate_allowed = entry.kind != kind and not (
            _has_options(step) and _has_options(entry.step)
        )
        if entry.step.name == step.name and not is_duplicate_allowed:
            raise UsageError(f"the name '{step.name}' is taken by plugin '{entry.plugin}'")
    declared_types = CORE_TYPES | {
        issue_type.code: issue_type
        for entry in registered_entries
        for issue_type in entry.step.issue_types
    }
    for issue_type in step.issue_types:
        if not re.fullmatch(CODE_PATTERN, issue_type.code):
            raise UsageError(f"the issue code '{issue_type.code}' must match {CODE_PATTERN}")
        if declared_types.get(issue_type.code, issue_type) != issue_type:
            raise UsageError(f"the issue code '{issue_type.code}' is already in use")
        own_columns = {column.name for column in getattr(step, "columns", ())}
        if isinstance(issue_type.measures, tuple) and not own_columns >= {*issue_type.measures}:
            raise UsageError(f"the issue '{issue_type.code}' names a column of another step")
    if issubclass(step, Quantifier):
        if step.name.replace("-", "_") in {*_RESERVED_FLAG_NAMES, *ReadingOptions.model_fields}:
            raise UsageError(f"the name '{step.name}' is taken by a flag of `quantify`")
        other_quantifiers = [
            entry.step for entry in registered_entries if issubclass(entry.step, Quantifier)
        ]
        used_column_names = CORE_COLUMN_NAMES | {
            column.name for quantifier in other_quantifiers for column in quantifier.columns
        }
        for column in step.columns:
            if column.name in used_column_names:
                raise UsageError(f"the column '{column.name}' of '{step.name}' is already in use")
