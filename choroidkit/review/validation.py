"""Reject impossible boundary annotations and invalid verdicts."""

import numpy as np

from choroidkit.analysis.scan_analysis import Analysis
from choroidkit.data.bscan import BScan
from choroidkit.data.issues import Status, Verdict
from choroidkit.edits.actions import AcceptAction, Action, DrawAction, RejectAction
from choroidkit.edits.apply import rasterise_annotation
from choroidkit.errors import ChoroidkitError
from choroidkit.quality.scan_status import find_main_row
from choroidkit.surface.grid import get_approximate_pixel_um

_MIN_ANNOTATION_LENGTH_UM = 60.0
_MAX_THICKNESS_UM = 1500.0
# The thickness can reach zero, so an annotation may cross the other boundary by this much.
_CROSSING_TOLERANCE_UM = 10.0


class InvalidActionError(ChoroidkitError):
    """An action was not saved. The message names no file, so a blind grader may see it."""


def validate_action(action: Action, analysis: Analysis) -> None:
    if isinstance(action, DrawAction) and (reason := _find_annotation_error(action, analysis)):
        raise InvalidActionError(f"That line was not saved: {reason}.")
    if isinstance(action, RejectAction) and not action.reason.strip():
        raise InvalidActionError("A rejection needs a reason.")
    if isinstance(action, AcceptAction) and analysis.verdict != Verdict.REJECTED:
        rows = analysis.measure(analysis.regions, thickness_only=True)
        main_row = find_main_row(rows, analysis.scan.geometry.pattern) or rows[0]
        if rows[0]["status"] == main_row["status"] == Status.FAILED:
            raise InvalidActionError(
                "Neither the whole scan nor its centre has a figure, so there is nothing to "
                "accept. Draw the boundaries, or reject the scan."
            )


def _find_annotation_error(action: DrawAction, analysis: Analysis) -> str | None:
    """Return the reason why the boundary in `action` is impossible, or None if it is valid."""
    scan, bscan = analysis.scan, BScan(analysis.scan, analysis.estimate, action.frame)
    (axial_um, lateral_um), (rows, drawn_columns) = (
        get_approximate_pixel_um(scan),
        rasterise_annotation(action, scan),
    )
    if action.suggested:
        return None
    if drawn_columns.sum() < max(3, _MIN_ANNOTATION_LENGTH_UM / lateral_um):
        return "it is too short"
    rows, is_csi = rows[drawn_columns], action.boundary == "csi"
    if rows.min() < 0.5 or rows.max() > scan.frames.shape[1] - 0.5:
        return "it reaches the picture's edge. A boundary that lies beyond cannot be measured"
    opposite_boundary = bscan.curve("bm" if is_csi else "csi")[drawn_columns]
    if is_csi and np.isfinite(opposite_boundary).mean() < 0.5:
        return "there is no BM above it. Draw BM first"
    thickness_um = (rows - opposite_boundary if is_csi else opposite_boundary - rows) * axial_um
    if (thickness_um < -_CROSSING_TOLERANCE_UM).any():
        return "the CSI must lie below BM" + ("" if is_csi else ". Move the CSI first")
    if (thickness_um > _MAX_THICKNESS_UM).any() and scan.geometry.axial_um:
        return f"it would make the choroid over {_MAX_THICKNESS_UM:.0f} µm thick"
    return None
