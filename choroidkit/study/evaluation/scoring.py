"""Compare one estimate of a B-scan with its label."""

from dataclasses import dataclass, replace

import numpy as np

from choroidkit.analysis.analyse import analyse_scan
from choroidkit.analysis.step_factory import StepSet
from choroidkit.data.arrays import Array, Row
from choroidkit.data.estimate import Estimate
from choroidkit.data.read_options import Reading
from choroidkit.errors import ScanError, UsageError
from choroidkit.inputs.manifest import LabelledBScan
from choroidkit.plugin.runtime import Runtime
from choroidkit.regions.placement import build_whole_region

# The width of Rong et al.'s best patch, for methods that report no patches.
PATCH_UM = 1750.0
PATCH_PX = 200


@dataclass(frozen=True)
class Score:
    """The errors of one B-scan, in pixels, over the A-scans that are labelled and measured."""

    name: str
    subject: str
    axial_um: float | None
    labelled_count: int
    reason: str
    errors: Array  # (A-scan,): estimated minus labelled thickness
    half_widths: Array  # (A-scan,): of the thickness interval
    covered: Array  # (A-scan,): 1 if the interval covers the label, NaN if there is no interval
    patches: Array  # (patch, 2): the mean thickness of the label and of the estimate
    boundary_errors: dict[str, Array]
    dice: float
    label_row: Row
    estimate_row: Row


def score_example(example: LabelledBScan, steps: StepSet, runtime: Runtime) -> Score:
    # Label coordinates are relative to the cropped B-scan, whose polarity is already normalised.
    scan, read_options = replace(example.scan, cut_from=None), Reading(polarity="white-on-black")
    try:
        analysis = analyse_scan(scan, read_options, steps, runtime, detect_fovea=False)
        estimate = analysis.estimate.in_source_pixels(analysis.scan)
    except ScanError as error:
        raise UsageError(f"{example.name}: {error}") from error
    label = example.csi - example.bm
    is_scored = np.isfinite(label) & estimate.measured[0]

    def mask_unscored(values: Array | None) -> Array:
        return np.where(is_scored, np.nan if values is None else values, np.nan).reshape(1, -1)

    def measure_whole_region(masked: Estimate) -> Row:
        reanalysis = analyse_scan(scan, read_options, steps, runtime, masked, detect_fovea=False)
        return reanalysis.measure([build_whole_region(reanalysis.scan)])[0]

    arrays = {
        name: mask_unscored(values)
        for name, values in estimate.arrays().items()
        if name != "thickness_at_least"
    }
    low, high = (
        mask_unscored(values)[0, is_scored]
        for values in (estimate.thickness_low, estimate.thickness_high)
    )
    dice, boundary_errors = np.nan, {}
    if estimate.bm is not None and estimate.csi is not None and is_scored.any():
        boundary_errors = {
            name: (arrays[name][0] - getattr(example, name))[is_scored] for name in ("bm", "csi")
        }
        overlap = (
            np.minimum(arrays["csi"][0], example.csi) - np.maximum(arrays["bm"][0], example.bm)
        )[is_scored]
        dice = 2 * overlap.clip(0).sum() / (arrays["thickness"][0] + label)[is_scored].sum()
    is_covered = (low <= label[is_scored]) & (label[is_scored] <= high)
    masked_label = Estimate(
        mask_unscored(label), bm=mask_unscored(example.bm), csi=mask_unscored(example.csi)
    )
    masked_estimate = Estimate(**arrays, shared_error=estimate.shared_error)  # type: ignore[arg-type]
    return Score(
        example.name,
        example.subject,
        scan.geometry.axial_um,
        int(np.isfinite(label).sum()),
        "; ".join(estimate.doubts),
        (estimate.thickness[0] - label)[is_scored],
        (high - low) / 2,
        np.where(np.isfinite(low), is_covered, np.nan),
        _compute_patch_means(estimate, label, is_scored, scan.geometry.lateral_um),
        boundary_errors,
        float(dice),
        measure_whole_region(masked_label),
        measure_whole_region(masked_estimate),
    )


def _compute_patch_means(
    estimate: Estimate, label: Array, is_scored: Array, lateral_um: float | None
) -> Array:
    """Return `Score.patches`, for the patches in which at least half the A-scans are scored."""
    spans = [slice(round(patch.left), round(patch.right)) for patch in estimate.patches]
    if not spans:
        count = max(1, round(len(label) / (PATCH_UM / lateral_um if lateral_um else PATCH_PX)))
        spans = [
            slice(len(label) * index // count, len(label) * (index + 1) // count)
            for index in range(count)
        ]
    means = [
        (label[span][is_scored[span]].mean(), estimate.thickness[0, span][is_scored[span]].mean())
        for span in spans
        if is_scored[span].mean() >= 0.5
    ]
    return np.array(means, float).reshape(-1, 2)
