"""Compare a plan with the store, and classify results as current, stale or orphaned."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from choroidkit.data import issue_types
from choroidkit.data.issue_types import classify_error
from choroidkit.data.issues import Issue, has_type
from choroidkit.inputs.source import Source, split_scan_id
from choroidkit.planning.plan import Plan, UnreachableSource
from choroidkit.plugin.registry import get_registry
from choroidkit.store.cache_validation import (
    CacheValidator,
    compute_content_hash,
    fingerprint_files,
)
from choroidkit.store.scan_directory import CorruptFileError
from choroidkit.store.schema import Record, ResultKey
from choroidkit.store.store import Store
from choroidkit.store.tasks import Task

RESULTS_RETAINED_MESSAGE = "its earlier results are kept (see `choroidkit forget`)"
ORPHANED_ISSUE = issue_types.OUT_OF_DATE.with_message(
    "its file has moved, or has left its folder or list"
)


@dataclass
class StalenessReport:
    # The tasks whose source is reachable or has no results to retain.
    tasks: dict[ResultKey, Task]
    # The index of each task's method among those of its scan. The current method has the highest.
    method_indices: dict[ResultKey, int]
    # The tasks whose results are missing or out of date, with the cause.
    stale: dict[ResultKey, Issue] = field(default_factory=dict)
    # The tasks that failed, which a run retries, and those pinned to an accepted estimate.
    failed: set[ResultKey] = field(default_factory=set)
    pinned: set[ResultKey] = field(default_factory=set)
    # Results that cannot be validated now, with the unreachable source that prevents it.
    retained: dict[ResultKey, UnreachableSource] = field(default_factory=dict)
    # Results that belong to no task. The value is None for a corrupt record.
    orphaned: dict[ResultKey, Record | None] = field(default_factory=dict)

    def check_task(self, key: ResultKey, store: Store, remeasure: bool = False) -> None:
        """Revalidate the stored results of task `key`; update `stale`, `failed` and `pinned`."""
        validator = CacheValidator(self.tasks[key], remeasure)
        self.stale.pop(key, None)
        self.failed.discard(key)
        self.pinned.discard(key)
        directories = [store.get_scan_directory(key.scan_id)]
        state = directories[0].load_state()
        directories += (
            store.get_scan_directory(validator.task.get_key(part).scan_id)
            for part in range(1, state.parts)
        )
        try:
            records = [directory.load_record(key.method) for directory in directories]
            # New files are hashed later, in parallel, by the workers that measure them.
            needs_fingerprints = any(records) and not validator.task.source.is_unreachable
            fingerprints = (
                fingerprint_files(validator.task.source.files, state) if needs_fingerprints else {}
            )
            for part, (directory, record) in enumerate(zip(directories, records, strict=True)):
                if record is None:
                    self.stale[key] = issue_types.NOT_MEASURED.create()
                elif cause := validator.find_stale_reason(
                    record, compute_content_hash(fingerprints, part), directory
                ):
                    self.stale[key] = cause
                elif record.estimate is None:
                    self.failed.add(key)
                elif not validator.is_record_current(record):
                    self.pinned.add(key)
        except (CorruptFileError, OSError) as error:
            self.stale[key] = classify_error(error)

    def find_staleness(self, key: ResultKey) -> Issue | None:
        """Return why the stored result of `key` is out of date, or None if it is current."""
        source_key = ResultKey(split_scan_id(key.scan_id)[0], key.method)
        return ORPHANED_ISSUE if key in self.orphaned else self.stale.get(source_key)

    def retain_results(self, source: Source, first_key: ResultKey, store: Store) -> None:
        """Move the results of task `first_key` to `retained`, since `source` is unreadable."""
        task = self.tasks.pop(first_key)
        self.stale.pop(first_key, None)
        for key in map(
            task.get_key, range(store.get_scan_directory(first_key.scan_id).load_state().parts)
        ):
            if store.get_scan_directory(key.scan_id).load_valid_record(key.method):
                self.retained[key] = UnreachableSource(source, key.method, -1)

    def iter_warnings(self, exclude: Collection[str] = ()) -> Iterator[str]:
        """Yield a warning per cause of staleness and per unreachable path not in `exclude`."""
        paths_by_cause = defaultdict(list)
        for key, cause in self.stale.items():
            paths_by_cause[cause].append(str(self.tasks[key].source.path))
        for key, record in self.orphaned.items():
            paths_by_cause[ORPHANED_ISSUE].append(record.source.path if record else key.scan_id)
        for cause, paths in paths_by_cause.items():
            suffix = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
            yield f"Out of date: {paths[0]}{suffix}: {cause}. Run `choroidkit quantify`."
        errors_by_path = {
            str(unreachable.source.path): unreachable.source.error_message
            for unreachable in self.retained.values()
        }
        for path, error_message in errors_by_path.items():
            if path not in exclude:
                yield f"{path}: {error_message}; {RESULTS_RETAINED_MESSAGE}."


def check_staleness(plan: Plan, store: Store, remeasure: bool = False) -> StalenessReport:
    """Classify the tasks of `plan` and the results in `store`. `remeasure` disables pinning."""
    report, stored_keys = (
        StalenessReport(dict(plan.tasks), plan.method_indices),
        store.list_result_keys(),
    )
    unreachable_by_path = defaultdict(list)
    for unreachable in plan.unreachable_sources:
        if not _is_confirmed_missing(unreachable, plan):
            unreachable_by_path[unreachable.source.path, unreachable.method].append(unreachable)
    for key in stored_keys:
        first_key = ResultKey(split_scan_id(key.scan_id)[0], key.method)
        if first_key in plan.tasks and not unreachable_by_path:
            continue
        record = store.get_scan_directory(key.scan_id).load_valid_record(key.method)
        blockers = _find_blockers(record, plan, unreachable_by_path) if record else []
        latest_blocker = max(blockers, key=lambda unreachable: unreachable.job_index, default=None)
        if latest_blocker and latest_blocker.job_index >= plan.job_indices.get(first_key, -1):
            report.retained[key] = latest_blocker
            for source_id in (
                first_key.scan_id,
                *(unreachable.source.id for unreachable in blockers),
            ):
                report.tasks.pop(ResultKey(source_id, key.method), None)
        elif first_key not in plan.tasks:
            report.orphaned[key] = record
    for key in report.tasks:
        report.check_task(key, store, remeasure)
    return report


def _is_confirmed_missing(unreachable: UnreachableSource, plan: Plan) -> bool:
    """Return True if the source is missing and a later job searched a directory that held it."""
    source = unreachable.source
    paths = (source.path, *source.path.parents)
    return has_type(source.error_message, issue_types.FILE_MISSING) and any(
        plan.searched_directories.get(path, -1) > unreachable.job_index for path in paths
    )


def _find_blockers(
    record: Record, plan: Plan, unreachable_by_path: dict[tuple[Path, str], list[UnreachableSource]]
) -> list[UnreachableSource]:
    """Return the unreachable sources that prevent validating `record`.

    A failure record is not retained on account of its own source.
    """
    source, method = Task.from_record(record).source, record.key.method
    paths = [source.path, *source.files, *source.path.parents, source.list_path]
    blockers = [
        blocker for path in paths if path for blocker in unreachable_by_path.get((path, method), ())
    ]
    if record.estimate is None:
        blockers = [blocker for blocker in blockers if blocker.source.id != source.id]
    if blockers:
        return blockers
    cause = plan.blocked_methods.get(method)
    if (
        source.reader
        and source.reader not in get_registry().steps_by_name
        and os.path.exists(source.path)
    ):
        cause = f"its reader '{source.reader}' is not installed"
    return [UnreachableSource(replace(source, error_message=cause), method, -1)] if cause else []
