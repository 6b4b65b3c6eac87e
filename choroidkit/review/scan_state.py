"""The state of a scan that is open in review, with the edits of all graders."""

import threading
from functools import cached_property, lru_cache
from typing import NamedTuple

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.arrays import Row
from choroidkit.data.estimate import Estimate
from choroidkit.edits import adjudication
from choroidkit.edits.actions import AcceptAction, Action, AdjudicateAction, DrawAction, Edits
from choroidkit.io.hashing import hash_values
from choroidkit.plugin.runtime import Runtime
from choroidkit.quality.status import RegionResult
from choroidkit.review.validation import InvalidActionError, validate_action
from choroidkit.store.analysis_loader import load_analysis, verify_source_unchanged
from choroidkit.store.edit_files import ConflictError, get_utc_timestamp
from choroidkit.store.schema import Record
from choroidkit.store.store import Store


class EditedResult(NamedTuple):
    """The estimate and the region results under one set of edits."""

    estimate: Estimate
    results: list[RegionResult]

    @property
    def rows(self) -> list[Row]:
        return [result.row for result in self.results]


class ScanState:
    """An open scan. `analysis` has only this grader's edits; `other_edits` is empty if `blind`."""

    def __init__(self, record: Record, store: Store, grader: str, blind: bool) -> None:
        self.record, self._store, self._grader, self._blind = record, store, grader, blind
        self._edit_files = store.get_scan_directory(record.scan).edit_files
        self.analysis = self._load_unedited_analysis()
        self._compute_cached_result, self._measurement_lock = (
            lru_cache(maxsize=8)(self._compute_result),
            threading.Lock(),
        )
        self.reload_edits(record)

    def reload_edits(self, record: Record) -> None:
        self.record, self.grader_edits = (
            record,
            self._edit_files.load_for_grader(self._grader, record.content),
        )
        self.other_edits = [
            edits
            for edits in (() if self._blind else self._edit_files.load_all())
            if edits.content == record.content
            and edits.grader.casefold() != self._grader.casefold()
        ]
        self.analysis.apply_edits(self.grader_edits)

    @property
    def all_edits(self) -> list[Edits]:
        return [self.grader_edits, *self.other_edits]

    @property
    def has_slow_quantifiers(self) -> bool:
        """Whether the scan is a volume with quantifiers other than thickness."""
        return len(self.analysis.scan.frames) > 1 and len(self.analysis.profile_caches) > 1

    @property
    def display_hash(self) -> str:
        """A hash of all that determines the displayed boundaries, except the grader's edits."""
        inputs_json = self.record.model_dump_json(include={"content", "source", "estimate"})
        return hash_values(inputs_json, self.analysis.outputs.infer)

    def compute_edited_result(self, edits: Edits) -> EditedResult:
        """Measure the scan with `edits` applied, and cache the result.

        This uses a separate lock and analysis, so slow quantifiers never block the next action.
        """
        with self._measurement_lock:
            return self._compute_cached_result(edits.model_dump_json())

    def _compute_result(self, edits_json: str) -> EditedResult:
        self._background_analysis.apply_edits(Edits.model_validate_json(edits_json))
        return EditedResult(
            self._background_analysis.estimate,
            self._background_analysis.assess(self._background_analysis.regions),
        )

    def add_action(self, action: Action, revision: int, display_hash: str) -> None:
        """Validate and save `action`, if the page's `revision` and `display_hash` are current."""
        if display_hash != self.display_hash:
            raise ConflictError("This scan has been measured again. The new result is shown now.")
        verify_source_unchanged(self.record, self._store)
        validate_action(action, self.analysis)
        provenance: dict[str, object] = {"time": get_utc_timestamp()}
        if isinstance(action, DrawAction):
            provenance["method"] = self.record.key.method
        elif isinstance(action, AcceptAction):
            if not self.grader_edits.active_actions and adjudication.is_disputed(self.other_edits):
                raise InvalidActionError("The graders disagree: keep one's work, or draw your own.")
            provenance["estimate_key"] = self.analysis.estimate_key
            provenance["covers_assumed_fovea"] = self.analysis.predates_assumed_fovea
        elif isinstance(action, AdjudicateAction):
            if action.between != adjudication.hash_grader_actions(self.all_edits):
                raise ConflictError("A grader has changed this scan since. That is shown now.")
            if action.chosen not in (
                edits.grader for edits in self.all_edits if edits.active_actions
            ):
                raise InvalidActionError("That grader has not reviewed this scan.")
        saved_action = action.model_copy(update=provenance)

        def append_action(edits: Edits) -> Edits:
            return edits.model_copy(
                update={"actions": (*edits.actions, saved_action), "undone": ()}
            )

        self._edit_files.update(self._grader, self.record.content, revision, append_action)

    @cached_property
    def _background_analysis(self) -> Analysis:
        return self._load_unedited_analysis()

    def _load_unedited_analysis(self) -> Analysis:
        return load_analysis(self.record, self._store, Runtime(), apply_edits=False)
