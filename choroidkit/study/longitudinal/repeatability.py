"""The within-visit variability of repeat scans, and the change intervals derived from it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from choroidkit.data.arrays import Row
from choroidkit.data.issues import Status
from choroidkit.data.rows import normalise_row
from choroidkit.study.longitudinal.visit_change import CHANGE_COEFFICIENT
from choroidkit.study.measures import get_change_column_name

REPEAT_SCANS_BASIS = "this study's repeat scans"
SIMULATED_RESCANS_BASIS = "real scans rescanned in software"
# With fewer degrees of freedom, the within-visit standard deviation is too imprecise to use.
MIN_DEGREES_OF_FREEDOM = 5
_Z_90, _Z_95 = 1.645, 1.96

# A method and a scan pattern. Repeat scans are pooled within one protocol.
ScanProtocol = tuple[str, str]
# A protocol, a region and a measure.
_MeasureKey = tuple[ScanProtocol, str, str]


class Repeatability:
    """Pools the within-visit variance. Call `add` for every visit, and then `pool`."""

    def __init__(self) -> None:
        # Each visit's sum of squares and degrees of freedom.
        self._visits: dict[_MeasureKey, dict[Hashable, tuple[float, int]]] = defaultdict(dict)
        # The pooled standard deviation and its degrees of freedom.
        self._pooled: dict[_MeasureKey, tuple[float, int]] = {}
        # For each protocol and region, the half-widths of intervals based on simulated rescans.
        self._half_widths: dict[tuple[ScanProtocol, str], list[float]] = defaultdict(list)

    def add(
        self,
        protocol: ScanProtocol,
        region: str,
        measure: str,
        visit: Hashable,
        values: Sequence[float],
    ) -> None:
        if len(values) > 1:
            sum_of_squares = float(np.var(values) * len(values))
            self._visits[protocol, region, measure][visit] = sum_of_squares, len(values) - 1

    def pool(self) -> None:
        for key, visits in self._visits.items():
            sum_of_squares, degrees_of_freedom = np.sum(list(visits.values()), axis=0)
            if degrees_of_freedom >= MIN_DEGREES_OF_FREEDOM and sum_of_squares > 0:
                within_sd = math.sqrt(sum_of_squares / degrees_of_freedom)
                self._pooled[key] = within_sd, int(degrees_of_freedom)

    def with_intervals(self, protocol: ScanProtocol, row: Row, measures: Sequence[str]) -> Row:
        """Return `row` with a 90% interval for each of `measures` that has a pooled variance.

        For the thickness, this replaces the interval that is based on simulated rescans.
        """
        from scipy import special

        region, high = str(row["region"]), row.get("change_high_um")
        row = row | {"interval_source": SIMULATED_RESCANS_BASIS if high is not None else None}
        for measure in measures:
            change = row.get(get_change_column_name(measure))
            pooled = self._pooled.get((protocol, region, measure))
            if isinstance(change, float) and pooled:
                within_sd, degrees_of_freedom = pooled
                variance_factor = 1 / int(row["baseline_scans"] or 1) + 1 / int(row["scans"] or 1)
                t_quantile = special.stdtrit(degrees_of_freedom, 0.95)
                half_width = t_quantile * within_sd * math.sqrt(variance_factor)
                # Repeat scans cannot reveal an error that is proportional to the true change.
                half_width = math.hypot(half_width, CHANGE_COEFFICIENT * change)
                row |= {get_change_column_name(measure, "low"): change - half_width}
                row |= {get_change_column_name(measure, "high"): change + half_width}
                row |= {"interval_source": REPEAT_SCANS_BASIS} if measure == "thickness_um" else {}
        if row["interval_source"] == SIMULATED_RESCANS_BASIS and row["status"] == Status.OK:
            half_width = float(high or 0) - float(row["change_um"] or 0)
            self._half_widths[protocol, region].append(half_width)
        return row

    def iter_rows(self) -> Iterator[Row]:
        """Yield the rows of `repeatability.csv`."""
        for key, (within_sd, degrees_of_freedom) in self._pooled.items():
            yield _build_row(key, within_sd, degrees_of_freedom, REPEAT_SCANS_BASIS)
        for (protocol, region), half_widths in self._half_widths.items():
            key = protocol, region, "thickness_um"
            within_sd = float(np.median(half_widths)) / _Z_90 / math.sqrt(2)
            yield _build_row(key, within_sd, None, SIMULATED_RESCANS_BASIS)


def _build_row(
    key: _MeasureKey, within_sd: float, degrees_of_freedom: int | None, basis: str
) -> Row:
    (method, pattern), region, measure = key
    return normalise_row(
        {
            "method": method,
            "pattern": pattern,
            "region": region,
            "measure": measure,
            "within_sd": within_sd,
            # The 95% limit of the difference between two single scans.
            "smallest_detectable_change": _Z_95 * math.sqrt(2) * within_sd,
            "degrees_of_freedom": degrees_of_freedom,
            "source": basis,
        }
    )
