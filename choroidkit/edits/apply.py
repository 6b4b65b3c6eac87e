"""Apply a grader's corrections to an estimate."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.data.estimate import (
    BOUNDARY_NAMES,
    DRAWN,
    LENGTH_FIELDS,
    UNMEASURABLE,
    Estimate,
    Fovea,
)
from choroidkit.data.scan import Scan
from choroidkit.edits.actions import (
    CorrectionAction,
    DrawAction,
    MoveFoveaAction,
    UnmeasurableAction,
)
from choroidkit.surface.propagation import AnnotationMasks, propagate_corrections

# An annotation blends into the existing boundary over this fraction of the scan width per side.
_BLEND_FRACTION = 0.03


def apply_corrections(
    estimate: Estimate, corrections: Sequence[CorrectionAction], scan: Scan, infer: bool
) -> Estimate:
    """Return `estimate` with `corrections` applied.

    If `infer` is True, the annotations are first propagated to the surrounding surface, and then
    drawn onto the result.
    """
    if not corrections:
        return estimate
    corrected, annotations = _replay_corrections(estimate, corrections, scan)
    if infer and (annotations.bm.any() or annotations.csi.any()):
        corrected, _ = _replay_corrections(
            propagate_corrections(estimate, corrected, annotations, scan), corrections, scan
        )
    return corrected


def rasterise_annotation(action: DrawAction, scan: Scan) -> tuple[Array, Array]:
    """Return the annotation's row in each scan column, and a mask of the columns that it covers."""
    centres, (x, y) = _compute_column_centres(scan), np.array(sorted(action.points)).T
    rows = np.interp(centres, x, (y - scan.window.top).clip(0, scan.frames.shape[1]))
    return rows, (centres >= x[0] - 0.5) & (centres <= x[-1] + 0.5)


def _compute_column_centres(scan: Scan) -> Array:
    """Return the centre of each scan column, in source image pixels."""
    return np.arange(scan.frames.shape[2]) + 0.5 + scan.window.left


def _replay_corrections(
    estimate: Estimate, corrections: Sequence[CorrectionAction], scan: Scan
) -> tuple[Estimate, AnnotationMasks]:
    original = estimate.arrays()
    arrays = {
        name: np.array(original[name], float) if name in original else scan.blank()
        for name in (*BOUNDARY_NAMES, *LENGTH_FIELDS, "inferred")
    }
    annotations = AnnotationMasks(*np.zeros((2, *estimate.thickness.shape), bool))
    fovea = estimate.fovea
    for action in corrections:
        if action.frame >= len(scan.frames):
            continue
        curves = {name: values[action.frame] for name, values in arrays.items()}
        if isinstance(action, MoveFoveaAction):
            fovea = Fovea(action.frame, action.column - scan.window.left, "grader")
        elif isinstance(action, UnmeasurableAction):
            start, end = sorted((action.start, action.end))
            centres = _compute_column_centres(scan)
            selected = (centres >= start) & (centres <= end)
            # Keep `thickness_at_least`: an invisible CSI still means that the mean is biased low.
            for name in {"csi", *LENGTH_FIELDS} - {"thickness_at_least"}:
                curves[name][selected] = np.nan
            curves["inferred"][selected] = UNMEASURABLE
            annotations.csi[action.frame] &= ~selected
        else:
            drawn_mask = _draw_annotation(curves, action, scan)
            getattr(annotations, action.boundary)[action.frame, drawn_mask] = action.steers
    return replace(estimate, fovea=fovea, **arrays), annotations  # type: ignore[arg-type]


def _draw_annotation(curves: dict[str, Array], action: DrawAction, scan: Scan) -> Array:
    """Draw `action` into one frame's `curves` in place, and return the mask of drawn columns."""
    rows, drawn_mask = rasterise_annotation(action, scan)
    if action.suggested:
        not_visible = np.isnan(curves["thickness"]) | (curves["inferred"] > 0)
        drawn_mask &= not_visible & np.isfinite(curves["thickness_declined"])
    changed = _blend_annotation(curves[action.boundary], rows, drawn_mask)
    if action.boundary == "csi":
        curves["inferred"][drawn_mask] = DRAWN
    curves["csi"][:] = np.where(curves["csi"] < curves["bm"], curves["bm"], curves["csi"])
    changed &= np.isfinite(curves["csi"] - curves["bm"])
    old_thickness = curves["thickness"][changed]
    curves["thickness"][changed] = (curves["csi"] - curves["bm"])[changed]
    # The estimator's interval does not apply to a manually drawn boundary.
    for name in ("thickness_low", "thickness_high"):
        curves[name][changed] += curves["thickness"][changed] - old_thickness
        curves[name][changed & drawn_mask] = np.nan
    return drawn_mask


def _blend_annotation(curve: Array, drawn_rows: Array, drawn_mask: Array) -> Array:
    """Write `drawn_rows` into `curve` in place, and return the mask of changed columns.

    The columns on each side of `drawn_mask` are shifted with a raised-cosine taper.
    """
    drawn_columns = np.flatnonzero(drawn_mask)
    if not drawn_columns.size:
        return drawn_mask.copy()
    columns = np.arange(len(curve))
    nearest = columns.clip(drawn_columns[0], drawn_columns[-1])
    proximity = (1 - np.abs(columns - nearest) / max(2, _BLEND_FRACTION * len(curve))).clip(0, 1)
    shift = np.nan_to_num(drawn_rows - curve)[nearest] * (1 - np.cos(np.pi * proximity)) / 2
    shift *= drawn_mask[nearest]  # gaps within a suggested boundary must not move
    curve[:] = np.where(drawn_mask, drawn_rows, curve + shift)
    changed: Array = drawn_mask | (shift != 0)
    return changed
