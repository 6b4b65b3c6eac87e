"""Parse flags and keyword arguments, which have the same names, into the parts of a job."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from choroidkit.data.options import format_unknown_name
from choroidkit.data.read_options import Reading, ReadingOptions
from choroidkit.errors import UsageError
from choroidkit.io.paths import resolve_user_path
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Estimator, Quantifier
from choroidkit.settings.processing_config import OutputOptions, ProcessingConfig

_UNSET_ALL = "all"


@dataclass(frozen=True)
class Settings:
    """The settings that one command or API call specifies."""

    read_options: Reading
    override: bool
    # Only the specified values, in the form that `ProcessingConfig.with_changes` takes.
    config_changes: dict[str, Any]
    # The settings to return to their defaults, as key paths such as ("reading", "eye").
    unset: frozenset[tuple[str, ...]] = frozenset()
    # `--unset all` was given.
    resets_all: bool = False

    @property
    def unset_read_options(self) -> set[str]:
        names = {path[1] for path in self.unset if path[0] == "reading"}
        return set(ReadingOptions.model_fields) if self.resets_all else names

    @property
    def unset_keys(self) -> set[tuple[str, ...]]:
        """The key paths of `unset` that belong to a `ProcessingConfig`."""
        return {path for path in self.unset if path[0] != "reading"}

    @property
    def config(self) -> ProcessingConfig:
        return ProcessingConfig().with_changes(self.config_changes)


def parse_keywords(keywords: Mapping[str, Any], quantify: bool = True) -> Settings:
    """Validate `keywords`, in which None means unspecified, and return them as `Settings`.

    If `quantify` is False, no quantifiers are requested. Invalid keywords raise `UsageError`.
    """
    arguments = {name: value for name, value in keywords.items() if value is not None}
    quantifiers_by_flag = {
        name.replace("-", "_"): name for name in get_registry().get_steps(Quantifier)
    }
    config_names = {"method", "cross_check", "grader", "edits"}
    known_names = {
        *config_names,
        *quantifiers_by_flag,
        *ReadingOptions.model_fields,
        *OutputOptions.model_fields,
    }
    known_names |= {"options", "override", "quantifiers", "weights", "mask", "unset"}
    for name in arguments.keys() - known_names:
        raise UsageError(format_unknown_name("setting", name, known_names))

    def select_arguments(names: Iterable[str]) -> dict[str, Any]:
        return {name: arguments[name] for name in names if name in arguments}

    changes = select_arguments(config_names)
    options = {name: dict(values) for name, values in arguments.get("options", {}).items()}
    if "mask" in arguments:
        mask_method = get_registry().find_name(Estimator, lambda step: step.mask_option)
        if mask_method is None:
            raise UsageError(
                " ".join(["--mask: no estimator reads masks.", *get_registry().load_errors])
            )
        if changes.setdefault("method", mask_method) != mask_method:
            raise UsageError("--mask takes the place of an estimator; leave out --method")
        option = get_registry().get_steps(Estimator)[mask_method].mask_option
        options.setdefault(mask_method, {})[option] = os.fspath(arguments["mask"])
    if "weights" in arguments:
        method = changes.setdefault("method", get_registry().default_method)
        options.setdefault(method, {})["weights"] = os.fspath(arguments["weights"])
    unset_names = _parse_unset_names(arguments.get("unset", ()))
    unset_names |= {flag for flag in quantifiers_by_flag if arguments.get(flag) is False}
    unset = frozenset(path for name in unset_names - {_UNSET_ALL} for path in _find_key_paths(name))
    if "method" in unset_names:
        changes.setdefault("method", get_registry().default_method)
    if quantify:
        enabled_quantifiers = [
            name
            for flag, name in quantifiers_by_flag.items()
            if arguments.get(flag, name in options)
        ]
        changes["quantifiers"] = (
            get_registry().primary_quantifier,
            *arguments.get("quantifiers", ()),
            *enabled_quantifiers,
        )
    unvalidated_config = ProcessingConfig(options=options)
    for name in options:
        unvalidated_config.get_step_options(name)
    changes["options"] = unvalidated_config.map_paths(
        lambda path: resolve_user_path(str(path), Path())
    ).options
    changes["outputs"] = select_arguments(OutputOptions.model_fields)
    OutputOptions.checked(changes["outputs"], "options")
    override = bool(arguments.get("override"))
    read_options = ReadingOptions.checked(select_arguments(ReadingOptions.model_fields), "options")
    return Settings(
        read_options.as_reading(override), override, changes, unset, _UNSET_ALL in unset_names
    )


def _parse_unset_names(value: str | Iterable[str]) -> set[str]:
    """Return the names as keywords: `cvi-radius` and `cvi.radius` both become `cvi_radius`."""
    texts = [value] if isinstance(value, str) else value
    names = (name.strip().lstrip("-") for text in texts for name in text.split(","))
    return {re.sub("[-.]", "_", name) for name in names if name}


def _find_key_paths(name: str) -> list[tuple[str, ...]]:
    """Return the key paths that `--unset name` resets, or raise `UsageError`."""
    paths: dict[str, list[tuple[str, ...]]] = {"method": [], "cross_check": [("cross_check",)]}
    paths |= {option: [("reading", option)] for option in ReadingOptions.model_fields}
    paths |= {output: [("outputs", output)] for output in OutputOptions.model_fields}
    for step_name, step in get_registry().steps_by_name.items():
        keyword = step_name.replace("-", "_")
        if issubclass(step, Quantifier):
            # The primary quantifier always runs, so only its options are reset.
            paths[keyword] = [("options", step_name)]
            if step_name != get_registry().primary_quantifier:
                paths[keyword].append(("quantifiers", step_name))
        for option in step.options_model.model_fields:
            paths[f"{keyword}_{option}"] = [("options", step_name, option)]
            if option == "weights" and issubclass(step, Estimator):
                paths.setdefault(option, []).append(("options", step_name, option))
    if name not in paths:
        known_names = (keyword.replace("_", "-") for keyword in (*paths, _UNSET_ALL))
        raise UsageError(
            f"--unset: {format_unknown_name('setting', name.replace('_', '-'), known_names)}"
        )
    return paths[name]
