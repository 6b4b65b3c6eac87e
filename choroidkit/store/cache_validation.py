"""Decide whether a stored record or estimate is still valid. No other module does."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from choroidkit.analysis.step_factory import StepSet, get_step_set
from choroidkit.data import issue_types
from choroidkit.data.geometry import ScaleOrigin
from choroidkit.data.issue_types import classify_error
from choroidkit.data.issues import Issue
from choroidkit.data.read_options import Reading
from choroidkit.data.scan import Scan
from choroidkit.errors import ChoroidkitError, ScanError, describe
from choroidkit.inputs.loading import preprocess_scan
from choroidkit.io.hashing import file_hash, get_file_signature, hash_values
from choroidkit.plugin.steps import Step
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.store.arrays import is_complete_archive
from choroidkit.store.scan_directory import CorruptFileError, ScanDirectory
from choroidkit.store.schema import Record, SourceState, StoredEstimate
from choroidkit.store.tasks import Task

_create_stale_issue = issue_types.OUT_OF_DATE.with_message
FileFingerprints = dict[str, tuple[int, int, int, str]]
# The read options that can change an estimator's input. The others only position the regions.
_ESTIMATOR_INPUT_OPTIONS = ("pattern", "axial_um", "lateral_um", "slice_um", "crop", "polarity")


def fingerprint_files(files: Sequence[Path], state: SourceState) -> FileFingerprints:
    """Return each file's signature and hash. Reuse a hash in `state` if its signature matches."""
    fingerprints = {}
    for path in files:
        cached, signature = state.stamps.get(path.name), get_file_signature(path)
        fingerprints[path.name] = (
            cached if cached and cached[:3] == signature else (*signature, file_hash(path))
        )
    return fingerprints


def compute_content_hash(fingerprints: FileFingerprints, part: int) -> str:
    return hash_values([sha for *_, sha in fingerprints.values()], part)


def hash_step_files(steps: Iterable[Step], source: Path) -> list[tuple[str, str]]:
    """Return the name and hash of each file, such as weights, that `steps` use for `source`."""
    hashes = []
    for path in (path for step in steps for path in step.files(source)):
        try:
            hashes.append((path.name, file_hash(path)))
        except OSError as error:
            raise ScanError(f"{path}: {describe(error)}") from error
    return hashes


@dataclass
class CacheValidator:
    """Check stored results against `task`.

    If `remeasure` is True, accepted estimates are invalidated like any other.
    """

    task: Task
    remeasure: bool = False

    @cached_property
    def steps(self) -> StepSet:
        return get_step_set(self.task.config)

    def list_step_versions(self, *steps: Step | None) -> tuple[str, ...]:
        active_steps = [step for step in steps if step]
        hashes = (sha for _, sha in hash_step_files(active_steps, self.task.source.path))
        return (*(f"{step.name} {step.version}" for step in active_steps), *hashes)

    @cached_property
    def reader(self) -> Step:
        return self.steps.get_reader(self.task.source.reader or "")

    @cached_property
    def estimate_step_versions(self) -> tuple[str, ...]:
        return self.list_step_versions(self.reader, *self.steps.estimators)

    @cached_property
    def row_step_versions(self) -> tuple[str, ...]:
        return self.list_step_versions(*self.steps.measurement_steps, *self.steps.exporters)

    def compute_estimate_key(self, content: str, revision: int) -> str:
        """Return the key of a new estimate.

        It omits the fovea estimator, whose output is not part of what a grader accepts.
        """
        steps, read_options = self.steps, self.task.source.read_options
        step_versions = self.list_step_versions(
            self.reader, steps.estimator, steps.cross_check_estimator
        )
        input_options = [
            getattr(read_options, name) for name in (*_ESTIMATOR_INPUT_OPTIONS, "scale_bar_um")
        ]
        override_names = [
            name for name in read_options.overriding if name in _ESTIMATOR_INPUT_OPTIONS
        ]
        return hash_values(
            content,
            revision,
            input_options,
            override_names,
            self._select_estimator_settings(self.task.config),
            step_versions,
        )

    def find_stale_reason(
        self, record: Record, content: str, directory: ScanDirectory
    ) -> Issue | None:
        """Return why `record` is stale, or None if it is up to date. The scan is not read."""
        current, stored = self.task.to_stored_source(), record.source
        if record.content != content:
            return issue_types.FILE_CHANGED.create()
        if (current.reading, current.columns, current.listed_in) != (
            stored.reading,
            stored.columns,
            stored.listed_in,
        ):
            return _create_stale_issue("its reading options or its row of the list have changed")
        if current != stored:
            return issue_types.FILE_CHANGED.create()
        if _normalise_config(json.dumps(record.recipe)) != _normalise_config(
            self.task.config.model_dump_json()
        ):
            return _create_stale_issue("the settings have changed")
        if record.estimate is None:
            return None
        if self.remeasure and record.estimate.replaced_accepted:
            return _create_stale_issue(
                "--remeasure confirms the estimate that replaced an accepted one"
            )
        try:
            if not is_complete_archive(path := directory.get_arrays_path(record.estimate)):
                raise CorruptFileError(path)
            if directory.edit_files.load_effective(content, self.task.config).hash != record.edits:
                return issue_types.EDITS_CHANGED.create()
            if not (self.is_record_current(record) or self._is_record_pinned(record, directory)):
                return _create_stale_issue("a step's version, weights or mask have changed")
        except ScanError as error:
            return classify_error(error)
        missing_exports = (name for name in record.exports if not (directory.path / name).exists())
        return next((_create_stale_issue(f"{name} is missing") for name in missing_exports), None)

    def is_record_current(self, record: Record) -> bool:
        """Return True if today's version of each step made the record's estimate and its rows."""
        has_current_rows = {*self.row_step_versions} <= {*record.tools}
        return has_current_rows and record.estimate is not None and self.is_current(record.estimate)

    def _is_record_pinned(self, record: Record, directory: ScanDirectory) -> bool:
        """Return True if an acceptance keeps the record's rows, as well as its estimate.

        Only a new version of the primary quantifier, which every row depends on, rebuilds them.
        """
        if not {*self.list_step_versions(self.steps.quantifiers[0])} <= {*record.tools}:
            return False
        return record.estimate is not None and self.is_pinned(record.estimate, directory)

    def is_current(self, estimate: StoredEstimate) -> bool:
        return {*self.estimate_step_versions} <= {
            *estimate.tools
        } and not estimate.has_older_revision

    def is_pinned(self, estimate: StoredEstimate, directory: ScanDirectory) -> bool:
        """Return True if an acceptance keeps `estimate` in use.

        An accepted estimate stays valid with new weights, but not with a new mask or reader
        version.
        """
        estimator = self.steps.estimator
        input_versions = self.list_step_versions(
            self.reader, None if estimator.reads_pixels else estimator
        )
        is_accepted = not self.remeasure and directory.edit_files.has_accepted(estimate.key)
        return is_accepted and {*input_versions} <= {*estimate.tools}

    def find_reusable_estimate(
        self, scan: Scan, content: str, directory: ScanDirectory
    ) -> StoredEstimate | None:
        """Return a stored estimate that is valid for `scan`, which is not yet preprocessed."""
        requested_settings = self._select_estimator_settings(self.task.config)
        candidates = [
            estimate
            for estimate in directory.list_estimates(self.task.config.method)
            if (estimate.content, estimate.revision) == (content, scan.revision)
            and self._select_estimator_settings(ProcessingConfig.model_validate(estimate.recipe))
            == requested_settings
            and self._has_same_input(scan, Reading.model_validate(estimate.reading))
            and is_complete_archive(directory.get_arrays_path(estimate))
        ]
        # Only the latest estimate can be pinned. Pinning an older one would undo --remeasure.
        if candidates and self.is_pinned(candidates[0], directory):
            return candidates[0]
        return next(filter(self.is_current, candidates), None)

    def _select_estimator_settings(self, config: ProcessingConfig) -> Any:
        """Return the settings that determine an estimate. Paths are omitted: files are hashed."""
        steps = [
            step
            for step in (self.reader, self.steps.estimator, self.steps.cross_check_estimator)
            if step
        ]
        options = [
            {
                key: value
                for key, value in config.get_step_options(step.name)
                if not isinstance(value, Path | None)
            }
            for step in steps
        ]
        return config.cross_check if self.steps.estimator.cross_check_method else None, options

    def _has_same_input(self, scan: Scan, stored_options: Reading) -> bool:
        """Return True if `stored_options` and the task's give the estimator the same input."""
        current_options = self.task.source.read_options

        def summarise_input(read_options: Reading) -> Any:
            preprocessed = preprocess_scan(scan, read_options, self.steps.estimator.reads_pixels)
            sizes = [getattr(preprocessed.geometry, name) for name in _ESTIMATOR_INPUT_OPTIONS[:4]]
            return (
                sizes,
                preprocessed.window,
                preprocessed.frames.shape,
                preprocessed.frames[0].tobytes(),
            )

        # The reader has already applied the scale bar, so preprocessing cannot show its effect.
        uses_scale_bar = (
            scan.geometry.scale_origin == ScaleOrigin.SCALE_BAR or not scan.geometry.axial_um
        )
        if uses_scale_bar and current_options.scale_bar_um != stored_options.scale_bar_um:
            return False
        with suppress(ScanError):
            return current_options == stored_options or bool(
                summarise_input(current_options) == summarise_input(stored_options)
            )
        return False


@lru_cache(maxsize=64)
def _normalise_config(config_json: str) -> ProcessingConfig | None:
    """Parse `config_json` with explicit defaults, or return None if it is invalid.

    The grader filter is reset, since the edits' hash already covers it.
    """
    try:
        resolved = get_step_set(
            ProcessingConfig.model_validate_json(config_json).drop_uninstalled_steps()
        ).config
    except (ChoroidkitError, ValueError):
        return None
    return resolved.with_all_edits()
