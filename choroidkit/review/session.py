"""One grader's review session: the queue, the open scans, and undo across scans."""

import threading
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

from choroidkit.data.issues import Status, Verdict
from choroidkit.edits.actions import AcceptAction, Action, AdjudicateAction, Edits
from choroidkit.errors import ScanError, UsageError
from choroidkit.io.hashing import hash_values
from choroidkit.results.result_set import ResultSet, iter_latest_records
from choroidkit.results.rows import get_record_status
from choroidkit.review.scan_state import ScanState
from choroidkit.store.edit_files import validate_grader_name
from choroidkit.store.schema import Record, ResultKey

_QUEUE_ORDER = (Verdict.DISPUTED, Status.REVIEW, Status.FAILED, Status.OK)


class _QueueItem(NamedTuple):
    """The queue's part of a record. A cohort's full records would not fit in memory."""

    # The sort key: status, uncertainty, and a hash that hides the file order from a blind grader.
    rank: tuple[int, float, str]
    key: ResultKey
    content: str
    name: str
    status: Status
    is_disputed: bool


class _Progress(NamedTuple):
    """The grader's progress on one scan."""

    outcome: str | None = None
    last_action_time: str = ""

    @classmethod
    def from_edits(cls, edits: Edits) -> "_Progress":
        outcome = "edited" if edits.corrections else None
        if edits.actions and isinstance(edits.actions[-1], AdjudicateAction):
            outcome = "settled"
        elif edits.verdict:
            is_accepted = isinstance(edits.verdict, AcceptAction)
            outcome = Verdict.ACCEPTED if is_accepted else Verdict.REJECTED
        return cls(outcome, edits.actions[-1].time if edits.actions else "")


class ReviewSession:
    """A review queue. The page identifies scans only by queue index. Hold `lock` to use a scan."""

    def __init__(self, results: ResultSet, grader: str, blind: bool) -> None:
        self.results, self.grader, self.blind = results, validate_grader_name(grader), blind
        self.store, self.lock = results.store, threading.RLock()
        self.on_edit: Callable[[str], None] = lambda _: None
        self._queue = sorted(map(self._build_queue_item, iter_latest_records(results)))
        if not self._queue:
            raise UsageError(f"{self.store.path}: holds no scan that could be read")
        self.unreadable_count = len(results.display_names) - len(self._queue)
        self._redo_indices: list[int] = []
        self._load_cached_scan = lru_cache(maxsize=3)(self._load_scan)

    def _build_queue_item(self, record: Record) -> _QueueItem:
        (automatic_status, uncertainty), scan_hash = record.automatic, hash_values(record.scan)
        name, status = self.results.display_names[record.scan], get_record_status(record).status
        is_disputed = record.facts.get("verdict") == Verdict.DISPUTED
        if self.blind:  # the stored status could reveal another grader's edits
            name, status, is_disputed = f"Scan {scan_hash[:6]}", Status(automatic_status), False
        rank = (
            _QUEUE_ORDER.index(Verdict.DISPUTED if is_disputed else Status(automatic_status)),
            -uncertainty,
            scan_hash,
        )
        return _QueueItem(rank, record.key, record.content, name, status, is_disputed)

    def __len__(self) -> int:
        return len(self._queue)

    def list_queue(self) -> list[dict[str, Any]]:
        """Return the queue entries: disputed scans first, then by status and uncertainty."""
        return [self.get_queue_entry(index) for index in range(len(self))]

    def get_queue_entry(self, index: int) -> dict[str, Any]:
        item = self._queue[index]
        fields = {"name": item.name, "status": item.status, "disputed": item.is_disputed}
        return {"index": index, **fields, "done": self._progress[index].outcome}

    def get_key(self, index: int) -> ResultKey:
        return self._queue[index].key

    def update_status(self, index: int, status: Status, is_disputed: bool) -> None:
        self._queue[index] = self._queue[index]._replace(status=status, is_disputed=is_disputed)

    def open_scan(self, index: int) -> ScanState:
        """Return the scan at queue `index`, with every grader's edits reloaded from disk."""
        key = self.get_key(index)
        if self.store.get_scan_directory(key.scan_id).load_record(key.method) is None:
            raise UsageError("this scan is no longer in the results folder")
        record = self.results.load_record(key)
        state = self._load_cached_scan(
            index, record.model_dump_json(include={"source", "recipe", "estimate"})
        )
        state.reload_edits(record)
        self._progress[index] = _Progress.from_edits(state.grader_edits)
        return state

    def _load_scan(self, index: int, cache_key: str) -> ScanState:
        record = self.results.load_record(self.get_key(index))
        return ScanState(record, self.store, self.grader, self.blind)

    def add_action(self, index: int, action: Action, revision: int, display_hash: str) -> None:
        """Save `action` immediately. `display_hash` identifies the result that was displayed."""
        state = self.open_scan(index)
        state.add_action(action, revision, display_hash)
        self._redo_indices.clear()
        self.on_edit(state.record.scan)

    def find_history_scan(self, step: Literal["undo", "redo"]) -> int | None:
        """Return the queue index of the scan that `step` would change, or None."""
        if step == "redo":
            return self._redo_indices[-1] if self._redo_indices else None
        last_action_time, index = max(
            (progress.last_action_time, index) for index, progress in enumerate(self._progress)
        )
        return index if last_action_time else None

    def apply_history_step(self, step: Literal["undo", "redo"]) -> tuple[int, Action] | None:
        """Undo or redo one action. Return its queue index and the action, or None if none."""
        if (index := self.find_history_scan(step)) is None:
            return None
        item, moved_actions = self._queue[index], list[Action]()
        edit_files = self.store.get_scan_directory(item.key.scan_id).edit_files

        def move_last_action(edits: Edits) -> Edits:
            actions, undone = list(edits.actions), list(edits.undone)
            origin, target = (actions, undone) if step == "undo" else (undone, actions)
            if origin:
                moved_actions.append(origin.pop())
                target += moved_actions
            return edits.model_copy(update={"actions": tuple(actions), "undone": tuple(undone)})

        edit_files.update(
            self.grader, item.content, self._load_grader_edits(item).revision, move_last_action
        )
        self._progress[index] = _Progress.from_edits(self._load_grader_edits(item))
        self._redo_indices = (
            [*self._redo_indices, index] if step == "undo" else self._redo_indices[:-1]
        )
        self.on_edit(item.key.scan_id)
        return (index, moved_actions[0]) if moved_actions else None

    def _load_grader_edits(self, item: _QueueItem) -> Edits:
        return self.store.get_scan_directory(item.key.scan_id).edit_files.load_for_grader(
            self.grader, item.content
        )

    @cached_property
    def _progress(self) -> list[_Progress]:
        def load_progress(item: _QueueItem) -> _Progress:
            try:
                return _Progress.from_edits(self._load_grader_edits(item))
            except ScanError:  # `open_scan` reports the error
                return _Progress()

        return list(map(load_progress, self._queue))
