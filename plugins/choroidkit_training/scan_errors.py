"""A network's errors against the labels of one B-scan."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from choroidkit import Array, DeclinedError, Estimator, LabelledBScan, Runtime
from choroidkit_estimators.networks.specs import Calibration
from choroidkit_estimators.pixel_size import estimate_pixel_size_um


@dataclass(frozen=True)
class ScanErrors:
    """Each array has a value in um for each A-scan that is labelled and has a visible CSI.

    Attributes:
        example: The labelled B-scan.
        calibration: The calibration that the errors and `half_widths` result from.
        errors: The estimated thickness minus the labelled one.
        bm_errors: The estimated depth of BM minus the labelled one; None without boundaries.
        half_widths: The half-width of each thickness's 90% interval.
    """

    example: LabelledBScan
    calibration: Calibration
    errors: Array
    bm_errors: Array | None
    half_widths: Array

    @property
    def uncertainties(self) -> Array:
        """The network's own predicted errors, before the calibration's factor."""
        return self.half_widths.clip(1e-3) / self.calibration.column

    @property
    def offset_um(self) -> float:
        """The change in `Calibration.offset_um` that would remove this scan's bias."""
        return float(self.errors.mean() if self.bm_errors is None else -self.bm_errors.mean())

    def with_calibration(self, calibration: Calibration) -> "ScanErrors":
        """Return the errors that `calibration` gives on the same A-scans, without inference."""
        bm_shift_um = calibration.offset_um - self.calibration.offset_um
        csi_shift_um = calibration.csi_offset_um - self.calibration.csi_offset_um
        return replace(
            self,
            calibration=calibration,
            errors=self.errors - bm_shift_um - csi_shift_um,
            bm_errors=None if self.bm_errors is None else self.bm_errors + bm_shift_um,
            half_widths=self.uncertainties * calibration.column,
        )


def measure_errors(
    estimator: Estimator,
    calibration: Calibration,
    examples: Iterable[LabelledBScan],
    runtime: Runtime,
) -> Iterator[ScanErrors]:
    """Yield the errors of each example that `estimator`, which has `calibration`, can measure."""
    for example in examples:
        try:
            estimate = estimator.estimate(example.scan, runtime)
        except DeclinedError:
            continue
        assert estimate.thickness_high is not None
        axial_um, _ = estimate_pixel_size_um(example.scan)
        errors = (estimate.thickness[0] - (example.csi - example.bm)) * axial_um
        is_known = np.isfinite(errors) & ~estimate.bridged[0]
        if is_known.any():
            bm = estimate.bm
            yield ScanErrors(
                example,
                calibration,
                errors[is_known],
                None if bm is None else (bm[0] - example.bm)[is_known] * axial_um,
                (estimate.thickness_high - estimate.thickness)[0, is_known] * axial_um,
            )
