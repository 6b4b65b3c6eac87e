"""Means and group differences, with 95% intervals whose independent unit is the subject."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from choroidkit.data.arrays import Array
from choroidkit.study.stats.jackknife import CONFIDENCE_LEVEL, compute_half_width

WELCH_TEST, PAIRED_TEST = "Welch's t-test", "paired t-test"
CLUSTERED_TEST = "regression with errors clustered by subject"
# The minimum number of subjects in both groups to estimate the within-subject correlation.
_MIN_PAIRED_SUBJECTS = 3
BELL_MCCAFFREY_CITATION = (
    "Bell RM, McCaffrey DF. Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology. 2002;28(2):169-181."
)


class Difference(NamedTuple):
    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    test: str | None = None


def compute_subject_means(subjects: Array, values: Array) -> tuple[Array, Array]:
    """Return the unique `subjects`, and the mean of each one's rows of `values`."""
    unique_subjects, indices, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    sums = np.zeros((len(unique_subjects), *values.shape[1:]))
    np.add.at(sums, indices, values)
    return unique_subjects, (sums.T / counts).T


def compute_ci_half_width(subjects: Array, values: Array) -> float | None:
    """Return the half-width of the unweighted mean's 95% interval, or None below 2 subjects."""
    _, indices, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        return None
    # The jackknife interval equals Student's if all subjects have the same number of values.
    replicates = (values.sum() - np.bincount(indices, values)) / (len(values) - counts)
    return compute_half_width(replicates)


def compute_group_difference(
    subjects: Array, in_second: Array, values: Array, covariates: Array
) -> Difference:
    """Return the second group's mean minus the first's, from each subject's mean in each group.

    `subjects`, the boolean `in_second` and `values` have shape (sample,). `covariates` has shape
    (sample, covariate), and may have no columns.
    """
    from scipy import stats

    table = np.column_stack([values, covariates])
    (first_subjects, first_means), (second_subjects, second_means) = (
        compute_subject_means(subjects[mask], table[mask]) for mask in (~in_second, in_second)
    )
    group_sizes = len(first_subjects), len(second_subjects)
    paired_count = len(np.intersect1d(first_subjects, second_subjects))
    if covariates.shape[1] or 0 < paired_count < max(group_sizes):
        return _fit_clustered_regression(
            np.concatenate([first_subjects, second_subjects]),
            len(first_subjects),
            np.vstack([first_means, second_means]),
        )
    value = float(second_means[:, 0].mean() - first_means[:, 0].mean())
    if min(group_sizes) < 2:
        return Difference(value)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # raised if the variance is zero
        if paired_count:
            result = stats.ttest_rel(second_means[:, 0], first_means[:, 0])
        else:
            result = stats.ttest_ind(second_means[:, 0], first_means[:, 0], equal_var=False)
        low, high = result.confidence_interval(CONFIDENCE_LEVEL)
    return Difference(value, low, high, result.pvalue, PAIRED_TEST if paired_count else WELCH_TEST)


def _fit_clustered_regression(subjects: Array, first_count: int, table: Array) -> Difference:
    """Estimate the group effect, with Bell and McCaffrey's error and degrees of freedom.

    Both remain valid with few subjects. Each row of `table` has the response, then the covariates.
    Its first `first_count` rows are the first group.
    """
    from scipy import stats

    in_second = np.arange(len(table)) >= first_count
    covariates = table[:, 1:] - table[:, 1:].mean(0)
    covariates = covariates / np.abs(covariates).max(0, initial=1e-12)
    null_design = np.column_stack([np.ones(len(table)), covariates])
    design = np.column_stack([in_second, null_design])
    if np.linalg.matrix_rank(design) == np.linalg.matrix_rank(null_design):
        return Difference(math.nan)  # the group is collinear with the covariates
    _, subject_indices = np.unique(subjects, return_inverse=True)
    # Shape (subject, group, regressor + 1), with zeros where a subject is not in a group.
    clusters = np.zeros((subject_indices.max() + 1, 2, design.shape[1] + 1))
    clusters[subject_indices, in_second * 1] = np.column_stack([design, table[:, 0]])
    clusters = _whiten_clusters(clusters, np.bincount(subject_indices) == 2)
    blocks = clusters[..., :-1]
    gram_inverse, coefficients, residuals = _solve_least_squares(clusters)
    value = float(coefficients[0])
    if min(in_second.sum(), first_count) < 2 or len(table) <= np.linalg.matrix_rank(design):
        return Difference(value)
    leverages = blocks @ gram_inverse @ blocks.transpose(0, 2, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(np.eye(2) - leverages)
    inverse_roots = np.where(eigenvalues > 1e-9, eigenvalues.clip(1e-9) ** -0.5, 0)
    weights = np.einsum(
        "gij,gj,gkj,gk->gi", eigenvectors, inverse_roots, eigenvectors, blocks @ gram_inverse[0]
    )
    error = math.sqrt(((weights * residuals).sum(1) ** 2).sum())

    # Satterthwaite's degrees of freedom, tr(G)^2 / tr(G^2), without forming the matrix G.
    norms, projected = (weights**2).sum(1), np.einsum("gi,gip->gp", weights, blocks)
    fitted_norms = (projected @ gram_inverse * projected).sum(1)
    cross_product = gram_inverse @ projected.T @ projected
    trace_of_square = (
        (norms**2).sum()
        - 2 * (norms * fitted_norms).sum()
        + np.trace(cross_product @ cross_product)
    )
    if not (error > 0 and trace_of_square > 0):
        return Difference(value)
    degrees_of_freedom = (norms - fitted_norms).sum() ** 2 / trace_of_square
    low, high = stats.t.interval(CONFIDENCE_LEVEL, degrees_of_freedom, value, error)
    p_value = 2 * stats.t.sf(abs(value) / error, degrees_of_freedom)
    return Difference(value, low, high, p_value, CLUSTERED_TEST)


def _solve_least_squares(clusters: Array) -> tuple[Array, Array, Array]:
    """Return the pseudoinverse of X'X, the coefficients, and the residuals (subject, group).

    The last axis of `clusters` holds the regressors X, then the response.
    """
    design, response = clusters[..., :-1].reshape(-1, clusters.shape[2] - 1), clusters[..., -1]
    gram_inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    coefficients = gram_inverse @ design.T @ response.ravel()
    return gram_inverse, coefficients, response - clusters[..., :-1] @ coefficients


def _whiten_clusters(clusters: Array, is_paired: Array) -> Array:
    """Decorrelate the two rows of each paired subject, so that dropouts do not bias the effect."""
    residuals = _solve_least_squares(clusters)[2]
    variance = (residuals**2).sum() / (len(is_paired) + is_paired.sum() - 1)
    if is_paired.sum() < _MIN_PAIRED_SUBJECTS or not variance > 0:
        return clusters
    correlation = np.clip(1 - np.diff(residuals[is_paired]).var(ddof=1) / 2 / variance, 0, 0.9999)
    whitening = np.linalg.inv(np.linalg.cholesky([[1, correlation], [correlation, 1]]))
    return np.where(is_paired[:, None, None], whitening @ clusters, clusters)
