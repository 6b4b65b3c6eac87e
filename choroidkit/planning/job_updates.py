"""Validate, sample, merge and prune the jobs of a results directory."""

import os
import random
from collections.abc import Iterable, Sequence
from pathlib import Path

from choroidkit.analysis.step_factory import StepSet, get_step_set
from choroidkit.data.estimate import DETECTED, parse_fovea_method
from choroidkit.data.options import format_unknown_name
from choroidkit.data.read_options import Reading
from choroidkit.errors import UsageError
from choroidkit.inputs.source import Source
from choroidkit.io.messages import logger
from choroidkit.planning.plan import SourceFinder
from choroidkit.planning.scope import RunScope
from choroidkit.planning.staleness import StalenessReport
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Step
from choroidkit.settings.job import InputEntry, Job
from choroidkit.settings.precedence import FOVEA_OPTIONS
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.edit_files import validate_grader_name
from choroidkit.store.exclusions import (
    ExclusionFilter,
    compute_content_fingerprints,
    compute_path_fingerprints,
    get_current_fingerprints,
)
from choroidkit.store.store import Store


def build_steps(config: ProcessingConfig, instances: Sequence[Step]) -> StepSet:
    """Return the steps of `config`, and log a warning for each deviation from it."""
    if config.grader:
        config = config.model_copy(update={"grader": validate_grader_name(config.grader)})
    steps = StepSet(config, instances)
    for warning in steps.warnings:
        logger.warning(warning)
    return steps


def build_validated_steps(
    config: ProcessingConfig, instances: Sequence[Step], runtime: Runtime
) -> StepSet:
    """Return the steps of `config`, or raise `UsageError` if one cannot run on `runtime`."""
    steps = build_steps(config, instances)
    steps.validate(runtime)
    return steps


def validate_job(job: Job, runtime: Runtime) -> Job:
    """Validate the steps of `job`, and return it with all defaults explicit in its config."""
    steps = build_validated_steps(job.recipe, (), runtime)
    return job.model_copy(update={"recipe": steps.config})


def warn_unused_options(names: Iterable[str], configs: Sequence[ProcessingConfig]) -> None:
    used = {name for config in configs for name in config.options}
    for name in sorted({*names} - used):
        logger.warning(f"The options of '{name}' were not used, since that step does not run.")


def sample_jobs(
    jobs: Sequence[Job], sample_size: int, seed: int, finder: SourceFinder, store: Store
) -> list[Job]:
    """Restrict `jobs` to `sample_size` non-excluded source paths, drawn with `seed`."""
    is_excluded = ExclusionFilter(store.load_requested_jobs().excluded_fingerprints, store)
    sources = (source for job in jobs for source in finder.search(job).sources)
    paths = sorted({source.path for source in sources if not is_excluded(source)})
    sampled_paths = tuple(sorted(random.Random(seed).sample(paths, min(sample_size, len(paths)))))
    logger.info(f"Sample: {len(sampled_paths)} of {len(paths)} sources, drawn with seed {seed}.")
    return [
        job.model_copy(
            update={
                "sample": tuple(
                    path for path in sampled_paths if path in (job.sample or sampled_paths)
                )
            }
        )
        for job in jobs
    ]


def validate_sources(jobs: Sequence[Job], finder: SourceFinder, output_directory: Path) -> None:
    """Raise `UsageError` for the errors that source discovery reveals, before any task runs."""
    sources_by_key: dict[tuple[str, str], Source] = {}
    for job in jobs:
        sources, discovery = finder.search(job, strict=True)
        steps = get_step_set(job.recipe.drop_uninstalled_steps())
        if job.reading.reader:
            steps.get_reader(job.reading.reader)
        if not job.inherits:  # otherwise each scan has its own config, and is checked with it
            steps.estimator.check_sources([source.path for source in sources])
        for source in sources:
            if (
                sources_by_key.setdefault((source.id, job.recipe.method), source).read_options
                != source.read_options
            ):
                raise UsageError(
                    f"{source.path} is named twice, with different reading options; a results "
                    "folder keeps one result for each scan and method"
                )
            if source.path.is_relative_to(output_directory) and any(
                map(output_directory.is_relative_to, discovery.searched_directories)
            ):
                raise UsageError(f"{output_directory}: holds scans; choose another --out")


def validate_fovea_override(
    read_options: Reading, jobs: Sequence[Job], finder: SourceFinder, store: Store
) -> None:
    """Raise `UsageError` if one fovea position would replace detected ones in several sources.

    Options in `read_options.overriding` are exempt.
    """
    non_overriding_names = read_options.given().keys() - set(read_options.overriding)
    if not (names := sorted(non_overriding_names & FOVEA_OPTIONS)):
        return
    source_ids = {source.id for job in jobs for source in finder.search(job).sources}
    records = (
        record
        for source_id in source_ids
        for record in store.get_scan_directory(source_id).load_valid_records()
    )
    fovea_sources = (str(record.facts.get("fovea_source")) for record in records)
    detected_flags = (source == DETECTED or parse_fovea_method(source) for source in fovea_sources)
    if len(source_ids) > 1 and any(detected_flags):
        raise UsageError(
            f"--{names[0].replace('_', '-')} would replace foveas that were found, in all "
            f"{len(source_ids)} sources. Name only the file that it is for, or put it in that "
            "file's row of your list. If it is for all of them, add --override"
        )


def validate_graders(configs: Sequence[ProcessingConfig], stores: Sequence[Store]) -> None:
    """Raise `UsageError` if one of `configs` names a grader who has no edits in `stores`."""
    if requested_graders := {config.grader.casefold() for config in configs if config.grader}:
        directories = (directory for store in stores for directory in store.iter_scan_directories())
        known_graders = {
            edits.grader.casefold()
            for directory in directories
            for edits in directory.edit_files.load_readable()
        }
        for name in requested_graders - known_graders:
            raise UsageError(format_unknown_name("grader", name, known_graders))


def compute_explicit_source_fingerprints(
    jobs: Sequence[Job], finder: SourceFinder, store: Store
) -> set[str]:
    """Return the fingerprints of sources that are the only input of a job.

    Naming a source in that way cancels its exclusion.
    """
    single_input_jobs = (job for job in jobs if len(job.inputs) == 1)
    sources = (
        source
        for job in single_input_jobs
        for source in finder.search(job).sources
        if source.path == job.inputs[0].path
    )
    return {
        fingerprint
        for source in sources
        for fingerprint in compute_path_fingerprints(source, store)
        | compute_content_fingerprints(get_current_fingerprints(source, store))
    }


def drop_missing_inputs(
    jobs: Sequence[Job], scope: RunScope, previous_report: StalenessReport, report: StalenessReport
) -> list[Job]:
    """Return `jobs` without stored inputs that are missing and have no results, as after a typo.

    `previous_report` and `report` are from before and after the relocation of moved scans.
    """
    previously_retained_paths, retained_paths = (
        {unreachable.source.path for unreachable in staleness.retained.values()}
        for staleness in (previous_report, report)
    )

    def is_removable(entry: InputEntry) -> bool:
        # If the parent directory is missing too, the drive may be unmounted, so the input stays
        # unless its scans were relocated.
        is_conclusive = os.path.isdir(entry.path.parent) or entry.path in previously_retained_paths
        is_missing = is_conclusive and not os.path.lexists(entry.path)
        return is_missing and entry.path not in retained_paths and not entry.columns

    remaining_jobs = []
    for job in jobs:
        is_new = scope.has_new_jobs and job in (scope.jobs or ())
        missing_paths = {entry.path for entry in job.inputs if not is_new and is_removable(entry)}
        for path in sorted(missing_paths):
            logger.warning(
                f"{path} no longer exists, and is no longer one of this folder's INPUTs."
            )
        if inputs := tuple(entry for entry in job.inputs if entry.path not in missing_paths):
            remaining_jobs.append(job.model_copy(update={"inputs": inputs}))
    return remaining_jobs


def merge_jobs(stored_jobs: Sequence[Job], new_jobs: Sequence[Job]) -> list[Job]:
    """Return the `stored_jobs` that none of `new_jobs` replaces, followed by `new_jobs`."""
    return [
        *(
            stored_job
            for stored_job in stored_jobs
            if not any(job.is_replacement_for(stored_job) for job in new_jobs)
        ),
        *new_jobs,
    ]
