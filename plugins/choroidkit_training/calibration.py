"""Fit a network's bias corrections and interval widths on labels excluded from training."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace

import numpy as np

from choroidkit import Array, Estimator, Frames, LabelledBScan, Runtime
from choroidkit_estimators.networks.specs import Calibration
from choroidkit_estimators.pixel_size import estimate_pixel_size_um
from choroidkit_training.scan_errors import ScanErrors, measure_errors
from choroidkit_training.simulation.snr_degradation import SNRDegradation, degrade_pixels

_COVERAGE = 0.9
# Errors of low-SNR scan means are heavy-tailed, so their intervals need a higher coverage.
_LOW_SNR_COVERAGE = 0.95
# Column errors are correlated, so a mean's interval is at least this fraction of a column's.
_MIN_SHARED_ERROR = 0.5
# Coverage must also be met separately for each device with at least this many scans.
_MIN_SCANS_PER_DEVICE = 8
_DEGRADATIONS = (
    SNRDegradation(1), SNRDegradation(0.5), SNRDegradation(0.25), SNRDegradation(0.15),
    SNRDegradation(1, averaged_frames=1), SNRDegradation(0.3, averaged_frames=1),
)  # fmt: skip


def fit_calibration(
    estimator: Estimator,
    current: Calibration,
    examples: Sequence[LabelledBScan],
    include_degraded: bool,
    runtime: Runtime,
) -> Calibration | None:
    """Return `current` refitted on `examples`, or None if fewer than 2 of them are measured.

    If `include_degraded` is True, the intervals must also cover SNR-degraded copies of the
    examples.
    """
    clear = list(measure_errors(estimator, current, examples, runtime))
    if len(clear) < 2:
        return None
    degraded_examples = _degrade_examples(examples if include_degraded else ())
    return fit_to_errors(
        clear, list(measure_errors(estimator, current, degraded_examples, runtime))
    )


def fit_to_errors(
    clear: Sequence[ScanErrors], degraded: Sequence[ScanErrors] = (), confidence: float = 0.975
) -> Calibration:
    """Fit the offsets on `clear`, which has at least 2 scans, and intervals that cover both sets.

    `confidence` is the probability that the A-scans' intervals are wide enough for new subjects.
    """
    current = clear[0].calibration
    # The axial pixel size identifies the device, and with it the source of the labels.
    by_device = defaultdict(list)
    for scan in clear:
        by_device[scan.example.scan.geometry.axial_um].append(scan)
    groups = [scans for scans in by_device.values() if len(scans) >= _MIN_SCANS_PER_DEVICE]
    groups = groups or [list(clear)]
    offset = float(np.mean([np.median([scan.offset_um for scan in group]) for group in groups]))
    csi_offset = float(np.mean([_estimate_csi_offset(group) for group in groups]))
    factors = [
        _fit_interval_factors(group, offset + csi_offset, _COVERAGE, confidence)
        for group in (clear, *groups)
    ]
    if degraded:
        factors.append(
            _fit_interval_factors(degraded, offset + csi_offset, _LOW_SNR_COVERAGE, confidence)
        )
    column_factor, mean_factor = np.max(factors, axis=0)
    return Calibration(
        offset_um=round(current.offset_um + offset, 2),
        csi_offset_um=round(current.csi_offset_um + csi_offset, 2),
        column=round(float(column_factor), 3),
        mean=round(float(max(mean_factor, _MIN_SHARED_ERROR * column_factor)), 3),
    )


def _estimate_csi_offset(scans: Sequence[ScanErrors]) -> float:
    """Return the mean CSI error, shrunk towards 0 by one standard error.

    CSI labels are noisy, so only the remainder is attributed to the labelling convention.
    """
    errors = np.array([scan.errors.mean() - scan.offset_um for scan in scans])
    standard_error = errors.std(ddof=1) / math.sqrt(len(errors))
    return math.copysign(max(0.0, abs(errors.mean()) - standard_error), errors.mean())


def _degrade_examples(examples: Sequence[LabelledBScan]) -> Iterator[LabelledBScan]:
    for example in examples:
        for degradation in _DEGRADATIONS if np.isfinite(example.csi - example.bm).any() else ():
            axial_um = estimate_pixel_size_um(example.scan)[0]
            seed = _format_seed(example.name, degradation)
            pixels = degrade_pixels(
                example.image, example.bm, example.csi, axial_um, degradation, seed
            )
            yield replace(example, scan=replace(example.scan, frames=Frames.of(pixels)))


def _format_seed(name: str, degradation: SNRDegradation) -> str:
    """Return the seed of a degraded copy. Any change to its text changes fitted calibrations."""
    snr, loss, frames, clear_range, blur, noise_range = astuple(degradation)
    return (
        f"{name} Fading(snr={snr}, loss_db_per_mm={loss}, averaged_frames={frames}, "
        f"clear_range_db={clear_range}, grain={blur}, noise_range={noise_range})"
    )


def _fit_interval_factors(
    scans: Sequence[ScanErrors], offset: float, mean_coverage: float, confidence: float
) -> tuple[float, float]:
    """Return the uncertainty multiples that cover the columns, and `mean_coverage` of the means."""
    ratios, mean_ratios = defaultdict(list), []
    for scan in scans:
        ratios[scan.example.subject].append(
            np.abs(scan.errors - offset)[::4] / scan.uncertainties[::4]
        )
        mean_ratios.append(abs((scan.errors - offset).mean()) / scan.uncertainties.mean())
    # The conformal rank, unlike the plain quantile, gives the nominal coverage with few scans.
    rank = min(len(mean_ratios), math.ceil(mean_coverage * (len(mean_ratios) + 1)))
    column_factor = _compute_quantile_bound(
        [np.concatenate(subject_ratios) for subject_ratios in ratios.values()], confidence
    )
    return column_factor, float(sorted(mean_ratios)[rank - 1])


def _compute_quantile_bound(by_subject: Sequence[Array], confidence: float) -> float:
    """Return the upper bootstrap bound, over subjects, of the _COVERAGE quantile.

    A small sample of subjects can underestimate the errors.
    """
    resamples = np.random.default_rng(0).integers(len(by_subject), size=(200, len(by_subject)))
    quantiles = [
        np.quantile(np.concatenate([by_subject[index] for index in resample]), _COVERAGE)
        for resample in resamples
    ]
    return float(np.quantile(quantiles, confidence))
