"""Compute the jobs and the scans' settings that a run stores before it measures anything."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from choroidkit.analysis.step_factory import get_step_set
from choroidkit.data.read_options import Reading, format_flag
from choroidkit.inputs.source import Source
from choroidkit.io.messages import logger
from choroidkit.planning import job_updates
from choroidkit.planning.content_changes import apply_content_changes
from choroidkit.planning.grouping import find_moved_groupings, load_groupings
from choroidkit.planning.plan import (
    Plan,
    SourceFinder,
    build_plan,
    find_job_sources,
    group_source_settings,
    load_scan_settings,
)
from choroidkit.planning.renamed_lists import copy_jobs_of_renamed_lists
from choroidkit.planning.scope import RunScope
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Estimator
from choroidkit.settings import precedence
from choroidkit.settings.job import InputEntry, Job
from choroidkit.settings.keywords import Settings
from choroidkit.settings.precedence import ScanSettings
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.cache_validation import compute_content_hash, fingerprint_files
from choroidkit.store.schema import ResultKey
from choroidkit.store.store import RequestedJobs, Store


class SettingsUpdate(NamedTuple):
    requested: RequestedJobs
    scope: RunScope


@dataclass
class SettingsUpdater:
    """Applies one run's request to `stored`. It raises `UsageError`, and writes nothing.

    Attributes:
        sample_jobs: Restricts jobs to the run's `--sample`, if it has one.
    """

    stored: RequestedJobs
    store: Store
    finder: SourceFinder
    runtime: Runtime
    sample_jobs: Callable[[list[Job]], list[Job]]
    _merged_configs: dict[tuple[str, ...], ProcessingConfig] = field(default_factory=dict)
    _merged_settings: dict[ScanSettings, ScanSettings] = field(default_factory=dict)

    @cached_property
    def _stored_plan(self) -> Plan:
        """The plan before the update."""
        return build_plan(self.stored, self.store, self.finder)

    @cached_property
    def _stored_table(self) -> dict[str, tuple[Source, ScanSettings]]:
        return load_scan_settings(self.stored, self.finder)

    def apply_pipeline(self, jobs: list[Job]) -> SettingsUpdate:
        """Replace the settings of the scans in a pipeline file's `jobs` with those of the jobs."""
        self._apply_content_changes()
        exclusions = self._compute_exclusions(jobs)
        pipeline_plan = build_plan(RequestedJobs(jobs, exclusions, []), self.store, self.finder)
        updates, dropped_counts, defaults = {}, Counter[str](), ScanSettings()
        merge_settings = cache(precedence.merge_pipeline_settings)
        list_dropped_names = cache(_list_dropped_names)
        for source in pipeline_plan.sources.values():
            previous = self._find_settings(source) or defaults
            merged = merge_settings(previous, pipeline_plan.settings[source.id])
            updates[source.id] = source, merged
            dropped_counts.update(list_dropped_names(previous, merged))
        if dropped_counts:
            logger.warning(
                "The pipeline file states all the settings of its scans, so these earlier ones no "
                f"longer apply: {_format_counts(dropped_counts, len(updates))}."
            )
        all_jobs = job_updates.merge_jobs(self.stored.jobs, jobs)
        scope = RunScope(jobs, self.finder, has_new_jobs=True)
        return SettingsUpdate(self._build_requested_jobs(all_jobs, exclusions, updates), scope)

    def apply_flags_to_inputs(
        self, inputs: tuple[InputEntry, ...], flags: Settings
    ) -> SettingsUpdate:
        """Apply `flags` to the scans in `inputs`, and to those that join them later."""
        stored_jobs = copy_jobs_of_renamed_lists(self.stored.jobs, inputs, self.store)
        self.stored = self.stored._replace(jobs=stored_jobs)
        job = Job(inputs=inputs, inherits=True)
        predecessors = [
            previous
            for previous in self.stored.jobs
            if previous.has_same_inputs(job) and _is_installed(previous.recipe)
        ]
        job = self._merge_job(job, predecessors, flags)
        job_updates.validate_sources([job], self.finder, self.store.path)
        job_updates.validate_fovea_override(flags.read_options, [job], self.finder, self.store)
        is_for_one_input = len(inputs) == 1 and flags.read_options.given()
        self._apply_content_changes([inputs[0].path] if is_for_one_input else ())
        [job] = self.sample_jobs([job])
        exclusions = self._compute_exclusions([job])
        jobs = job_updates.merge_jobs(self.stored.jobs, [job])
        sources = self._find_sources(jobs, exclusions, len(jobs) - 1)

        previous_settings = {source.id: self._find_settings(source) for source in sources}
        updates = self._merge_scans(sources, previous_settings, flags)
        known_configs = [settings.configs[-1] for _, settings in updates.values()]
        _log_inherited_settings([settings for _, settings in updates.values()], flags, len(sources))
        if not predecessors and known_configs == known_configs[:1] * len(sources) != []:
            # The input is a new name for known scans with one config, which scans added to it later
            # inherit.
            job = job.model_copy(update={"recipe": known_configs[0]})
            jobs = job_updates.merge_jobs(self.stored.jobs, [job])
        job_settings = ScanSettings(job.reading, (job.recipe,))
        for source in sources:
            updates.setdefault(source.id, (source, job_settings))
        self._validate_configs(list(updates.values()), flags, [job])

        keys = [
            ResultKey(source.id, updates[source.id][1].configs[-1].method) for source in sources
        ]
        updates |= self._merge_unreachable_scans(flags, [entry.path for entry in inputs])
        scope = RunScope([job], self.finder, has_new_jobs=True, keys=keys)
        return SettingsUpdate(self._build_requested_jobs(jobs, exclusions, updates), scope)

    def apply_flags_to_all(self, flags: Settings, is_sampled: bool) -> SettingsUpdate:
        """Apply `flags` to every scan and job, for `quantify` with no INPUT."""
        self._apply_content_changes()
        stored_jobs, plan = self.stored.jobs, self._stored_plan
        for method, cause in plan.blocked_methods.items():
            logger.warning(f"The results by '{method}' cannot be checked: {cause}")
            logger.warning(f"`choroidkit forget --method {method}` removes them.")
        if any(stored_jobs[index].sample is not None for index in plan.latest_job_indices.values()):
            logger.warning(
                "Only a sample is measured here. Name the INPUTs again for all their scans."
            )
        successors = self._merge_latest_jobs(flags)
        job_updates.validate_fovea_override(
            flags.read_options, list(successors.values()), self.finder, self.store
        )
        sampled_jobs = self.sample_jobs(list(successors.values()))
        successors = dict(zip(successors, sampled_jobs, strict=True))
        jobs: list[Job] = []
        for index, job in enumerate(stored_jobs):
            read_options = precedence.merge_read_options(job.reading, flags)
            update = {"reading": read_options, "recipe": job.recipe.with_all_edits()}
            jobs.append(job.model_copy(update=update))
            jobs = job_updates.merge_jobs(jobs, [successors[index]] if index in successors else [])

        scope = RunScope(sampled_jobs if is_sampled else None, self.finder, has_new_jobs=False)
        all_sources = self._find_sources(jobs, self.stored.excluded_fingerprints)
        sources = [source for source in all_sources if scope.has_source(source.id)]
        previous_settings = {source.id: self._find_settings(source) for source in sources}
        updates = self._merge_scans(sources, previous_settings, flags)
        self._validate_configs(list(updates.values()), flags, sampled_jobs)
        if is_sampled:
            keys = [
                ResultKey(source_id, settings.configs[-1].method)
                for source_id, (_, settings) in updates.items()
            ]
            scope = RunScope(sampled_jobs, self.finder, has_new_jobs=False, keys=keys)
        else:
            updates = self._merge_unreachable_scans(flags, None) | updates
        exclusions = self.stored.excluded_fingerprints
        return SettingsUpdate(self._build_requested_jobs(jobs, exclusions, updates), scope)

    def _apply_content_changes(self, input_paths: Sequence[Path] = ()) -> None:
        """Update `stored`. This must precede the first use of the cached properties."""
        self.stored = apply_content_changes(self.stored, self.store, self.finder, input_paths)

    def _build_requested_jobs(
        self,
        jobs: list[Job],
        exclusions: set[str],
        updates: Mapping[str, tuple[Source, ScanSettings]],
    ) -> RequestedJobs:
        scan_settings = self._serialise_updates(updates)
        return RequestedJobs(jobs, exclusions, scan_settings, self.stored.content_hashes)

    def _find_sources(
        self, jobs: list[Job], exclusions: set[str], job_index: int | None = None
    ) -> list[Source]:
        """Return the sources of `jobs`, or of one of them, grouped as in earlier runs."""
        scan_settings = self.stored.scan_settings
        requested = RequestedJobs(jobs, exclusions, scan_settings)
        groupings = load_groupings(scan_settings)
        sources = find_job_sources(requested, self.store, self.finder, groupings, job_index)
        if groupings and (moved := find_moved_groupings(scan_settings, sources, self.store)):
            return find_job_sources(
                requested, self.store, self.finder, groupings | moved, job_index
            )
        return sources

    def _compute_exclusions(self, jobs: Sequence[Job]) -> set[str]:
        """Return the stored exclusions, without the sources that `jobs` name explicitly."""
        exclusions = self.stored.excluded_fingerprints
        return exclusions and exclusions - job_updates.compute_explicit_source_fingerprints(
            jobs, self.finder, self.store
        )

    def _find_settings(self, source: Source) -> ScanSettings | None:
        """Return the settings that `source` has before this run, or None if it is new."""
        if source.id in self._stored_table:
            return self._stored_table[source.id][1]
        settings = self._stored_plan.settings.get(source.id)
        if self._missing_scans and source.files:
            with suppress(OSError):  # reading the source will report the error
                fingerprints = fingerprint_files(
                    source.files, self.store.get_scan_directory(source.id).load_state()
                )
                if moved_settings := self._missing_scans.get(compute_content_hash(fingerprints, 0)):
                    # The options of its new directory or list, such as the eye, rank higher.
                    read_options = moved_settings.read_options.updated(
                        settings.read_options if settings else Reading()
                    )
                    return replace(moved_settings, read_options=read_options)
        if settings is None and source.files:
            # Its files were grouped differently, as when images become a raster.
            settings = self._settings_by_file.get(source.files[0])
            names = precedence.FOVEA_OPTIONS | {"pattern"}
            return settings and replace(
                settings, read_options=precedence.remove_read_options(settings.read_options, names)
            )
        return settings

    @cached_property
    def _missing_scans(self) -> dict[str, ScanSettings]:
        """The settings of measured scans whose first file no longer exists, by content hash."""
        return {
            compute_content_hash(
                self.store.get_scan_directory(source_id).load_state().stamps, 0
            ): settings
            for source_id, (source, settings) in self._stored_table.items()
            if not os.path.exists(source.files[0])
        }

    @cached_property
    def _settings_by_file(self) -> dict[Path, ScanSettings]:
        plan = self._stored_plan
        return {
            file: plan.settings[source.id]
            for source in plan.sources.values()
            for file in source.files
        }

    def _merge_scans(
        self,
        sources: Iterable[Source],
        previous_settings: Mapping[str, ScanSettings | None],
        flags: Settings,
    ) -> dict[str, tuple[Source, ScanSettings]]:
        """Apply `flags` to each of `sources` that has `previous_settings`."""
        return {
            source.id: (source, self._merge_settings(settings, flags))
            for source in sources
            if (settings := previous_settings[source.id])
        }

    def _merge_unreachable_scans(
        self, flags: Settings, directories: Sequence[Path] | None
    ) -> dict[str, tuple[Source, ScanSettings]]:
        """Apply `flags` to stored scans that no job finds now, as on an unmounted drive.

        With `directories`, only to the missing scans in those.
        """
        return {
            source_id: (source, self._merge_settings(settings, flags))
            for source_id, (source, settings) in self._stored_table.items()
            if (
                directories is None
                or (
                    not os.path.exists(source.path)
                    and any(map(source.path.is_relative_to, directories))
                )
            )
            and source_id not in self._stored_plan.sources  # tested late, since the plan is costly
            and any(map(_is_installed, settings.configs))
        }

    def _merge_settings(self, stored: ScanSettings, flags: Settings) -> ScanSettings:
        """Return `stored` with `flags` applied. The result is cached for each instance."""
        if stored not in self._merged_settings:
            configs = tuple(config.with_all_edits() for config in stored.configs)
            read_options = precedence.merge_read_options(stored.read_options, flags)
            merged = ScanSettings(read_options, configs).with_config(
                self._merge_config(configs, flags)
            )
            self._merged_settings[stored] = merged
        return self._merged_settings[stored]

    def _merge_config(
        self, stored: Sequence[ProcessingConfig], flags: Settings
    ) -> ProcessingConfig:
        """Return the `stored` configs merged with `flags`, with explicit defaults. It is cached."""
        key = tuple(config.model_dump_json() for config in stored)
        if key not in self._merged_configs:
            installed = list(filter(_is_installed, stored))
            config = precedence.merge_config(
                installed,
                flags,
                lambda config: get_step_set(config.drop_uninstalled_steps()).estimator.name,
            )
            config = self._merged_configs[key] = _expand_config(config, flags)
            for other in installed if "method" not in flags.config_changes else ():
                if other.method != config.method and precedence.is_changed_by_flags(other, flags):
                    logger.warning(
                        f"The rows by '{other.method}' keep their settings; see --method."
                    )
        return self._merged_configs[key]

    def _merge_job(self, job: Job, predecessors: Sequence[Job], flags: Settings) -> Job:
        """Return `job` with the settings of `predecessors`, which have its inputs, and `flags`."""
        latest = predecessors[-1] if predecessors else job
        read_options = precedence.merge_read_options(latest.reading, flags)
        unset = {*latest.unset, *flags.unset_read_options} - read_options.given().keys()
        config = self._merge_config([previous.recipe for previous in predecessors], flags)
        return job.model_copy(
            update={"reading": read_options, "recipe": config, "unset": tuple(sorted(unset))}
        )

    def _merge_latest_jobs(self, flags: Settings) -> dict[int, Job]:
        """Return the successor of the latest job of each set of inputs, by that job's index."""
        jobs, indices_by_inputs = self.stored.jobs, defaultdict(list)
        for index, job in enumerate(jobs):
            if job.recipe.method not in self._stored_plan.blocked_methods:
                indices_by_inputs[job.get_input_keys(), job.sample].append(index)
        return {
            indices[-1]: self._merge_job(
                jobs[indices[-1]], [jobs[index] for index in indices], flags
            )
            for indices in indices_by_inputs.values()
        }

    def _validate_configs(
        self, scans: Sequence[tuple[Source, ScanSettings]], flags: Settings, jobs: Sequence[Job]
    ) -> None:
        """Check that the current configs of `scans`, or without any those of `jobs`, can run."""
        paths_by_config: dict[str, list[Path]] = defaultdict(list)
        serialise_config = cache(lambda settings: settings.configs[-1].model_dump_json())
        for source, settings in scans:
            paths_by_config[serialise_config(settings)].append(source.path)
        for job in () if scans else jobs:
            paths_by_config[job.recipe.model_dump_json()] = []
        configs = list(map(ProcessingConfig.model_validate_json, paths_by_config))
        for config, paths in zip(configs, paths_by_config.values(), strict=True):
            steps = job_updates.build_validated_steps(
                config.drop_uninstalled_steps(), (), self.runtime
            )
            steps.estimator.check_sources(paths)
        job_updates.warn_unused_options(flags.config_changes["options"], configs)
        job_updates.validate_graders(configs, [self.store])
        for name, value in flags.read_options.given().items():
            cells = (getattr(source.list_read_options, name) for source, _ in scans)
            if row_count := sum(cell not in (None, value) for cell in cells):
                logger.warning(
                    f"{format_flag(name)} was not used for {row_count} row(s) whose list cell has "
                    "another value. It is stored, and applies once that cell is blank."
                )

    def _serialise_updates(self, updates: Mapping[str, tuple[Source, ScanSettings]]) -> list[Job]:
        """Return the stored form of all settings. A source that was never reachable has none."""
        has_same_values = cache(ScanSettings.has_same_values)

        def is_changed(source: Source, settings: ScanSettings) -> bool:
            if source.id not in self._stored_table:
                return not source.is_unreachable
            stored_source, stored = self._stored_table[source.id]
            return source.path != stored_source.path or not has_same_values(settings, stored)

        changes = {source_id: row for source_id, row in updates.items() if is_changed(*row)}
        if not changes:
            return self.stored.scan_settings
        return group_source_settings((self._stored_table | changes).values())


def prune_scan_settings(requested: RequestedJobs, plan: Plan, store: Store) -> RequestedJobs:
    """Return `requested` without the settings of scans that have neither a task nor a result."""
    table = plan.stored_settings
    retained_rows = [
        row
        for source_id, row in table.items()
        if source_id in plan.sources or store.get_scan_directory(source_id).list_methods()
    ]
    is_unchanged = len(retained_rows) == len(table)
    return (
        requested
        if is_unchanged
        else requested._replace(scan_settings=group_source_settings(retained_rows))
    )


def _is_installed(config: ProcessingConfig) -> bool:
    return config.method in get_registry().get_steps(Estimator)


def _expand_config(config: ProcessingConfig, flags: Settings) -> ProcessingConfig:
    """Return `config` with explicit defaults, keeping the quantifiers of uninstalled plugins."""
    requested_names = flags.config_changes.get("quantifiers", ())
    known_names = {*get_registry().steps_by_name, *requested_names}
    uninstalled_names = [name for name in config.quantifiers if name not in known_names]
    for name in uninstalled_names:
        logger.warning(
            f"The quantifier '{name}' is not installed: rows that are made again will lack it."
        )
    # An unknown quantifier in `requested` is an error, which building the steps raises.
    steps = job_updates.build_steps(
        config.drop_uninstalled_steps().with_changes({"quantifiers": requested_names}), ()
    )
    options = {name: config.options[name] for name in uninstalled_names if name in config.options}
    return steps.config.with_changes({"quantifiers": uninstalled_names, "options": options})


def _list_dropped_names(previous: ScanSettings, merged: ScanSettings) -> set[str]:
    """Return the names of the settings that are non-default in `previous` but not in `merged`."""
    configs = {config.method: config for config in merged.configs}
    return {
        name
        for config in previous.configs
        for name in precedence.list_non_defaults(previous.read_options, config).keys()
        - precedence.list_non_defaults(merged.read_options, configs[config.method]).keys()
    }


def _log_inherited_settings(
    scans: Sequence[ScanSettings], flags: Settings, scan_count: int
) -> None:
    """Log the non-default settings of `scans` that come from earlier runs, not from `flags`."""
    requested_settings = precedence.list_non_defaults(flags.read_options, flags.config)
    counts = Counter[str]()
    for settings, count in Counter(scans).items():
        config = settings.configs[-1]
        names = (
            precedence.list_non_defaults(settings.read_options, config).keys() - requested_settings
        )
        if "method" not in flags.config_changes and config.method != get_registry().default_method:
            names.add(f"method {config.method}")
        counts.update(dict.fromkeys(names, count))
    if counts:
        logger.info(
            f"Settings kept from earlier runs: {_format_counts(counts, scan_count)}. "
            "--unset NAME removes one."
        )


def _format_counts(counts: Mapping[str, int], scan_count: int) -> str:
    return ", ".join(
        name if count == scan_count else f"{name} ({count} of {scan_count} scans)"
        for name, count in sorted(counts.items())
    )
