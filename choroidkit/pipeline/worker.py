"""Run one task and store its records, in the main process, a worker process or a Dask worker."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from choroidkit.analysis.analyse import analyse_scan
from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data import issue_types
from choroidkit.data.arrays import Row
from choroidkit.data.estimate import Estimate
from choroidkit.data.issue_types import classify_error
from choroidkit.data.issues import Issue, Status, Verdict
from choroidkit.data.scan import Scan
from choroidkit.errors import ScanError, UsageError, is_access_error
from choroidkit.inputs.loading import read_source
from choroidkit.io.atomic import WriteError
from choroidkit.io.messages import logger
from choroidkit.pipeline.provenance import build_estimate_provenance, build_record_provenance
from choroidkit.plugin.runtime import Runtime
from choroidkit.quality.scan_status import derive_scan_status, format_names
from choroidkit.regions.placement import build_whole_region
from choroidkit.results.export import export_scan
from choroidkit.store import arrays
from choroidkit.store.analysis_loader import (
    analyse_stored_estimate,
    read_older_revision,
    reload_scan,
    restore_lumens,
    save_lumens,
)
from choroidkit.store.cache_validation import (
    CacheValidator,
    FileFingerprints,
    compute_content_hash,
    fingerprint_files,
)
from choroidkit.store.enface_maps import encode_enface_maps
from choroidkit.store.scan_directory import ScanDirectory
from choroidkit.store.schema import Record, SourceState, StoredEstimate
from choroidkit.store.store import Store
from choroidkit.store.stored_issues import dump_region_issues
from choroidkit.store.tasks import Task


class TaskOutcome(NamedTuple):
    # The cause of a transient read error, if the previous results were retained because of it.
    unreachable_reason: str = ""


def run_task(task: Task, store: Store, runtime: Runtime, remeasure: bool) -> TaskOutcome:
    """Read the source of `task`, and store a result or failure record for each of its scans."""
    source, first_directory = task.source, store.get_scan_directory(task.source.id)
    fingerprints: FileFingerprints = {}
    try:
        fingerprints = (
            {}
            if source.is_unreachable
            else fingerprint_files(source.files, first_directory.load_state())
        )
        scans = read_source(source, task.config.options)
    except (ScanError, OSError) as error:
        if _is_transient_error(error, first_directory.load_valid_record(task.config.method)):
            return TaskOutcome(classify_error(error))
        _store_failure(
            task, store, classify_error(error, issue_types.FILE_UNREADABLE), fingerprints
        )
        return TaskOutcome()
    _save_state(task, store, fingerprints, len(scans))
    for part, scan in enumerate(scans):
        directory = store.get_scan_directory(source.get_scan_id(part))
        builder = _RecordBuilder(
            CacheValidator(task, remeasure), directory, fingerprints, part, runtime
        )
        try:
            record = builder.build_record(scan)
        except (WriteError, UsageError):
            raise
        except Exception as error:
            if _is_transient_error(error, directory.load_valid_record(task.config.method)):
                return TaskOutcome(classify_error(error))
            record = task.build_failure_record(classify_error(error), part, builder.content_hash)
        directory.save_record(record)
    return TaskOutcome()


def reapply_edits(record: Record, task: Task, store: Store, runtime: Runtime) -> None:
    """Rebuild `record` with the current edits from its stored estimate, even if that is stale."""
    task = replace(task, config=task.config.drop_uninstalled_steps())
    scan, fingerprints = reload_scan(record, task, store)
    directory = store.get_scan_directory(record.scan)
    builder = _RecordBuilder(CacheValidator(task), directory, fingerprints, record.part, runtime)
    directory.save_record(builder.build_record(scan, record.estimate))


def _is_transient_error(error: Exception, previous_record: Record | None) -> bool:
    """Return True if `previous_record` has an estimate, and a file is inaccessible or missing."""
    if previous_record is None or previous_record.estimate is None:
        return False
    return is_access_error(error) or not all(map(os.path.exists, previous_record.source.files))


def handle_worker_crash(task: Task, store: Store, remeasure: bool) -> TaskOutcome:
    """Store a failure record for `task`, unless its worker completed it before crashing."""
    first_directory, fingerprints = store.get_scan_directory(task.source.id), {}
    with suppress(OSError):
        fingerprints = fingerprint_files(task.source.files, first_directory.load_state())
    record = first_directory.load_valid_record(task.config.method)
    if record is None or CacheValidator(task, remeasure).find_stale_reason(
        record, compute_content_hash(fingerprints, 0), first_directory
    ):
        _store_failure(task, store, issue_types.WORKER_CRASHED.create(), fingerprints)
    return TaskOutcome()


def _store_failure(task: Task, store: Store, issue: Issue, fingerprints: FileFingerprints) -> None:
    _save_state(task, store, fingerprints, 1)
    store.get_scan_directory(task.source.id).save_record(
        task.build_failure_record(issue, 0, compute_content_hash(fingerprints, 0))
    )


def _save_state(task: Task, store: Store, fingerprints: FileFingerprints, part_count: int) -> None:
    """Save the source's `fingerprints` and `part_count`, and delete the records of extra parts."""
    first_directory = store.get_scan_directory(task.source.id)
    previous_state = first_directory.load_state()
    for part in range(part_count, previous_state.parts):
        directory = store.get_scan_directory(task.source.get_scan_id(part))
        for method in directory.list_methods():
            directory.delete_record(method)
    if (previous_state.stamps, previous_state.parts) != (fingerprints, part_count):
        first_directory.save_state(SourceState(stamps=fingerprints, parts=part_count))


@dataclass
class _RecordBuilder:
    """Builds the record of scan `part` of the source of `validator.task`."""

    validator: CacheValidator
    directory: ScanDirectory
    fingerprints: FileFingerprints
    part: int
    runtime: Runtime

    @property
    def content_hash(self) -> str:
        return compute_content_hash(self.fingerprints, self.part)

    def build_record(self, scan: Scan, stored: StoredEstimate | None = None) -> Record:
        """Analyse `scan`, reusing the estimate `stored` if given; apply edits and write exports."""
        task, directory = self.validator.task, self.directory
        effective_edits = directory.edit_files.load_effective(self.content_hash, task.config)
        current_revision = scan.revision
        scan = scan if stored else self._restore_accepted_scan(scan)
        analysis, estimate = self._analyse(scan, stored)
        if stored is None:
            has_older_revision = scan.revision != current_revision
            estimate = estimate.model_copy(update={"has_older_revision": has_older_revision})
        unedited_status = _derive_thickness_status(analysis) if effective_edits.edits else None
        analysis.apply_edits(effective_edits.edits)
        restore_lumens(analysis, task, directory)

        exports = directory.open_export_directory(task.config.method)
        notes = export_scan(analysis, analysis.steps.exporters, exports, f"{task.config.method}.")
        exports.remove_stale()
        if effective_edits.has_outdated_edits:
            notes.append("edits were made before the file changed; they are kept, not applied")
        notes = [*analysis.scan.notes, *notes]
        [summary] = analysis.assess([build_whole_region(analysis.scan)], thickness_only=True)
        del summary.row["region"]
        regions = analysis.assess(analysis.regions) if task.config.quantifiers else []
        save_lumens(analysis, task, directory)
        if analysis.verdict == Verdict.ACCEPTED and not self.validator.remeasure:
            self._warn_of_changed_values([result.row for result in regions])
        window, geometry = scan.window, analysis.scan.geometry
        status = (
            unedited_status or derive_scan_status(regions or [summary], geometry.pattern).status
        )
        return Record(
            scan=directory.scan_id,
            part=self.part,
            source=task.to_stored_source(),
            recipe=task.config.model_dump(mode="json"),
            content=self.content_hash,
            estimate=estimate,
            tools=self.validator.row_step_versions,
            edits=effective_edits.hash,
            steered=bool(analysis.estimate.steered.any()),
            automatic=(status.value, _compute_uncertainty_score(analysis.automatic)),
            panel=(window.source_rows, window.source_columns, *scan.frames.shape[1:]),
            exports=tuple(sorted(exports.written_names)),
            notes=tuple(notes),
            facts=analysis.facts() | {"notes": "; ".join(notes) or None},
            summary=summary.row,
            regions=tuple(result.row for result in regions),
            issues=dump_region_issues(regions or [summary]),
            scale_origin=geometry.scale_origin.value,
            frames=tuple(analysis.compute_frame_rows()) if task.config.outputs.per_frame else (),
            footprints=encode_enface_maps(analysis) if regions else None,
            provenance=build_record_provenance(
                self.validator, estimate.provenance, self.fingerprints
            ),
        )

    def _warn_of_changed_values(self, rows: list[Row]) -> None:
        """Name an accepted scan whose stored values a newer version of a step has changed."""
        task = self.validator.task
        previous = self.directory.load_valid_record(task.config.method)
        if previous is None or {*previous.tools} <= {*self.validator.row_step_versions}:
            return
        rows_by_region = {row["region"]: row for row in rows}
        changed_columns = {
            name: None
            for old_row in previous.regions
            for name, value in old_row.items()
            if isinstance(value, float)
            and rows_by_region.get(old_row["region"], {}).get(name, value) != value
        }
        if changed_columns and previous.facts.get("verdict") == Verdict.ACCEPTED:
            logger.warning(
                f"{task.source.path}: its accepted result was quantified again, which changed "
                f"{format_names(list(changed_columns))}. Review it again."
            )

    def _find_previous_estimate(self) -> StoredEstimate | None:
        estimates = self.directory.list_estimates(self.validator.task.config.method)
        return next(
            (estimate for estimate in estimates if estimate.content == self.content_hash), None
        )

    def _restore_accepted_scan(self, scan: Scan) -> Scan:
        """Return `scan` as it was read when it was accepted, if that is needed and possible."""
        validator, previous = self.validator, self._find_previous_estimate()
        if (
            previous
            and previous.revision != scan.revision
            and validator.is_pinned(previous, self.directory)
        ):
            restored = read_older_revision(scan, validator.task, self.part, previous)
            if restored and validator.find_reusable_estimate(
                restored, self.content_hash, self.directory
            ):
                return restored
        return scan

    def _check_replaces_accepted(self, key: str) -> bool:
        """Return `replaced_accepted` for the estimate `key`, and warn when it becomes True."""
        previous, edits = self._find_previous_estimate(), self.directory.edit_files
        if previous is None or self.validator.remeasure:
            return False
        if previous.key == key:
            return previous.replaced_accepted
        if edits.has_accepted(key):
            return False
        if was_accepted := edits.has_accepted(previous.key):
            logger.warning(
                f"{self.validator.task.source.path}: its accepted result could not be kept, since "
                "the scan is now read or measured differently. Review it again."
            )
        return was_accepted or previous.replaced_accepted

    def _analyse(
        self, scan: Scan, stored: StoredEstimate | None
    ) -> tuple[Analysis, StoredEstimate]:
        """Return the analysis of `scan` and its estimate: `stored`, a cached one or a new one."""
        validator, task = self.validator, self.validator.task
        can_estimate = stored is None
        if stored := stored or validator.find_reusable_estimate(
            scan, self.content_hash, self.directory
        ):
            replaced_accepted = self._check_replaces_accepted(stored.key)
            stored = stored.model_copy(update={"replaced_accepted": replaced_accepted})
            analysis = analyse_stored_estimate(
                scan, task, stored, self.directory, self.runtime, can_estimate
            )
            return analysis, stored.model_copy(update={"fovea": analysis.found.fovea})
        key = validator.compute_estimate_key(self.content_hash, scan.revision)
        analysis = analyse_scan(scan, task.source.read_options, validator.steps, self.runtime)
        analysis.estimate_key = key
        analysis.replaced_accepted = self._check_replaces_accepted(key)
        stored = StoredEstimate(
            key=key,
            content=self.content_hash,
            reading=task.source.read_options.changed(),
            recipe=task.config.model_dump(mode="json"),
            tools=validator.estimate_step_versions,
            revision=scan.revision,
            fovea=analysis.found.fovea,
            has_boundaries=analysis.found.bm is not None,
            replaced_accepted=analysis.replaced_accepted,
            provenance=build_estimate_provenance(validator, analysis.found.device),
        )
        arrays.save_estimate(
            self.directory.get_arrays_path(stored), analysis.found.in_source_pixels(analysis.scan)
        )
        return analysis, stored


def _derive_thickness_status(analysis: Analysis) -> Status:
    """Return the scan status from the thickness of `analysis` alone."""
    regions = (
        analysis.regions
        if analysis.steps.config.quantifiers
        else [build_whole_region(analysis.scan)]
    )
    results = analysis.assess(regions, thickness_only=True)
    return derive_scan_status(results, analysis.scan.geometry.pattern).status


def _compute_uncertainty_score(estimate: Estimate) -> float:
    """Return the uncertainty score of `estimate`.

    It is the fraction of A-scans whose CSI is invisible or interpolated, plus the summed interval
    width divided by the summed thickness of the measured A-scans.
    """
    measured, low, high = estimate.measured, estimate.thickness_low, estimate.thickness_high
    is_invisible = estimate.lost | estimate.bridged
    score = is_invisible.sum() / max(1, (is_invisible | measured).sum())
    if low is not None and high is not None and measured.any():
        score += np.nansum((high - low)[measured]) / max(1e-6, estimate.thickness[measured].sum())
    return round(float(score), 4)
