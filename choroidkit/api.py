"""The Python API: one function for each command.

Keyword arguments that a signature does not list are named after the flags, with `_` for `-`:
`method`, `weights`, `mask`, `cross_check`, `grader`, `edits`, `override`, `unset`, each quantifier
(`cvi=True`), the read options such as `eye`, and the outputs such as `point_mm`.
A step's own options go in `options={"cvi": {"radius": 20}}`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from choroidkit.analysis.analyse import analyse_scan
from choroidkit.analysis.mask_estimator import InMemoryMaskEstimator
from choroidkit.analysis.scan_analysis import Analysis, get_scan_metadata
from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Row
from choroidkit.data.frames import STRETCHED, Frames
from choroidkit.data.issue_types import classify_error
from choroidkit.data.issues import Issue
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError, UsageError
from choroidkit.inputs.discovery import SourceDiscovery
from choroidkit.inputs.loading import preprocess_scan, read_source
from choroidkit.inputs.source import Source
from choroidkit.io.messages import (
    MessageCallback,
    ignore_message,
    logger,
    route_messages,
    route_messages_to_say,
)
from choroidkit.io.paths import resolve_user_path
from choroidkit.pipeline.executors import Execution
from choroidkit.pipeline.refresh import load_results
from choroidkit.pipeline.removal import remove_method_results, remove_sources
from choroidkit.pipeline.runner import Runner
from choroidkit.planning.job_updates import build_validated_steps
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Estimator, Quantifier, Segmenter, Step
from choroidkit.quality.status import build_status_columns
from choroidkit.reporting import site
from choroidkit.results.export import export_results
from choroidkit.results.exporter import Exporter
from choroidkit.results.results import Results
from choroidkit.results.rows import TableHeader
from choroidkit.settings.job import DEFAULT_RESULTS_DIRECTORY, InputEntry, Job
from choroidkit.settings.keywords import Settings, parse_keywords
from choroidkit.settings.pipeline_file import load_pipeline
from choroidkit.store.schema import ResultKey
from choroidkit.store.store import Store

PathLike = str | os.PathLike[str]
Inputs = PathLike | Iterable[PathLike]
DEFAULT_EXPORT_DIRECTORY = Path("choroidkit-export")


def estimate(
    inputs: Inputs,
    *,
    out: PathLike = DEFAULT_RESULTS_DIRECTORY,
    sample: int | None = None,
    seed: int = 0,
    remeasure: bool = False,
    execution: Execution | None = None,
    **settings: Any,
) -> Results:
    """Estimate the choroidal thickness of each scan, and store the results in `out`.

    Args:
        inputs: Paths of files, directories or scan lists.
        out: The results directory.
        sample: Measure only this many sources, sampled at random.
        seed: The random seed for `sample`.
        remeasure: Apply new weights even to results that a grader has accepted.
        execution: The device, the worker processes, and the message and progress callbacks.
        **settings: Any other flag of the command, as in `quantify`.

    Returns:
        The results, with one row for each scan. A scan that fails has the status `failed`.

    Raises:
        UsageError: If `inputs` is empty, or an argument or setting is invalid.
        ChoroidkitError: If the results directory cannot be written.
    """
    parsed_settings = parse_keywords(settings, quantify=False)
    runner = _create_runner(out, execution, remeasure, sample, seed)
    return Results(runner.measure_inputs(_parse_inputs(inputs), parsed_settings, "estimates"))


def quantify(
    inputs: Inputs | None = None,
    *,
    out: PathLike = DEFAULT_RESULTS_DIRECTORY,
    sample: int | None = None,
    seed: int = 0,
    remeasure: bool = False,
    execution: Execution | None = None,
    **settings: Any,
) -> Results:
    """Measure every region of every scan, and store the results in `out`.

    Args:
        inputs: Paths of files, directories or scan lists. If None, the inputs of earlier runs into
            `out`.
        out: The results directory.
        sample: Measure only this many sources, sampled at random.
        seed: The random seed for `sample`.
        remeasure: Apply new weights even to results that a grader has accepted.
        execution: The device, the worker processes, and the message and progress callbacks.
        **settings: Any other flag of the command, such as `cvi=True` or `axial_um=3.9`.

    Returns:
        The results, with one row for each scan and region. A scan that fails has the status
        `failed`.

    Raises:
        UsageError: If there are no inputs, or an argument or setting is invalid.
        ChoroidkitError: If the results directory cannot be written.
    """
    parsed_settings, runner = (
        parse_keywords(settings),
        _create_runner(out, execution, remeasure, sample, seed),
    )
    if inputs is None:
        return Results(runner.run_stored_jobs(parsed_settings))
    return Results(runner.measure_inputs(_parse_inputs(inputs), parsed_settings, "measurements"))


def run(
    pipeline: PathLike,
    *,
    out: PathLike | None = None,
    sample: int | None = None,
    remeasure: bool = False,
    execution: Execution | None = None,
) -> Results:
    """Run the jobs of a pipeline file.

    Args:
        pipeline: The path of the TOML file.
        out: A results directory that overrides the file's.
        sample: A sample size, in sources, that overrides the file's.
        remeasure: Apply new weights even to results that a grader has accepted.
        execution: The device, the worker processes, and the message and progress callbacks.

    Returns:
        The results. Their rows are measurements if any job has a quantifier, and otherwise
        estimates.

    Raises:
        UsageError: If the file, one of its jobs or an argument is invalid.
        ChoroidkitError: If the results directory cannot be written.
    """
    definition, parent_store = load_pipeline(Path(pipeline)), Store(Path(pipeline).parent)
    replay_store = (
        parent_store.open()
        if parent_store.path == definition.output_directory and parent_store.exists
        else None
    )
    runner = _create_runner(
        out or definition.output_directory,
        execution,
        remeasure,
        definition.sample_size if sample is None else sample,
        definition.seed,
    )
    has_quantifiers = any(job.recipe.quantifiers for job in definition.jobs)
    try:
        return Results(
            runner.run_new_jobs(
                definition.jobs, "measurements" if has_quantifiers else "estimates", replay_store
            )
        )
    except UsageError as error:
        raise UsageError(f"{pipeline}: {error}") from None


def open_results(folder: PathLike = DEFAULT_RESULTS_DIRECTORY) -> Results:
    """Load all the results in a directory, with their edits applied. No estimator runs.

    Args:
        folder: The results directory.

    Returns:
        The results. `out_of_date` lists where they no longer match their inputs, and `scans()`
        gives access to each scan's pixels.

    Raises:
        UsageError: If `folder` is not a results directory.
    """
    return Results(load_results(folder))


def report(results: PathLike = DEFAULT_RESULTS_DIRECTORY, runtime: Runtime | None = None) -> Path:
    """Write the HTML report into a results directory.

    Args:
        results: The results directory.
        runtime: The device and the thread count.

    Returns:
        The path of the report's `index.html`.

    Raises:
        UsageError: If `results` is not a results directory.
        ChoroidkitError: If the results directory cannot be written.
    """
    return site.write_report(load_results(results), runtime or Runtime())


@route_messages_to_say
def export(
    results: PathLike | Results = DEFAULT_RESULTS_DIRECTORY,
    *,
    to: str | Exporter | Sequence[str | Exporter],
    out: PathLike = DEFAULT_EXPORT_DIRECTORY,
    options: dict[str, dict[str, Any]] | None = None,
    runtime: Runtime | None = None,
    say: MessageCallback = ignore_message,
) -> list[Path]:
    """Run exporters on stored results.

    Args:
        results: The results directory, or the return value of `open_results`.
        to: One or more exporters, as instances or names.
        out: The output directory.
        options: The options of each exporter, by exporter name.
        runtime: The device and the thread count.
        say: Called with each warning, such as for an out-of-date result or a skipped scan.

    Returns:
        The paths of the files that were written.

    Raises:
        UsageError: If `results` is not a results directory, or an exporter or option is unknown.
        ScanError: If an exporter's `export_results` fails. A failure in `export_scan` only skips
            that scan.
    """
    runtime, requested_exporters = (
        runtime or Runtime(),
        [to] if isinstance(to, str | Exporter) else to,
    )
    exporter_options = parse_keywords({"options": options}).config_changes["options"]
    exporters = [
        get_registry().create_step(Exporter, exporter, exporter_options)
        if isinstance(exporter, str)
        else exporter
        for exporter in requested_exporters
    ]
    for exporter in exporters:
        exporter.check(runtime)
    for name in sorted(exporter_options.keys() - {exporter.name for exporter in exporters}):
        logger.warning(f"The options of '{name}' were not used, since --to does not name it.")
    loaded_results = results if isinstance(results, Results) else open_results(results)
    for note in loaded_results.notes:
        logger.warning(note)
    return export_results(loaded_results, exporters, Path(out), runtime)


@route_messages_to_say
def forget(
    sources: Inputs | None = None,
    *,
    method: str | None = None,
    out: PathLike = DEFAULT_RESULTS_DIRECTORY,
    confirm: bool | Callable[[int], bool] = False,
    say: MessageCallback = ignore_message,
) -> int:
    """Remove scans from a results directory, including its tables and its report.

    Args:
        sources: Paths or `scan` ids of the scans, or directories or scan lists that contain them.
        method: Instead of `sources`, remove this method's results from every scan.
        out: The results directory.
        confirm: Whether to proceed if some scans have edits, or a callback that receives their
            count and returns that decision.
        say: Called with each warning.

    Returns:
        The number of scans removed or, with `method`, the number of results.

    Raises:
        UsageError: Unless exactly one of `sources` and `method` is given, if it matches no result,
            or if the deletion of edits is not confirmed.
    """
    store, confirm_deletion = Store(out).open(), confirm if callable(confirm) else lambda _: confirm

    @contextmanager
    def update_report(retained_keys: Collection[ResultKey]) -> Iterator[None]:
        if has_report := site.has_report(store):
            site.prune_report(store, retained_keys)
        yield
        if has_report:
            report(out)

    if sources and not method:
        return remove_sources(
            list(map(str, _list_paths(sources))), store, confirm_deletion, update_report
        )
    if method and not sources:
        return remove_method_results(method, store, update_report)
    raise UsageError("name either the scans to forget or a --method")


def read(path: PathLike, **reading: Any) -> list[Scan]:
    """Read the scans in a file or directory, preprocessed as estimators receive them.

    Args:
        path: The file or directory.
        **reading: The read options, such as `eye` and `axial_um`.

    Returns:
        The scans of every source under `path`.

    Raises:
        UsageError: If a read option is invalid.
        ScanError: If a source cannot be read. The message names its path.
    """
    job, scans = _build_job(path, parse_keywords(reading)), []
    for source in SourceDiscovery(job.recipe.options).find_sources(job.inputs, job.reading):
        try:
            scans += [
                preprocess_scan(scan, source.read_options)
                for scan in read_source(source, job.recipe.options)
            ]
        except ScanError as error:
            raise ScanError(f"{source.path}: {error}") from error
    return scans


def info(inputs: Inputs, *, execution: Execution | None = None, **settings: Any) -> list[Row]:
    """Read the metadata of each scan in `inputs`. Nothing is written.

    Args:
        inputs: Paths of files, directories or scan lists.
        execution: Its `say` callback receives the warnings.
        **settings: The read options, such as `eye` and `axial_um`.

    Returns:
        One row for each scan, all with the same keys. An unreadable scan has the status `failed`
        and a `reason`.

    Raises:
        UsageError: If `inputs` is empty, or a read option is invalid.
    """
    job = _build_job(inputs, parse_keywords(settings))
    discovery = SourceDiscovery(job.recipe.options)
    sources = discovery.find_sources(job.inputs, job.reading)
    rows = [row for source in sources for row in _iter_info_rows(source, job)]
    with route_messages((execution or Execution()).say):
        for warning in discovery.iter_warnings():
            logger.warning(warning)
    column_names = TableHeader(rows).names
    return [{name: row.get(name) for name in column_names} for row in rows]


def measure(
    scan: Scan | Array,
    *,
    method: str | Estimator | None = None,
    mask: ArrayLike | PathLike | None = None,
    quantifiers: Sequence[str | Quantifier] = (),
    segmenter: str | Segmenter | None = None,
    runtime: Runtime | None = None,
    **settings: Any,
) -> Analysis:
    """Measure one scan in memory. Nothing is written.

    Args:
        scan: A `Scan`, or an array of shape (rows, columns) or (frames, rows, columns).
        method: An estimator, or its name.
        mask: A choroid mask to use instead of an estimator, as an array or a path.
        quantifiers: Quantifiers to run in addition to thickness, as instances or names.
        segmenter: The lumen segmenter, or its name: for `vessels=True`, and otherwise for CVI.
        runtime: The device and the thread count.
        **settings: Any other flag of `quantify`, such as `cvi=True` or `axial_um=3.9`.

    Returns:
        The analysis, with `rows` (one for each region), `estimate` and `scan`.

    Raises:
        UsageError: If `scan` is a path, both `mask` and `method` are given, or a setting is
            invalid.
        ScanError: If the pixels or the mask are invalid, or a step fails.
    """
    if isinstance(scan, str | os.PathLike):
        raise UsageError(f"{scan}: `scan` must be an array or a Scan; pass a path to `quantify`")
    runtime = runtime or Runtime()
    if isinstance(mask, str | os.PathLike):
        settings["mask"] = mask
    elif mask is not None:
        if method is not None:
            raise UsageError("`mask` replaces the estimator; omit `method`")
        label = settings.get("options", {}).get("mask", {}).get("label", "nonzero")
        method = InMemoryMaskEstimator(np.asarray(mask), label)
    if segmenter:
        quantifier_name, option = _find_segmenter_option(settings)
        options = settings.get("options", {})
        settings["options"] = options | {
            quantifier_name: options.get(quantifier_name, {}) | {option: _get_step_name(segmenter)}
        }
    step_names = {
        "method": method and _get_step_name(method),
        "quantifiers": list(map(_get_step_name, quantifiers)),
    }
    parsed_settings = parse_keywords(settings | step_names)
    step_instances = [step for step in (method, segmenter, *quantifiers) if isinstance(step, Step)]
    with route_messages(ignore_message):
        steps = build_validated_steps(parsed_settings.config, step_instances, runtime)
    if not isinstance(scan, Scan):
        pixels = np.asarray(scan)
        scan = Scan(Frames.of(pixels))
        scan = scan if pixels.dtype == np.uint8 else replace(scan, intensity=STRETCHED)
    # Read options only supply values that a file lacks, but for an array they always apply.
    read_options = (
        parsed_settings.read_options
        if scan.source
        else parsed_settings.read_options.as_reading(override=True)
    )
    return analyse_scan(scan, read_options, steps, runtime)


def _find_segmenter_option(settings: dict[str, Any]) -> tuple[str, str]:
    """Return the quantifier and the option that the argument `segmenter` sets.

    That is the last quantifier with a `segmenter_option` that `settings` enables, or else the
    first one installed.
    """
    candidates = [
        (name, step.segmenter_option)
        for name, step in get_registry().get_steps(Quantifier).items()
        if step.segmenter_option
    ]
    if not candidates:
        raise UsageError("`segmenter` was given, but no installed quantifier takes one")
    enabled = [pair for pair in candidates if settings.get(pair[0].replace("-", "_"))]
    return enabled[-1] if enabled else candidates[0]


def _get_step_name(step: str | Step) -> str:
    return step if isinstance(step, str) else step.name


def _list_paths(inputs: Inputs) -> list[PathLike]:
    paths = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if not paths:
        raise UsageError("no inputs were given")
    return paths


def _parse_inputs(inputs: Inputs) -> tuple[InputEntry, ...]:
    paths = (resolve_user_path(os.fspath(path), Path()) for path in _list_paths(inputs))
    return tuple(InputEntry(path=path, with_siblings=True) for path in paths)


def _build_job(inputs: Inputs, settings: Settings) -> Job:
    return Job(inputs=_parse_inputs(inputs), reading=settings.read_options, recipe=settings.config)


def _create_runner(
    results_directory: PathLike,
    execution: Execution | None,
    remeasure: bool,
    sample_size: int | None,
    seed: int,
) -> Runner:
    if sample_size is not None and sample_size < 1:
        raise UsageError(f"sample must be at least 1, got {sample_size}")
    return Runner(Store(results_directory), execution or Execution(), remeasure, sample_size, seed)


def _iter_info_rows(source: Source, job: Job) -> Iterable[Row]:
    def build_row(part_index: int, *issues: Issue) -> Row:
        identifiers = {
            "scan": source.get_scan_id(part_index),
            "source": str(source.path),
            "reader": source.reader,
        }
        return {**identifiers, **build_status_columns(issues), "eye": None}

    try:
        scans = read_source(source, job.recipe.options)
    except ScanError as error:
        yield build_row(0, classify_error(error, issue_types.FILE_UNREADABLE))
        return
    for part_index, scan in enumerate(scans):
        size: Row = {"rows": scan.frames.shape[1], "columns": scan.frames.shape[2]}
        try:
            metadata = get_scan_metadata(
                preprocess_scan(scan, source.read_options), job.recipe.outputs.scan_date
            )
            yield (
                build_row(part_index)
                | size
                | metadata
                | {"stored_boundaries": " ".join(scan.boundaries) or None}
            )
        except ScanError as error:
            yield build_row(part_index, classify_error(error)) | size
