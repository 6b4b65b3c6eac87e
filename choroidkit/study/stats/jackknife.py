"""The delete-one jackknife, from which every interval over subjects is computed."""

import math

from choroidkit.data.arrays import Array

CONFIDENCE_LEVEL = 0.95


def compute_standard_error(replicates: Array) -> float:
    """Return a statistic's standard error from `replicates`, its values with each unit left out."""
    return math.sqrt(replicates.var() * (len(replicates) - 1))


def compute_t_quantile(replicate_count: int) -> float:
    """Return the half-width of a two-sided interval at `CONFIDENCE_LEVEL`, in standard errors."""
    from scipy import stats

    return float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, replicate_count - 1))


def compute_half_width(replicates: Array) -> float:
    """Return the half-width of the t interval, in the unit of `replicates`."""
    return compute_t_quantile(len(replicates)) * compute_standard_error(replicates)
