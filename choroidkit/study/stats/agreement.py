"""Agreement statistics for paired measurements, with intervals clustered by subject."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from choroidkit.data.arrays import Array, Row
from choroidkit.data.rows import normalise_row
from choroidkit.study.stats.jackknife import (
    compute_half_width,
    compute_standard_error,
    compute_t_quantile,
)

# With more subjects than this, each jackknife replicate omits a block of several subjects.
MAX_JACKKNIFE_BLOCKS = 200


class IntervalScale(Enum):
    """The scale on which a statistic's interval is computed, so that it stays within its range."""

    LINEAR = auto()
    LOG = auto()  # for a positive statistic
    FISHER_Z = auto()  # for a correlation, from -1 to 1
    PROPORTION = auto()  # from 0 to 1


AGREEMENT_SCALES = {
    "mae": IntervalScale.LOG,
    "mean_error": IntervalScale.LINEAR,
    "sd_of_error": IntervalScale.LOG,
    "lower_limit": IntervalScale.LINEAR,
    "upper_limit": IntervalScale.LINEAR,
    "pearson_r": IntervalScale.FISHER_Z,
    "icc_1_1": IntervalScale.FISHER_Z,
    "icc_2_1": IntervalScale.FISHER_Z,
    "icc_3_1": IntervalScale.FISHER_Z,
    "cov": IntervalScale.LOG,
}


@dataclass(frozen=True)
class PairedMeasurements:
    """Two measurements of each item, and the item's subject. All arrays have shape (item,)."""

    first: Array
    second: Array
    subjects: Array

    @classmethod
    def from_complete_cases(
        cls, first: Sequence[object], second: Sequence[object], subjects: Sequence[str]
    ) -> "PairedMeasurements":
        """Keep only the items that are finite in both `first` and `second`."""
        values = np.array([first, second], float).reshape(2, -1)
        is_complete = np.isfinite(values).all(0)
        values = values[:, is_complete]
        return cls(values[0], values[1], np.array(subjects, str)[is_complete])


def compute_icc(ratings: Array) -> dict[str, float]:
    """Return Shrout and Fleiss's three single-rating ICCs of `ratings`, shape (target, rater)."""
    target_count, rater_count = ratings.shape
    centred = ratings - ratings.mean()
    # `ss` is a sum of squares, and `ms` a mean square.
    target_ss = rater_count * (centred.mean(1) ** 2).sum()
    rater_ss = target_count * (centred.mean(0) ** 2).sum()
    error_ss = (centred**2).sum() - target_ss - rater_ss
    target_ms, rater_ms = target_ss / (target_count - 1), rater_ss / (rater_count - 1)
    error_ms = error_ss / ((target_count - 1) * (rater_count - 1))
    within_ms = (rater_ss + error_ss) / (target_count * (rater_count - 1))
    consistency_total = target_ms + (rater_count - 1) * error_ms
    return {
        "icc_1_1": (target_ms - within_ms) / (target_ms + (rater_count - 1) * within_ms),
        "icc_2_1": (target_ms - error_ms)
        / (consistency_total + rater_count * (rater_ms - error_ms) / target_count),
        "icc_3_1": (target_ms - error_ms) / consistency_total,
    }


def compute_agreement_statistics(first: Array, second: Array) -> dict[str, float]:
    """Return the agreement statistics by name. Differences are `second` minus `first`."""
    difference = second - first
    bias, standard_deviation = difference.mean(), difference.std(ddof=1)
    x, y = first - first.mean(), second - second.mean()
    return {
        "mae": np.abs(difference).mean(),
        "mean_error": bias,
        "sd_of_error": standard_deviation,
        "lower_limit": bias - 1.96 * standard_deviation,
        "upper_limit": bias + 1.96 * standard_deviation,
        "pearson_r": (x * y).sum() / np.sqrt((x * x).sum() * (y * y).sum()),
        **compute_icc(np.stack([first, second], axis=1)),
        "cov": np.sqrt((difference**2).mean() / 2) / np.mean([first, second]),
    }


def build_statistic_rows(
    measure: str,
    subjects: Array,
    compute_statistics: Callable[[Array], Mapping[str, float]],
    scales: IntervalScale | Mapping[str, IntervalScale],
) -> list[Row]:
    """Return a row for each statistic, with its 95% jackknife interval over subjects.

    Args:
        measure: The value of the rows' column `measure`.
        subjects: The subject of each item. With fewer than 3 subjects, the intervals are empty.
        compute_statistics: Returns the statistics, by name, of the items at the given indices.
        scales: The interval scale of all the statistics, or of each by name.
    """
    if not len(subjects):
        return []
    unique_subjects, subject_indices = np.unique(subjects, return_inverse=True)
    blocks = subject_indices % MAX_JACKKNIFE_BLOCKS
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # an undefined statistic is left empty
        values = compute_statistics(np.arange(len(subjects)))
        limits = np.full((2, len(values)), math.nan)
        if len(unique_subjects) > 2:
            replicates = [
                compute_statistics(np.flatnonzero(blocks != block)) for block in np.unique(blocks)
            ]
            for index, (name, value) in enumerate(values.items()):
                scale = scales if isinstance(scales, IntervalScale) else scales[name]
                limits[:, index] = _compute_interval(
                    scale, value, np.array([replicate[name] for replicate in replicates])
                )
    counts: Row = {"n": len(subjects), "subjects": len(unique_subjects)}
    return [
        normalise_row(
            {
                "measure": measure,
                "statistic": name,
                "value": float(value),
                "low": low,
                "high": high,
                **counts,
            }
        )
        for (name, value), (low, high) in zip(values.items(), limits.T, strict=True)
    ]


def _compute_interval(scale: IntervalScale, value: float, replicates: Array) -> Array:
    """Return the t interval of `value` from its jackknife `replicates`, symmetric on `scale`."""
    signs = np.array([-1, 1])
    if scale is IntervalScale.LOG and replicates.min() > 0:
        return value * np.exp(signs * compute_half_width(np.log(replicates)))
    if scale is IntervalScale.FISHER_Z and np.abs([value, *replicates]).max() < 1:
        return np.tanh(np.arctanh(value) + signs * compute_half_width(np.arctanh(replicates)))
    if scale is IntervalScale.PROPORTION:
        # Wilson's interval, with the effective sample size that gives the jackknife's error.
        error, t = compute_standard_error(replicates), signs * compute_t_quantile(len(replicates))
        size = value * (1 - value) / error**2 if error > 1e-9 else len(replicates)
        offsets = t * np.sqrt(value * (1 - value) / size + t**2 / 4 / size**2)
        return ((value + t**2 / 2 / size + offsets) / (1 + t**2 / size)).clip(0, 1)
    return value + signs * compute_half_width(replicates)


def compute_agreement_rows(measure: str, pairs: PairedMeasurements) -> list[Row]:
    """Return a row for each agreement statistic of `pairs`, and one for the paired t-test."""
    from scipy import stats

    rows = build_statistic_rows(
        measure,
        pairs.subjects,
        lambda indices: compute_agreement_statistics(pairs.first[indices], pairs.second[indices]),
        AGREEMENT_SCALES,
    )
    if not rows:
        return []
    # Test one mean difference for each subject, since a subject's scans are not independent.
    _, subject_indices = np.unique(pairs.subjects, return_inverse=True)
    means = np.bincount(subject_indices, pairs.second - pairs.first) / np.bincount(subject_indices)
    p_value = None
    if len(means) > 1 and means.std() > 0:
        test = stats.ttest_1samp(means, 0)
        p_value, (low, high) = test.pvalue, test.confidence_interval()
        # Widen the interval to include the test's, which differs if subjects' pair counts do.
        [bias] = (row for row in rows if row["statistic"] == "mean_error")
        if bias["low"] is not None and bias["high"] is not None:
            bias |= normalise_row(
                {"low": min(low, float(bias["low"])), "high": max(high, float(bias["high"]))}
            )
    return [
        *rows,
        normalise_row(
            rows[0] | {"statistic": "paired_t_p", "value": p_value, "low": None, "high": None}
        ),
    ]


def compute_auroc(scores: Array, is_positive: Array) -> float:
    """Return the probability that a positive item scores above a negative one, or NaN."""
    from scipy import stats

    if is_positive.all() or not is_positive.any():
        return math.nan
    test = stats.mannwhitneyu(scores[is_positive], scores[~is_positive], method="asymptotic")
    return float(test.statistic / is_positive.sum() / (~is_positive).sum())
