"""Serialise scans and frames for the review page. Coordinates are in displayed pixels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array, Row
from choroidkit.data.bscan import BScan
from choroidkit.data.issues import Verdict, has_type
from choroidkit.edits import adjudication
from choroidkit.edits.actions import Edits, RejectAction
from choroidkit.figures.number_format import format_value
from choroidkit.quality.scan_status import derive_scan_status, find_main_row
from choroidkit.results.scale_outliers import SCALE_OUTLIER
from choroidkit.review.enhancement import compute_flattening_shifts
from choroidkit.review.map_serializer import serialize_map
from choroidkit.review.scan_state import ScanState
from choroidkit.review.session import ReviewSession


def serialize_scan(
    session: ReviewSession, index: int, defer_slow_quantifiers: bool = False
) -> dict[str, Any]:
    """Return the status, measurements, graders and map of the scan at queue `index`.

    With `defer_slow_quantifiers`, a volume's measures other than thickness are left for a later
    request.
    """
    state = session.open_scan(index)
    record, analysis, edits = state.record, state.analysis, state.grader_edits
    scan, geometry, fovea = analysis.scan, analysis.scan.geometry, analysis.estimate.fovea
    is_partial = defer_slow_quantifiers and state.has_slow_quantifiers
    results = (
        state.compute_edited_result(edits).results
        if state.has_slow_quantifiers and not defer_slow_quantifiers
        else analysis.assess(analysis.regions, is_partial)
    )
    rows = [result.row for result in results]
    column_names = [
        "thickness_um" if geometry.axial_um else "thickness_px",
        *(
            name
            for quantifier in analysis.steps.quantifiers[1:]
            for name in quantifier.headline[-1:]
        ),
    ]
    effective_edits = adjudication.resolve_effective_edits(state.all_edits)
    effective_results = (
        results
        if effective_edits in (None, edits)
        else state.compute_edited_result(effective_edits or edits).results
    )
    other_grader_edits = effective_edits if effective_edits and not edits.active_actions else None
    is_scale_outlier = (
        record.key in session.results.scale_outliers and analysis.verdict != Verdict.ACCEPTED
    )
    assessed_results = (
        [result.add_issue(SCALE_OUTLIER) for result in effective_results]
        if is_scale_outlier
        else effective_results
    )
    status = derive_scan_status(
        assessed_results if record.regions else assessed_results[:1], geometry.pattern
    )
    if not is_partial:
        session.update_status(
            index, status.status, bool(effective_edits and effective_edits.disputed_by)
        )
    stale_reason = session.results.staleness.find_staleness(record.key)
    if has_type(stale_reason, issue_types.EDITS_CHANGED):  # the table update is pending
        stale_reason = None
    return {
        **session.get_queue_entry(index),
        "about": " · ".join(
            filter(
                None, [geometry.eye and f"{geometry.eye} eye", geometry.pattern, record.key.method]
            )
        ),
        "shape": scan.frames.shape,
        "origin": (scan.window.left, scan.window.top),
        "pixel_um": (geometry.lateral_um, geometry.axial_um),
        "fovea": fovea and fovea[:2],
        "status": status.status,
        "reason": status.reason,
        "gaps": status.failed_regions_text,
        "advice": status.reason and status.cause.advice.replace("`", ""),
        # The reason may contain a file name, which a blind grader must not see.
        "out_of_date": stale_reason
        and ("its inputs have changed" if session.blind else stale_reason),
        "verdict": analysis.verdict,
        "edited": bool(edits.corrections),
        "revision": edits.revision,
        "shown": state.display_hash,
        "can_undo": session.find_history_scan("undo") is not None,
        "can_redo": session.find_history_scan("redo") is not None,
        "partial": is_partial,
        "columns": column_names,
        "regions": [
            {
                "name": row["region"],
                "status": row["status"],
                "reason": row["reason"],
                "values": [format_value(name, row.get(name)) for name in column_names],
            }
            for row, _ in (effective_results if other_grader_edits else results)
        ],
        "whose": f"{other_grader_edits.grader}'s"
        if other_grader_edits
        else "yours"
        if effective_results is not results and edits.active_actions
        else "",
        "graders": _serialize_graders(state, effective_edits, rows, column_names[0]),
        "map": serialize_map(analysis),
    }


def _serialize_graders(
    state: ScanState, effective_edits: Edits | None, grader_rows: Sequence[Row], measure: str
) -> dict[str, Any] | None:
    """Summarise each grader's edits, or return None if no other grader has any."""
    if not (effective_edits and any(edits.active_actions for edits in state.other_edits)):
        return None

    def summarise_edits(edits: Edits) -> dict[str, Any]:
        rows = (
            grader_rows if edits is state.grader_edits else state.compute_edited_result(edits).rows
        )
        main_row, verdict = find_main_row(rows, state.analysis.scan.geometry.pattern), edits.verdict
        activities = ["corrected"] if edits.corrections else []
        if verdict:
            activities.append(
                f"{Verdict.REJECTED}: {verdict.reason}"
                if isinstance(verdict, RejectAction)
                else Verdict.ACCEPTED
            )
        values = ((row["region"], row.get(measure)) for row in filter(None, (rows[0], main_row)))
        return {
            "grader": edits.grader,
            "own": edits is state.grader_edits,
            "did": ", ".join(activities),
            "figures": [
                f"{name} {format_value(measure, value)}" for name, value in values if value
            ],
            "frames": sorted({action.frame for action in edits.corrections}),
        }

    return {
        "work": [summarise_edits(edits) for edits in state.all_edits if edits.active_actions],
        "differ": adjudication.is_disputed(state.all_edits),
        "between": adjudication.hash_grader_actions(state.all_edits),
        "kept": None if effective_edits.disputed_by else effective_edits.grader,
        "settled_by": effective_edits.settled_by,
    }


def serialize_frame(session: ReviewSession, index: int, frame: int) -> dict[str, Any]:
    state = session.open_scan(index)
    analysis, estimate = state.analysis, state.analysis.estimate
    bscan, shifts = (
        BScan(analysis.scan, estimate, frame),
        compute_flattening_shifts(analysis, frame),
    )
    bm, other_graders = bscan.curve("bm"), []
    for edits in (edits for edits in state.other_edits if edits.active_actions):
        other_bscan = BScan(analysis.scan, state.compute_edited_result(edits).estimate, frame)
        differing_curves = (
            other_bscan.curve(name)
            for name in ("bm", "csi")
            if not np.array_equal(other_bscan.curve(name), bscan.curve(name), equal_nan=True)
        )
        other_graders.append(
            {"grader": edits.grader, "lines": list(map(_serialize_curve, differing_curves))}
        )
    is_interpolated = estimate.bridged[frame]
    is_unobserved = is_interpolated | ~estimate.measured[frame]
    suggested_csi = BScan(analysis.scan, analysis.automatic, frame).curve("bm")
    suggested_csi += bscan.curve("thickness_declined")
    return {
        **{name: _serialize_curve(bscan.curve(name)) for name in ("ilm", "bm", "csi")},
        "low": _serialize_curve(bm + bscan.curve("thickness_low")),
        "high": _serialize_curve(bm + bscan.curve("thickness_high")),
        "suggestion": _serialize_curve(
            np.where(is_unobserved & (suggested_csi > bm), suggested_csi, np.nan)
        ),
        "kinds": np.select(
            [estimate.drawn[frame], estimate.steered[frame], is_interpolated],
            ["drawn", "steered", "inferred"],
            "seen",
        ).tolist(),
        "shifts": None if shifts is None else _serialize_curve(shifts),
        "others": other_graders,
    }


def _serialize_curve(curve: Array) -> list[float | None]:
    """Round `curve` for JSON, with None for NaN."""
    return [value if value == value else None for value in curve.round(2).tolist()]
