"""Decide which value of a setting applies to a scan. docs/pipelines.md has the same table.

From the highest precedence to the lowest:

1. A cell in the scan's row of the list that named it last (`apply_list_options`).
2. A read option that was given with `--override` (`merge_read_options` adds it to
   `Reading.overriding`).
3. The scan's own file (`Reading.choose` ranks it against the other levels).
4. This run's flags (`merge_read_options`, `merge_config`), or its pipeline file, with which levels
   5 and 6 do not apply (`merge_pipeline_settings`).
5. Earlier runs on the scan (`ScanSettings`).
6. For a new scan, earlier runs on the directory or list that it joined (`inherit_read_options`).
7. The default.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from choroidkit.data.read_options import Reading, ReadingOptions
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Quantifier, Segmenter
from choroidkit.settings.job import Job
from choroidkit.settings.keywords import Settings
from choroidkit.settings.processing_config import ProcessingConfig

# The read options that decide which files form one scan.
GROUPING_OPTIONS = frozenset({"pattern", "reader"})
FOVEA_OPTIONS = frozenset({"fovea_column", "fovea_frame"})


@dataclass(frozen=True, eq=False)
class ScanSettings:
    """The settings of one scan.

    Scans with equal settings usually share one instance. Instances compare and hash by identity,
    so that a computation can be cached for each instance.

    Attributes:
        read_options: The read options of all its methods, without the cells of its list.
        configs: One config for each method. The last is that of its current method.
    """

    read_options: Reading = field(default_factory=Reading)
    configs: tuple[ProcessingConfig, ...] = ()

    def has_same_values(self, other: "ScanSettings") -> bool:
        return (self.read_options, self.configs) == (other.read_options, other.configs)

    def with_config(self, config: ProcessingConfig) -> "ScanSettings":
        """Return a copy in which `config` replaces that of its method, and is the current one."""
        others = (other for other in self.configs if other.method != config.method)
        return ScanSettings(self.read_options, (*others, config))


def apply_list_options(read_options: Reading, cells: ReadingOptions) -> Reading:
    """Return `read_options` with the values of `cells`, which also override the scan's file."""
    return read_options.updated(cells.as_reading(override=True)) if cells.given() else read_options


def remove_read_options(read_options: Reading, names: Collection[str]) -> Reading:
    overriding = tuple(name for name in read_options.overriding if name not in names)
    return read_options.model_copy(update={**dict.fromkeys(names), "overriding": overriding})


def merge_read_options(stored: Reading, flags: Settings) -> Reading:
    """Return the `stored` read options as `flags` change them.

    `--override` applies to the read option flags beside it, or without any, to all the stored ones.
    """
    read_options = remove_read_options(stored, flags.unset_read_options).updated(flags.read_options)
    if flags.override and not flags.read_options.given():
        return read_options.as_reading(override=True)
    return read_options


def inherit_read_options(previous: Reading, job: Job) -> Reading:
    """Return the read options of a new scan that an earlier job and then `job` both cover."""
    return remove_read_options(previous, job.unset).updated(job.reading)


def merge_config(
    stored: Sequence[ProcessingConfig],
    flags: Settings,
    resolve_method: Callable[[ProcessingConfig], str],
) -> ProcessingConfig:
    """Return the config that `flags` request for a scan.

    The scan keeps its current method unless `flags` name one. A method keeps its stored config;
    one that is new to the scan starts from the current method's.

    Args:
        stored: The scan's configs, with the current one last.
        flags: The flags of this run.
        resolve_method: Returns the method that would run for a config, which differs from
            `config.method` if a quantifier needs boundaries and that method has none.
    """
    if flags.resets_all or not stored:
        return flags.config
    current, configs_by_method = stored[-1], {config.method: config for config in stored}
    method = flags.config_changes.get("method", current.method)

    def apply_flags(base_config: ProcessingConfig) -> ProcessingConfig:
        # `grader` and `edits` select which edits apply, and last for one run only.
        base_config = _remove_keys(base_config.with_all_edits(), flags.unset_keys)
        return base_config.with_changes({**flags.config_changes, "method": method})

    is_quantify_command = "quantifiers" in flags.config_changes
    if method in configs_by_method:
        config = apply_flags(configs_by_method[method])
    elif is_quantify_command and resolve_method(apply_flags(current)) == method:
        config = apply_flags(current)
    else:  # `estimate`, or a method that cannot serve the current quantifiers, inherits none
        config = apply_flags(
            ProcessingConfig(outputs=current.outputs, cross_check=current.cross_check)
        )
    # The stored config of the method that will run takes priority, if the scan has one.
    resolved_config = configs_by_method.get(resolve_method(config))
    return apply_flags(resolved_config) if resolved_config else config


def is_changed_by_flags(config: ProcessingConfig, flags: Settings) -> bool:
    """Return True if `flags`, which name no method, would set or unset a value of `config`."""
    remaining = flags.config if flags.resets_all else _remove_keys(config, flags.unset_keys)
    unsets_value = list_non_defaults(Reading(), remaining) != list_non_defaults(Reading(), config)
    return unsets_value or config.with_changes(flags.config_changes) != config


def merge_pipeline_settings(stored: ScanSettings, stated: ScanSettings) -> ScanSettings:
    """Return a scan's settings after a pipeline file has run with the settings `stated`.

    Nothing is inherited, so that the file gives the same rows whatever ran before it. Configs of
    methods that it does not name remain, as do the quantifiers if it only estimates.
    """
    configs_by_method = {config.method: config for config in stored.configs}
    merged = ScanSettings(stated.read_options, stored.configs)
    for config in stated.configs:
        merged = merged.with_config(
            inherit_quantifiers(configs_by_method.get(config.method), config)
        )
    return merged


def inherit_quantifiers(
    previous: ProcessingConfig | None, config: ProcessingConfig
) -> ProcessingConfig:
    """Return `config`, with the quantifiers and outputs of `previous` if it only estimates."""
    if config.quantifiers or previous is None or not previous.quantifiers:
        return config
    names = {*get_registry().get_steps(Quantifier), *get_registry().get_steps(Segmenter)}
    options = {name: values for name, values in previous.options.items() if name in names}
    inherited = ProcessingConfig(
        quantifiers=previous.quantifiers, options=options, outputs=previous.outputs
    )
    return inherited.with_changes(config.changed())


def _remove_keys(
    config: ProcessingConfig, key_paths: Collection[tuple[str, ...]]
) -> ProcessingConfig:
    """Return `config` with the default at each key path, such as ("outputs", "grid")."""
    if not key_paths:
        return config
    values = config.model_dump() | {"quantifiers": dict.fromkeys(config.quantifiers)}
    for *parent_keys, key in key_paths:
        parent: Any = values
        for parent_key in parent_keys:
            parent = parent.get(parent_key, {})
        parent.pop(key, None)
    return ProcessingConfig.model_validate(values | {"quantifiers": tuple(values["quantifiers"])})


def list_non_defaults(read_options: Reading, config: ProcessingConfig) -> Mapping[str, Any]:
    """Return the settings that differ from the defaults, by the names that `--unset` takes."""
    installed = config.drop_uninstalled_steps()
    quantifiers = (name for name in config.quantifiers if name != get_registry().primary_quantifier)
    values = read_options.given() | config.outputs.changed() | dict.fromkeys(quantifiers, True)
    for step in installed.options:
        options = installed.get_step_options(step).changed()
        values |= {f"{step}_{name}": value for name, value in options.items()}
    if not config.cross_check:
        values["cross_check"] = False
    return {name.replace("_", "-"): value for name, value in values.items()}
