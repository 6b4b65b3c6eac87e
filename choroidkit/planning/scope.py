"""The subset of the sources in a results directory that one run processes."""

from collections.abc import Sequence
from pathlib import Path

from choroidkit.data import issue_types
from choroidkit.data.issues import to_issue
from choroidkit.planning.plan import Plan, SourceFinder
from choroidkit.planning.staleness import RESULTS_RETAINED_MESSAGE, StalenessReport
from choroidkit.plugin.registry import get_registry
from choroidkit.settings.job import Job
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.schema import Record, ResultKey
from choroidkit.store.tasks import Task


class RunScope:
    """The sources of `jobs`, or all sources if `jobs` is None.

    Args:
        has_new_jobs: True if `jobs` come from this run's arguments, not from the store.
        keys: The results that the run returns. By default, each job's sources with its method.
    """

    def __init__(
        self,
        jobs: Sequence[Job] | None,
        finder: SourceFinder,
        has_new_jobs: bool,
        keys: Sequence[ResultKey] | None = None,
    ) -> None:
        self.jobs, self.has_new_jobs = jobs, has_new_jobs
        discoveries = [(job, *finder.search(job)) for job in jobs or ()]
        self._keys = {
            ResultKey(source.id, job.recipe.method): None
            for job, sources, _ in discoveries
            for source in sources
        }
        self._source_ids = {key.scan_id for key in (*self._keys, *(keys or ()))}
        if keys is not None:
            self._keys = dict.fromkeys(keys)
        self._paths = {
            path
            for _, sources, _ in discoveries
            for source in sources
            for path in (source.path, *source.files)
        }
        unsampled = [(job, discovery) for job, _, discovery in discoveries if job.sample is None]
        self._searched_paths = {
            path for _, discovery in unsampled for path in discovery.searched_directories
        }
        self._searched_paths |= {
            entry.path for job, _ in unsampled for entry in job.inputs if not entry.files
        }

    def has_source(self, source_id: str) -> bool:
        return self.jobs is None or source_id in self._source_ids

    def has_path(self, path: Path) -> bool:
        return self.jobs is None or path in self._paths

    def was_source_searched(self, record: Record) -> bool:
        """Return True if this run searched the path, a parent or the list of `record.source`."""
        source = Task.from_record(record).source
        paths = (source.path, *source.path.parents, source.list_path)
        return any(map(self.has_path, source.files)) or not self._searched_paths.isdisjoint(paths)

    def select_reported_keys(self, plan: Plan, report: StalenessReport) -> list[ResultKey]:
        """Return the keys of the tasks whose rows the run returns."""
        keys = sorted(plan.get_latest_keys()) if self.jobs is None else self._keys
        return [key for key in keys if key in report.tasks]

    def build_unreachable_records(
        self, report: StalenessReport, jobs: Sequence[Job]
    ) -> list[Record]:
        """Return a failure record for each unreachable path in scope with retained results."""
        records = {}
        for key, (source, method, index) in report.retained.items():
            job = jobs[index] if index >= 0 else None
            if (
                self.has_source(key.scan_id)
                or self.has_source(source.id)
                or job in (self.jobs or ())
            ):
                config = (
                    job.recipe
                    if job
                    else ProcessingConfig(quantifiers=(get_registry().primary_quantifier,))
                )
                task = Task(source, config.model_copy(update={"method": method}))
                issue = to_issue(source.error_message, issue_types.FILE_INACCESSIBLE)
                records[source.path, method] = task.build_failure_record(
                    issue.with_context(after=f"; {RESULTS_RETAINED_MESSAGE}")
                )
        return list(records.values())
