"""Expand jobs into the tasks that a results directory needs for the current input files."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from choroidkit.analysis.step_factory import get_step_set
from choroidkit.data.read_options import Reading
from choroidkit.errors import UsageError, describe
from choroidkit.inputs.discovery import SourceDiscovery
from choroidkit.inputs.source import Source
from choroidkit.planning.grouping import Groupings, load_groupings
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.steps import Reader
from choroidkit.settings import precedence
from choroidkit.settings.job import Job
from choroidkit.settings.precedence import ScanSettings
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.settings.scan_settings_table import (
    SourceLocation,
    group_scan_settings,
    ungroup_scan_settings,
)
from choroidkit.store.exclusions import ExclusionFilter
from choroidkit.store.schema import ResultKey
from choroidkit.store.store import RequestedJobs, Store
from choroidkit.store.tasks import Task


class DiscoveryResult(NamedTuple):
    sources: list[Source]
    discovery: SourceDiscovery


class SourceFinder:
    """Runs source discovery once for each distinct combination of inputs and read options."""

    def __init__(self) -> None:
        self._results: dict[str, DiscoveryResult] = {}
        self._sources_by_location: dict[SourceLocation, Source] = {}

    def get_source(self, location: SourceLocation) -> Source:
        """Return a source at `location`, with at least its first file.

        Instances are reused because each caches its `id`, which needs file system calls.
        """
        if (source := self._sources_by_location.get(location)) is None:
            source = self._sources_by_location[location] = Source(location[0], location[1:])
        return source

    def search(self, job: Job, strict: bool = False) -> DiscoveryResult:
        """Return the sources of `job`, within its sample. `strict` is passed to discovery."""
        readers = get_registry().get_steps(Reader)
        options = {name: values for name, values in job.recipe.options.items() if name in readers}
        key = job.model_dump_json(include={"inputs", "reading"}) + repr(options)
        if key not in self._results:
            discovery = SourceDiscovery(options, strict)
            self._results[key] = DiscoveryResult(
                discovery.find_sources(job.inputs, job.reading), discovery
            )
            self._sources_by_location |= {
                (source.path, source.files[0]): source
                for source in self._results[key].sources
                if source.files
            }
        sources, discovery = self._results[key]
        if job.sample is not None:
            sampled_paths = set(job.sample)
            sources = [
                source
                for source in sources
                if source.path in sampled_paths or (source.is_unreachable and not source.files)
            ]
        return DiscoveryResult(sources, discovery)


class UnreachableSource(NamedTuple):
    """A file, directory or list that is inaccessible to the job at `job_index` (-1 for none)."""

    source: Source
    method: str
    job_index: int


@dataclass
class Plan:
    """The tasks of all jobs, and what source discovery found for them."""

    # By the key of each source's first scan. `job_indices` has the index of the job that requested
    # the task, and `method_indices` the index of its method among the source's.
    tasks: dict[ResultKey, Task] = field(default_factory=dict)
    job_indices: dict[ResultKey, int] = field(default_factory=dict)
    method_indices: dict[ResultKey, int] = field(default_factory=dict)
    # By source id: the source, its settings, and the index of the last job that covers it.
    sources: dict[str, Source] = field(default_factory=dict)
    settings: dict[str, ScanSettings] = field(default_factory=dict)
    latest_job_indices: dict[str, int] = field(default_factory=dict)
    # By source id, including sources that no job finds now.
    stored_settings: dict[str, tuple[Source, ScanSettings]] = field(default_factory=dict)
    # The ids of each job's sources, by the job's index.
    source_ids_by_job: dict[int, list[str]] = field(default_factory=dict)
    unreachable_sources: list[UnreachableSource] = field(default_factory=list)
    # The index of the last job that searched each directory.
    searched_directories: dict[Path, int] = field(default_factory=dict)
    # The error message for each method whose jobs cannot run, as when a plugin was removed.
    blocked_methods: dict[str, str] = field(default_factory=dict)
    excluded_paths: set[Path] = field(default_factory=set)

    def get_latest_keys(self) -> list[ResultKey]:
        """Return the key of the most recently requested task of each source."""
        keys_by_source = {
            key.scan_id: key for key in sorted(self.tasks, key=self.method_indices.__getitem__)
        }
        return list(keys_by_source.values())


class _Request(NamedTuple):
    """One job's request for one source. `read_options` excludes the list cells of `source`."""

    source: Source
    read_options: Reading
    config: ProcessingConfig
    job_index: int


@dataclass
class _RequestHistory:
    """The requests for one source by method, oldest first.

    Attributes:
        listed_source: The source as it was last named by a row of a list.
    """

    requests: dict[str, _Request] = field(default_factory=dict)
    listed_source: Source | None = None

    @property
    def latest(self) -> _Request:
        return next(reversed(self.requests.values()))

    def add_request(
        self, source: Source, job: Job, config: ProcessingConfig, job_index: int
    ) -> None:
        read_options = source.read_options
        if read_options is not job.reading and source.list_read_options.given():
            read_options = job.reading
        if job.inherits and self.requests:
            read_options = precedence.inherit_read_options(self.merge_read_options(), job)
            for method, request in self.requests.items():
                self.requests[method] = request._replace(read_options=read_options)
        previous = self.requests.pop(config.method, None)
        config = precedence.inherit_quantifiers(previous.config if previous else None, config)
        self.requests[config.method] = _Request(source, read_options, config, job_index)
        if _is_listed(source):
            self.listed_source = source

    def merge_read_options(self) -> Reading:
        """Return the read options of all methods, without the cells of `listed_source`."""
        options_per_method = (
            read_options
            if self.listed_source
            and _is_listed(source)
            and source.list_path == self.listed_source.list_path
            else precedence.apply_list_options(read_options, source.list_read_options)
            for source, read_options, _, _ in self.requests.values()
        )
        return reduce(Reading.updated, options_per_method)

    def build_source(self, read_options: Reading) -> Source:
        """Return the source that all methods read, with its list cells over `read_options`."""
        source = self.latest.source
        row_source = self.listed_source or source
        if row_source is source and read_options is source.read_options:  # which includes its cells
            return source
        read_options = precedence.apply_list_options(read_options, row_source.list_read_options)
        if row_source is source and read_options == source.read_options:
            return source  # with its cached `id`
        return replace(
            source,
            read_options=read_options,
            list_path=row_source.list_path,
            columns=row_source.columns,
            list_read_options=row_source.list_read_options,
        )


def load_scan_settings(
    requested: RequestedJobs, finder: SourceFinder
) -> dict[str, tuple[Source, ScanSettings]]:
    """Return the stored settings by source id. A `Source` may have only its first file."""
    table = ungroup_scan_settings(requested.scan_settings)
    rows = ((finder.get_source(location), settings) for location, settings in table.items())
    return {source.id: (source, settings) for source, settings in rows}


def group_source_settings(rows: Iterable[tuple[Source, ScanSettings]]) -> list[Job]:
    """Return the stored form of `rows`. Inverse of `load_scan_settings`."""
    return group_scan_settings(
        {(source.path, (*source.files, source.path)[0]): settings for source, settings in rows}
    )


def build_plan(requested: RequestedJobs, store: Store, finder: SourceFinder) -> Plan:
    """Return a task for each method of each source that the jobs find.

    A source has its stored settings, or if no run has covered it yet, those of its jobs.
    """
    plan = Plan()
    histories = _collect_histories(
        requested, store, finder, plan, load_groupings(requested.scan_settings)
    )
    plan.stored_settings = load_scan_settings(requested, finder)
    expanded_configs: dict[int, tuple[ProcessingConfig, ProcessingConfig | None]] = {}

    def expand_config(config: ProcessingConfig) -> ProcessingConfig | None:
        # Sources share config objects. The cache references each, so that its `id` is not reused.
        if id(config) not in expanded_configs:
            try:
                expanded_configs[id(config)] = (
                    config,
                    get_step_set(config.drop_uninstalled_steps()).config,
                )
            except UsageError as error:
                expanded_configs[id(config)] = config, None
                plan.blocked_methods[config.method] = describe(error)
        return expanded_configs[id(config)][1]

    job_settings: dict[tuple[object, ...], ScanSettings] = {}  # equal settings share an instance
    for source_id, history in histories.items():
        if source_id in plan.stored_settings:
            settings = plan.stored_settings[source_id][1]
        else:
            configs = tuple(request.config for request in history.requests.values())
            settings = ScanSettings(history.merge_read_options(), configs)
            settings = job_settings.setdefault((settings.read_options, *map(id, configs)), settings)
        source = history.build_source(settings.read_options)
        plan.sources[source_id], plan.settings[source_id] = source, settings
        plan.latest_job_indices[source_id] = history.latest.job_index
        for index, config in enumerate(settings.configs):
            if expanded := expand_config(config):
                key, request = (
                    ResultKey(source_id, expanded.method),
                    history.requests.get(config.method),
                )
                if request is None and config is settings.configs[-1]:
                    request = history.latest
                plan.tasks[key], plan.method_indices[key] = Task(source, expanded), index
                plan.job_indices[key] = request.job_index if request else -1
    return plan


def find_job_sources(
    requested: RequestedJobs,
    store: Store,
    finder: SourceFinder,
    groupings: Groupings,
    job_index: int | None = None,
) -> list[Source]:
    """Return the sources of all jobs, or of the one at `job_index`, without building tasks.

    Their `read_options` are those of their latest job, not the stored ones.
    """
    plan = Plan()
    histories = _collect_histories(requested, store, finder, plan, groupings)
    source_ids = histories if job_index is None else plan.source_ids_by_job[job_index]
    return [
        history.build_source(history.latest.source.read_options)
        for history in map(histories.__getitem__, source_ids)
    ]


def _collect_histories(
    requested: RequestedJobs, store: Store, finder: SourceFinder, plan: Plan, groupings: Groupings
) -> dict[str, _RequestHistory]:
    """Return each source's request history by id, and record the discovery results in `plan`."""
    is_excluded = ExclusionFilter(requested.excluded_fingerprints, store)
    stored_methods = {group.recipe.method for group in requested.scan_settings}
    histories: dict[str, _RequestHistory] = {}
    # The ids of the sources whose files were grouped by a read option, by their first file.
    grouped_ids: dict[Path, str] = {}
    for index, job in enumerate(requested.jobs):
        try:
            config = get_step_set(job.recipe.drop_uninstalled_steps()).config
            sources, discovery = finder.search(job)
        except UsageError as error:
            plan.blocked_methods[job.recipe.method] = describe(error)
            continue
        # Quantifiers of removed plugins stay requested.
        config = config if config.method != job.recipe.method else job.recipe
        plan.searched_directories |= dict.fromkeys(discovery.searched_directories, index)
        unreachable_sources = [
            *discovery.unopened_sources,
            *(source for source in sources if source.is_unreachable),
        ]
        methods = sorted({config.method, *(stored_methods if job.inherits else ())})
        plan.unreachable_sources += [
            UnreachableSource(source, method, index)
            for source in unreachable_sources
            for method in methods
        ]
        if job.inherits and grouped_ids:
            sources = _restore_grouping(sources, job, grouped_ids, histories)
        if job.inherits and groupings:
            sources = _apply_groupings(sources, job, groupings, finder)
        for source_id in _find_regrouped_ids(sources, histories):
            del histories[source_id]
        plan.source_ids_by_job[index] = []
        for source in sources:
            if is_excluded(source):
                plan.excluded_paths.add(source.path)
                continue
            histories.setdefault(source.id, _RequestHistory()).add_request(
                source, job, config, index
            )
            plan.source_ids_by_job[index].append(source.id)
            if source.files and (source.read_options.pattern or source.read_options.reader):
                grouped_ids[source.files[0]] = source.id
    return histories


def _is_listed(source: Source) -> bool:
    return bool(source.list_path or source.columns)


def _restore_grouping(
    sources: Sequence[Source],
    job: Job,
    grouped_ids: dict[Path, str],
    histories: dict[str, _RequestHistory],
) -> list[Source]:
    """Return `sources`, grouped by the `--pattern` or `--reader` of earlier jobs in `histories`."""
    sources_by_file = {file: source for source in sources for file in source.files}
    replacements: dict[Path, Source] = {}
    for file, source in sources_by_file.items():
        if (history := histories.get(grouped_ids.get(file, ""))) is None:
            continue
        read_options, previous = history.merge_read_options(), history.latest.source
        if not _is_listed(source):  # a new row would replace the earlier one, with its cells
            read_options = history.build_source(read_options).read_options
        stated_names = source.read_options.given().keys() | set(job.unset)
        inherited_names = precedence.GROUPING_OPTIONS & read_options.given().keys()
        if (
            inherited_names
            and inherited_names.isdisjoint(stated_names)
            and sources_by_file.keys() >= set(previous.files)
        ):
            restored = replace(
                previous,
                list_path=source.list_path,
                columns=source.columns,
                list_read_options=source.list_read_options,
            )
            replacements |= dict.fromkeys(previous.files, restored)
    return _replace_sources(sources, replacements)


def _apply_groupings(
    sources: Sequence[Source], job: Job, groupings: Groupings, finder: SourceFinder
) -> list[Source]:
    """Return `sources`, with the frames in each directory of `groupings` grouped into one source.

    This covers scans that no earlier job finds any more, as after renaming a list.
    """
    searched_directories = set(finder.search(job).discovery.searched_directories)
    directories_by_options: dict[Reading, set[Path]] = defaultdict(set)
    for source in sources:
        directory = source.path.parent
        if directory in groupings and not searched_directories.isdisjoint(source.path.parents):
            stated_names = source.read_options.given().keys() | set(job.unset)
            if stated_names.isdisjoint(groupings[directory].given()):
                directories_by_options[groupings[directory]].add(directory)
    replacements = {
        file: source
        for options, directories in directories_by_options.items()
        for source in finder.search(
            job.model_copy(update={"reading": job.reading.updated(options)})
        ).sources
        if source.path in directories
        for file in source.files
    }
    return _replace_sources(sources, replacements)


def _replace_sources(sources: Sequence[Source], replacements: dict[Path, Source]) -> list[Source]:
    """Replace each source whose first file is a key of `replacements`, and remove duplicates."""
    regrouped = (replacements.get((*source.files, source.path)[0], source) for source in sources)
    return list({source.id: source for source in regrouped}.values())


def _find_regrouped_ids(
    sources: Sequence[Source], histories: dict[str, _RequestHistory]
) -> list[str]:
    """Return the ids of earlier sources whose files all belong to other `sources` now."""
    if not histories or (len(sources) == 1 and len(sources[0].files) <= 1):  # a fast path
        return []
    files = {file for source in sources for file in source.files}
    source_ids = {source.id for source in sources}
    return [
        source_id
        for source_id, history in histories.items()
        if source_id not in source_ids
        and (earlier_files := history.latest.source.files)
        and files.issuperset(earlier_files)
    ]
