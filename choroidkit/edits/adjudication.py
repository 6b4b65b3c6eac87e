"""Decide whose edits apply when several graders have reviewed one scan."""

from collections.abc import Sequence

from choroidkit.edits.actions import AdjudicateAction, Edits, RejectAction
from choroidkit.io.hashing import hash_values


def resolve_effective_edits(all_edits: Sequence[Edits]) -> Edits | None:
    """Return the edits that apply, or None if no grader has an active action.

    Until a dispute is adjudicated, the earliest correction applies, with no verdict.
    """
    active_edits = _select_active_edits(all_edits)
    if not is_disputed(active_edits):
        return max(active_edits, key=lambda edits: edits.saved, default=None)
    actions_hash = hash_grader_actions(active_edits)
    edits_by_grader = {edits.grader.casefold(): edits for edits in active_edits}
    adjudications = [
        (action.time, action.chosen.casefold(), edits.grader)
        for edits in all_edits
        for action in edits.actions
        if isinstance(action, AdjudicateAction) and action.between == actions_hash
    ]
    if adjudications:
        _, selected_grader, adjudicator = max(adjudications)
        return edits_by_grader[selected_grader].model_copy(update={"settled_by": adjudicator})
    earliest = min(
        active_edits, key=lambda edits: (not edits.corrections, edits.active_actions[0].time)
    )
    return earliest.model_copy(
        update={"disputed_by": tuple(edits.grader for edits in active_edits)}
    )


def is_disputed(all_edits: Sequence[Edits]) -> bool:
    """Return True if graders disagree. They agree if all reject the scan, or none changes it."""
    active_edits = _select_active_edits(all_edits)
    rejections = [isinstance(edits.verdict, RejectAction) for edits in active_edits]
    has_corrections = any(edits.corrections for edits in active_edits)
    return len(active_edits) > 1 and not all(rejections) and (has_corrections or any(rejections))


def hash_grader_actions(all_edits: Sequence[Edits]) -> str:
    actions_by_grader = {
        edits.grader.casefold(): edits.active_actions for edits in _select_active_edits(all_edits)
    }
    return hash_values(
        {
            name: [action.model_dump() for action in actions_by_grader[name]]
            for name in actions_by_grader
        }
    )


def _select_active_edits(all_edits: Sequence[Edits]) -> list[Edits]:
    return sorted(
        (edits for edits in all_edits if edits.active_actions),
        key=lambda edits: edits.grader.casefold(),
    )
