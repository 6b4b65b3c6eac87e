"""Compare two sets of weights on the same labelled scans, and decide whether the gain is real."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from choroidkit import Array, Row
from choroidkit_training.scan_errors import ScanErrors

# A smaller reduction of an error is under a third of a pixel on any device.
_MIN_GAIN_UM = 0.5
MIN_SUBJECT_COUNT = 3
# New weights may measure this fraction fewer A-scans. Beyond it, their errors are not comparable.
_MAX_COVERAGE_LOSS = 0.1
_THICKNESS = "thickness_um"


@dataclass(frozen=True)
class Gain:
    """The mean absolute error of one measure in um, and the 95% interval of its reduction."""

    measure: str
    before: float
    after: float
    low: float
    high: float

    @property
    def is_real(self) -> bool:
        return self.low > 0 and self.before - self.after >= _MIN_GAIN_UM


class WeightComparison:
    """The errors of the old and the new weights, over the scans that both measured.

    Subjects are the independent units, and each counts once.
    """

    def __init__(self, before: Sequence[ScanErrors], after: Sequence[ScanErrors]) -> None:
        after_by_example = {id(scan.example): scan for scan in after}
        self._pairs_by_subject: dict[str, list[tuple[ScanErrors, ScanErrors]]] = defaultdict(list)
        for old in before:
            if new := after_by_example.get(id(old.example)):
                self._pairs_by_subject[old.example.subject].append((old, new))
        before_count, after_count = (
            sum(len(scan.errors) for scan in scans) for scans in (before, after)
        )
        self._coverage_loss = 1 - after_count / max(1, before_count)
        self.gains: list[Gain] = []
        if self._pairs_by_subject:
            has_boundaries = before[0].bm_errors is not None
            names = _ERROR_FUNCTIONS if has_boundaries else [_THICKNESS]
            self.gains = [self._compute_gain(name) for name in names]

    @property
    def rows(self) -> list[Row]:
        """A row for each error, then one for the coverage of the A-scans' intervals."""
        rows = [
            _build_row(gain.measure, "mae", gain.before, gain.after, gain.low, gain.high)
            for gain in self.gains
        ]
        if rows:
            before, after = self._average_by_subject(_compute_interval_coverage).mean(0)
            rows.append(_build_row("columns", "interval_holds", before, after))
        return rows

    @property
    def is_gain_real(self) -> bool:
        return len(self._pairs_by_subject) >= MIN_SUBJECT_COUNT and not self._find_objection()

    def describe_verdict(self) -> str:
        if (subject_count := len(self._pairs_by_subject)) < MIN_SUBJECT_COUNT:
            return f"{subject_count} subject(s) are too few to tell whether the gain is real."
        if objection := self._find_objection():
            return f"The gain is not real: {objection}. Keep the weights that you started from."
        best = next(gain for gain in self.gains if gain.is_real)
        return (
            f"The gain is real: the mean error of {best.measure} falls from {best.before:.1f} to "
            f"{best.after:.1f} (by {best.low:.1f} to {best.high:.1f}, with 95% confidence)."
        )

    def _find_objection(self) -> str | None:
        if self._coverage_loss > _MAX_COVERAGE_LOSS:
            return f"the new weights measure {self._coverage_loss:.0%} fewer A-scans"
        thickness = self.gains[0]
        if thickness.after - thickness.before >= _MIN_GAIN_UM:
            return (
                f"the thickness error rises from {thickness.before:.1f} to {thickness.after:.1f} um"
            )
        if not any(gain.is_real for gain in self.gains):
            return "no error falls by more than chance would explain"
        return None

    def _compute_gain(self, measure: str) -> Gain:
        errors = self._average_by_subject(_ERROR_FUNCTIONS[measure])
        reductions, half_width = errors[:, 0] - errors[:, 1], np.nan
        if len(errors) > 1:
            half_width = stats.t.ppf(0.975, len(errors) - 1) * stats.sem(reductions)
        before, after = errors.mean(0).tolist()
        return Gain(
            measure, before, after, before - after - half_width, before - after + half_width
        )

    def _average_by_subject(self, compute_value: Callable[[ScanErrors], float]) -> Array:
        """Return an array of shape (subjects, 2): each subject's mean before and after."""
        return np.array(
            [
                np.mean([[compute_value(scan) for scan in pair] for pair in pairs], 0)
                for pairs in self._pairs_by_subject.values()
            ]
        )


def _compute_bm_error(scan: ScanErrors) -> float:
    assert scan.bm_errors is not None
    return float(np.abs(scan.bm_errors).mean())


def _compute_csi_error(scan: ScanErrors) -> float:
    assert scan.bm_errors is not None
    return float(np.abs(scan.bm_errors + scan.errors).mean())


def _compute_interval_coverage(scan: ScanErrors) -> float:
    return float((np.abs(scan.errors) <= scan.half_widths).mean())


_ERROR_FUNCTIONS: dict[str, Callable[[ScanErrors], float]] = {
    _THICKNESS: lambda scan: abs(float(scan.errors.mean())),
    "bm_um": _compute_bm_error,
    "csi_um": _compute_csi_error,
}


def _build_row(
    measure: str,
    statistic: str,
    before: float,
    after: float,
    gain_low: float = np.nan,
    gain_high: float = np.nan,
) -> Row:
    values = {"before": before, "after": after, "gain_low": gain_low, "gain_high": gain_high}
    rounded = {
        name: None if np.isnan(value) else round(float(value), 2) for name, value in values.items()
    }
    return {"measure": measure, "statistic": statistic, **rounded}
