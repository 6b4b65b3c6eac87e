"""Run an estimator on a scan, validate its output, and cross-check it."""

from dataclasses import replace

import numpy as np

from choroidkit.data import issue_types
from choroidkit.data.arrays import Array
from choroidkit.data.estimate import Estimate, Fovea
from choroidkit.data.issue_types import classify_error
from choroidkit.data.scan import Scan
from choroidkit.errors import DeclinedError
from choroidkit.plugin.registry import wrap_plugin_errors
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Estimator
from choroidkit.quality.signal_quality import compute_signal_quality_db
from choroidkit.surface.grid import get_approximate_pixel_um

CROSS_CHECK_FRAMES = 8
# On good scans, two methods differ by less than this fraction of the thickness plus this many um.
CROSS_CHECK_TOLERANCE = (0.12, 12.0)
# If the pixel height is unknown, this fraction of the thickness replaces the margin in um.
_UNSCALED_TOLERANCE = 0.06
# A rough cross-check suffices if its difference is under this fraction of the tolerance.
_ROUGH_CHECK_FRACTION = 0.6


def estimate_scan(
    scan: Scan, estimator: Estimator, runtime: Runtime, checker: Estimator | None = None
) -> Estimate:
    """Run `estimator` on `scan`, and cross-check a sample of frames with `checker`.

    If the estimator abstains, the estimate is all NaN and has the reason in `doubts`.
    """
    estimate = _run_estimator(estimator, scan, runtime)
    estimate = replace(
        estimate, figures={**estimate.figures, "signal_quality_db": compute_signal_quality_db(scan)}
    )
    if checker is None or not estimate.measured.any():
        return estimate
    frames = scan.frames.spread(CROSS_CHECK_FRAMES)
    sample, silent_runtime = scan.select(frames), replace(runtime, on_progress=None)
    # The checker does not follow a laboratory's convention, so compare without that offset.
    offset_um = estimator.get_convention_offset_um() - checker.get_convention_offset_um()
    thickness = estimate.thickness[frames] + offset_um / get_approximate_pixel_um(scan)[0]
    for is_rough in (True, False):
        second = _run_estimator(checker, sample, silent_runtime, is_rough)
        difference, tolerance = _compare_thickness(thickness, second, scan)
        if abs(difference) < _ROUGH_CHECK_FRACTION * tolerance:
            break
    return _attach_cross_check(estimate, difference, tolerance, scan, checker.name)


def validate_estimate(estimate: object, scan: Scan, estimator: Estimator) -> None:
    """Raise `ValueError` unless `estimate` is a valid output of `estimator` for `scan`."""
    if not isinstance(estimate, Estimate):
        raise ValueError(f"estimate() returned {type(estimate).__name__}, not an Estimate")
    frame_count, _, column_count = scan.frames.shape
    for name, values in estimate.arrays().items():
        if np.shape(values) != (frame_count, column_count):
            raise ValueError(
                f"{name} has shape {np.shape(values)}, not {(frame_count, column_count)}"
            )
        if np.isinf(values).any():
            raise ValueError(f"{name} holds infinite values")
    if (estimate.thickness < 0).any():
        raise ValueError("thickness is negative")
    if "boundaries" in estimator.gives:
        if estimate.bm is None or estimate.csi is None:
            raise ValueError("it declares boundaries, but bm or csi is missing")
        if not np.allclose(
            estimate.csi - estimate.bm, estimate.thickness, atol=0.01, equal_nan=True
        ):
            raise ValueError("thickness is not csi - bm")
    fovea = estimate.fovea
    if fovea and not (0 <= fovea.frame < frame_count and 0 <= fovea.column <= column_count):
        raise ValueError("the fovea lies outside the scan")


def _run_estimator(
    estimator: Estimator, scan: Scan, runtime: Runtime, is_rough: bool = False
) -> Estimate:
    try:
        with wrap_plugin_errors(estimator):
            estimate = (estimator.estimate_roughly if is_rough else estimator.estimate)(
                scan, runtime
            )
            validate_estimate(estimate, scan, estimator)
    except DeclinedError as error:
        return Estimate(scan.blank(), doubts=(classify_error(error),))
    fovea = estimate.fovea
    return replace(
        estimate, fovea=fovea and Fovea(int(fovea.frame), float(fovea.column), fovea.source)
    )


def _compare_thickness(first_thickness: Array, second: Estimate, scan: Scan) -> tuple[float, float]:
    """Return the mean of `second.thickness - first_thickness` and its tolerance, in pixels.

    Both are NaN if no A-scan was measured by both methods.
    """
    overlap = np.isfinite(first_thickness) & second.measured
    # A patch has one value, so it can only be compared where nearly all of it was measured.
    for patch in second.patches:
        patch_index = np.s_[patch.frame, round(patch.left) : round(patch.right)]
        overlap[patch_index] &= overlap[patch_index].mean() > 0.8
    if not overlap.any():
        return np.nan, np.nan
    thickness, axial_um = float(first_thickness[overlap].mean()), scan.geometry.axial_um
    fraction, margin_um = CROSS_CHECK_TOLERANCE
    margin = margin_um / axial_um if axial_um else _UNSCALED_TOLERANCE * thickness
    # The tolerance is at least the half-width of the second method's interval.
    high = second.thickness if second.thickness_high is None else second.thickness_high
    half_width = second.shared_error * float(np.nan_to_num(high - second.thickness)[overlap].mean())
    difference = float(second.thickness[overlap].mean()) - thickness
    return difference, max(fraction * thickness + margin, half_width)


def _attach_cross_check(
    estimate: Estimate, difference: float, tolerance: float, scan: Scan, checker_name: str
) -> Estimate:
    issues, axial_um = estimate.doubts, scan.geometry.axial_um
    if abs(difference) > tolerance:
        text = f"{difference * axial_um:+.0f} um" if axial_um else f"{difference:+.0f} px"
        issue = issue_types.CROSS_CHECK_DIFFERS.create(method=checker_name, difference=text)
        issues = (*issues, issue)
    elif np.isnan(difference):
        issues = (*issues, issue_types.CROSS_CHECK_MISSING.create(method=checker_name))
    metrics = {"cross_check_px": None if np.isnan(difference) else difference}
    return replace(estimate, doubts=issues, figures=estimate.figures | metrics)
