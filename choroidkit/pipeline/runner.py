"""Execute a run: store the jobs, run the stale and failed tasks, and write the tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Concatenate, ParamSpec

from choroidkit.data import issue_types
from choroidkit.data.issues import has_type
from choroidkit.errors import UsageError
from choroidkit.io.messages import collect_messages, logger
from choroidkit.pipeline.executors import Execution, execute_tasks
from choroidkit.pipeline.relocation import copy_edits, relocate_moved_scans
from choroidkit.pipeline.run_warnings import iter_replay_warnings, iter_run_warnings
from choroidkit.planning import job_updates
from choroidkit.planning.content_changes import apply_content_changes
from choroidkit.planning.plan import Plan, SourceFinder, build_plan
from choroidkit.planning.scope import RunScope
from choroidkit.planning.settings_updates import SettingsUpdater, prune_scan_settings
from choroidkit.planning.staleness import StalenessReport, check_staleness
from choroidkit.results.result_set import ResultSet
from choroidkit.results.rows import TableName
from choroidkit.results.tables import write_replay_pipeline, write_tables
from choroidkit.settings.job import InputEntry, Job
from choroidkit.settings.keywords import Settings
from choroidkit.store.store import RequestedJobs, Store

_Parameters = ParamSpec("_Parameters")


def _collect_notes(
    method: Callable[Concatenate["Runner", _Parameters], ResultSet],
) -> Callable[Concatenate["Runner", _Parameters], ResultSet]:
    """Pass each distinct message of `method` to `Execution.say`, and list it in `Results.notes`."""

    @wraps(method)
    def call_method(
        runner: "Runner", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
    ) -> ResultSet:
        with collect_messages(runner.execution.say) as notes:
            results = method(runner, *args, **kwargs)
        results.notes = notes
        return results

    return call_method


class Runner:
    """With `sample_size`, only that many sources are measured, drawn with `seed`."""

    def __init__(
        self,
        store: Store,
        execution: Execution,
        remeasure: bool = False,
        sample_size: int | None = None,
        seed: int = 0,
    ) -> None:
        self.store, self.remeasure = store, remeasure
        self.sample_size, self.seed = sample_size, seed
        self.execution, self.runtime = execution, execution.runtime
        self.finder = SourceFinder()

    @_collect_notes
    def run_new_jobs(
        self, pipeline_jobs: Sequence[Job], table: TableName, replayed_store: Store | None = None
    ) -> ResultSet:
        """Run the jobs of a pipeline file, and return the rows of `table`.

        If that file is a results directory's own, `replayed_store` is that directory.
        """
        jobs = [job_updates.validate_job(job, self.runtime) for job in pipeline_jobs]
        option_step_names = (name for job in pipeline_jobs for name in job.recipe.options)
        configs = [job.recipe for job in jobs]
        job_updates.warn_unused_options(option_step_names, configs)
        job_updates.validate_sources(jobs, self.finder, self.store.path)
        for job in jobs:
            job_updates.validate_fovea_override(job.reading, [job], self.finder, self.store)
        job_updates.validate_graders(configs, [self.store, replayed_store or self.store])
        jobs = self._sample_jobs(jobs)
        with self.store.create().acquire_lock():
            requested = self.store.load_requested_jobs()
            is_same_store = replayed_store is not None and replayed_store.path == self.store.path
            # The directory's own pipeline.toml lists the files that its jobs found. Running it must
            # not replace those jobs.
            if is_same_store and self.store.open_output_directory().is_unchanged("pipeline.toml"):
                requested = apply_content_changes(requested, self.store, self.finder)
                scope = RunScope(jobs, self.finder, has_new_jobs=True)
            else:
                requested, scope = self._create_updater(requested).apply_pipeline(jobs)
            return self._execute_run(
                requested, scope, table, None if is_same_store else replayed_store
            )

    @_collect_notes
    def measure_inputs(
        self, inputs: tuple[InputEntry, ...], settings: Settings, table: TableName
    ) -> ResultSet:
        """Measure the scans in `inputs`, with `settings` merged into their stored ones."""
        empty, first_update = RequestedJobs([], set(), []), None
        if not self.store.exists:  # an invalid call must not create the results directory
            first_update = self._create_updater(empty).apply_flags_to_inputs(inputs, settings)
        with self.store.create().acquire_lock():
            requested = self.store.load_requested_jobs()
            if first_update and requested == empty:
                return self._execute_run(*first_update, table)
            update = self._create_updater(requested).apply_flags_to_inputs(inputs, settings)
            return self._execute_run(*update, table)

    @_collect_notes
    def run_stored_jobs(self, settings: Settings) -> ResultSet:
        """Measure the INPUTs of earlier runs, with `settings` merged into their stored ones."""
        with self.store.open().acquire_lock():
            requested = self.store.load_requested_jobs()
            if not requested.jobs:
                raise UsageError(f"{self.store.path}: holds no scans yet; name some INPUTs")
            update = self._create_updater(requested).apply_flags_to_all(
                settings, bool(self.sample_size)
            )
            return self._execute_run(*update, "measurements")

    def _create_updater(self, requested: RequestedJobs) -> SettingsUpdater:
        return SettingsUpdater(requested, self.store, self.finder, self.runtime, self._sample_jobs)

    def _sample_jobs(self, jobs: list[Job]) -> list[Job]:
        if self.sample_size:
            return job_updates.sample_jobs(
                jobs, self.sample_size, self.seed, self.finder, self.store
            )
        if self.seed:
            logger.warning(f"The seed {self.seed} was not used, since no sample is drawn.")
        return jobs

    def _execute_run(
        self,
        requested: RequestedJobs,
        scope: RunScope,
        table: TableName,
        replayed_store: Store | None = None,
    ) -> ResultSet:
        store = self.store
        # Saved before any task runs, so that a killed run can be resumed.
        store.save_requested_jobs(*requested)
        plan, report = self._reconcile_store(requested, scope, replayed_store)
        for job in requested.jobs if scope.jobs is None else scope.jobs:
            for warning in (
                self.finder.search(job).discovery.iter_warnings()
                if job.recipe.method not in plan.blocked_methods
                else ()
            ):
                logger.warning(warning)
        if excluded_count := sum(map(scope.has_path, plan.excluded_paths)):
            logger.warning(
                f"Left out {excluded_count} forgotten source(s). "
                "Name one by itself to bring it back."
            )
        self._run_pending_tasks(report, scope)

        results = ResultSet(store, report, table, scope.select_reported_keys(plan, report))
        results.unreachable_records = scope.build_unreachable_records(report, requested.jobs)
        if previous_count := write_tables(report, store) - len(results.result_keys):
            logger.info(f"The tables also hold {previous_count} result(s) from earlier runs.")
        reported_paths = {record.source.path for record in results.unreachable_records}
        warnings = [*iter_run_warnings(results), *report.iter_warnings(exclude=reported_paths)]
        for warning in [
            *warnings,
            *(iter_replay_warnings(results, replayed_store) if replayed_store else ()),
        ]:
            logger.warning(warning)
        return results

    def _reconcile_store(
        self, requested: RequestedJobs, scope: RunScope, replayed_store: Store | None
    ) -> tuple[Plan, StalenessReport]:
        """Relocate moved scans, delete orphaned records, and return the plan and its staleness."""
        store = self.store
        plan = build_plan(requested, store, self.finder)
        report = previous_report = check_staleness(plan, store, self.remeasure)
        if replayed_store:
            copy_edits(report, replayed_store, store, self.remeasure)
        if relocate_moved_scans(report, scope, store) or replayed_store:
            report = check_staleness(plan, store, self.remeasure)
        jobs = job_updates.drop_missing_inputs(requested.jobs, scope, previous_report, report)
        if jobs != requested.jobs:
            store.save_requested_jobs(*requested._replace(jobs=jobs))
            requested.jobs[:] = jobs
            plan = build_plan(requested, store, self.finder)
            report = check_staleness(plan, store, self.remeasure)
        dropped_paths = []
        for key, record in list(report.orphaned.items()):
            if record is None:
                logger.warning(
                    f"A damaged record in {store.get_scan_directory(key.scan_id).path} has no "
                    "source left."
                )
            if record is None or record.estimate is None or scope.was_source_searched(record):
                store.get_scan_directory(key.scan_id).delete_record(key.method)
                del report.orphaned[key]
                dropped_paths += [record.source.path] if record and record.estimate else []
        if dropped_paths:
            logger.warning(
                f"{len(dropped_paths)} result(s) have left the tables, since no INPUT leads to "
                f"them any more, such as that of {dropped_paths[0]}."
            )
        if (pruned := prune_scan_settings(requested, plan, store)) is not requested:
            store.save_requested_jobs(*pruned)
        return plan, report

    def _run_pending_tasks(self, report: StalenessReport, scope: RunScope) -> None:
        """Run the stale and failed tasks in `scope`, and update `report` with their outcomes."""
        scoped_keys = [key for key in report.tasks if scope.has_source(key.scan_id)]
        pending_keys = [key for key in scoped_keys if key in report.stale or key in report.failed]
        for cause in map(report.stale.get, pending_keys):
            if has_type(cause, issue_types.RESULT_DAMAGED):
                logger.warning(f"{cause}; it is made again.")
        source_ids, pending_ids = (
            {key.scan_id for key in keys} for keys in (scoped_keys, pending_keys)
        )
        if pending_ids < source_ids:
            logger.info(f"{len(source_ids - pending_ids)} of {len(source_ids)} already up to date.")
        if tasks := [report.tasks[key] for key in pending_keys]:
            # `write_tables` writes it too, but an interrupted run does not get that far.
            write_replay_pipeline(report, self.store, self.store.open_output_directory())
        for task, outcome in execute_tasks(tasks, self.store, self.execution, self.remeasure):
            if outcome.unreachable_reason:
                report.retain_results(
                    replace(task.source, error_message=outcome.unreachable_reason),
                    task.get_key(),
                    self.store,
                )
            else:
                report.check_task(task.get_key(), self.store, self.remeasure)
        if pinned_count := len(report.pinned.intersection(scoped_keys)):
            logger.warning(
                f"{pinned_count} accepted result(s) stay as they were accepted, though the "
                "weights, the method or the reader have changed since. --remeasure measures them "
                "again."
            )
