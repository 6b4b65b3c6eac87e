"""Evaluate an estimator against labelled scans, with the metrics of Zheng et al. and Rong et al."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from choroidkit.analysis.step_factory import StepSet
from choroidkit.data.arrays import Array, Row
from choroidkit.data.rows import normalise_row
from choroidkit.errors import UsageError
from choroidkit.inputs.manifest import LabelledBScan, ManifestRow, read_manifest
from choroidkit.io.csv_writer import save_csv
from choroidkit.io.output_directory import OutputDirectory, lock_output_directory
from choroidkit.planning.job_updates import build_validated_steps
from choroidkit.plugin.registry import get_registry
from choroidkit.plugin.runtime import Runtime
from choroidkit.plugin.steps import Estimator, Quantifier
from choroidkit.settings.keywords import parse_keywords
from choroidkit.settings.processing_config import ProcessingConfig
from choroidkit.study.evaluation.comparison import DEFAULT_MEASURES
from choroidkit.study.evaluation.scoring import Score, score_example
from choroidkit.study.stats.agreement import (
    AGREEMENT_SCALES,
    IntervalScale,
    PairedMeasurements,
    build_statistic_rows,
    compute_agreement_rows,
    compute_auroc,
)

ERROR_BIN_EDGES_UM = (0, 20, 50, 80, np.inf)
LARGE_ERROR_UM = 50.0
# Enough A-scans for a stable median or AUROC, and few enough for a fast jackknife.
_MAX_POOLED_COLUMNS = 6000


def evaluate(
    manifest: str | os.PathLike[str],
    *,
    split: str | None = None,
    choroid_label: str | None = None,
    out: str | os.PathLike[str] | None = None,
    runtime: Runtime | None = None,
    **settings: Any,
) -> list[Row]:
    """Score a method against the labels of a manifest.

    Args:
        manifest: A table of images and their labels.
        split: The split to score, or `all`; by default `val` and `test` if there are any.
        choroid_label: The choroid's value or colour, in masks that have several labels.
        out: An output directory for the tables and plots.
        runtime: The device and the thread count.
        settings: The command's flags, such as `method` and `weights`.

    Returns:
        One row for each measure and statistic, with its 95% interval.

    Raises:
        UsageError: If `manifest`, an image or a setting is invalid, `split` has no rows, or only
            some images have a pixel size.
    """
    request, runtime = parse_keywords(settings, quantify=False), runtime or Runtime()
    estimator = build_validated_steps(request.config, (), runtime).estimator
    steps = _build_scoring_steps(estimator, request.config)
    manifest_rows = _select_split(
        read_manifest(Path(manifest), request.read_options, choroid_label), split
    )
    if out:
        OutputDirectory(Path(out), "evaluate").check_writable(["evaluation.csv", "b-scans.csv"])
    serial_runtime = replace(runtime, threads=1, on_progress=None)
    scores = runtime.map(
        lambda row: score_example(row.load(), steps, serial_runtime), manifest_rows
    )
    unscaled = [score.name for score in scores if not score.axial_um]
    if 0 < len(unscaled) < len(scores):
        raise UsageError(
            f"{manifest}: {unscaled[0]} has no pixel size but others do; give axial_um for all"
        )
    rows = _compute_statistic_rows(scores)
    if out:
        with lock_output_directory(Path(out), "evaluate") as output_directory:
            _save_evaluation(output_directory, rows, scores, steps.estimator.name)
    return rows


def score(estimator: Estimator, examples: Sequence[LabelledBScan], runtime: Runtime) -> list[Row]:
    """Score `estimator` against labelled B-scans that are already in memory.

    Args:
        estimator: An instance of the method.
        examples: The B-scans with their labels.
        runtime: The device and the thread count.

    Returns:
        The same rows as `evaluate`.

    Raises:
        UsageError: If an example cannot be analysed.
    """
    steps = _build_scoring_steps(estimator, ProcessingConfig())
    return _compute_statistic_rows([score_example(example, steps, runtime) for example in examples])


def _build_scoring_steps(estimator: Estimator, config: ProcessingConfig) -> StepSet:
    """Return `estimator` with no cross-check, and with CVI if it gives boundaries."""
    cvi_quantifier = get_registry().find_name(
        Quantifier, lambda step: any(column.name == "cvi" for column in step.columns)
    )
    quantifiers = [cvi_quantifier] if cvi_quantifier and "boundaries" in estimator.gives else []
    changes = {"method": estimator.name, "cross_check": False, "quantifiers": quantifiers}
    return StepSet(config.with_changes(changes), [estimator])


def _select_split(rows: list[ManifestRow], split: str | None) -> list[ManifestRow]:
    available = {row.split for row in rows}
    requested = {split} if split else (available & {"val", "test"} or available)
    selected_rows = [row for row in rows if split == "all" or row.split in requested]
    if not selected_rows:
        names = ", ".join(sorted(filter(None, available))) or "none"
        raise UsageError(
            f"{rows[0].row.table.path}: no row is in the split '{split}'; it has: {names}"
        )
    return selected_rows


def _pair_measurements(scores: Sequence[Score]) -> dict[str, PairedMeasurements]:
    """Return the (label, estimate) pairs of each measure that has any."""
    unit = "um" if all(score.axial_um for score in scores) else "px"
    subjects = [score.subject for score in scores]
    patches = np.concatenate(
        [score.patches * (score.axial_um if unit == "um" else 1) for score in scores]
    )
    pairs_by_measure = {
        name: PairedMeasurements.from_complete_cases(
            [score.label_row.get(name) for score in scores],
            [score.estimate_row.get(name) for score in scores],
            subjects,
        )
        for name in (f"thickness_{unit}", *DEFAULT_MEASURES[1:])
    }
    patch_subjects = np.repeat(subjects, [len(score.patches) for score in scores])
    pairs_by_measure[f"patch_thickness_{unit}"] = PairedMeasurements(
        patches[:, 0], patches[:, 1], patch_subjects
    )
    return {name: pairs for name, pairs in pairs_by_measure.items() if len(pairs.first)}


def _compute_statistic_rows(scores: Sequence[Score]) -> list[Row]:
    subjects = np.array([score.subject for score in scores])
    measured, labelled = np.array([(len(score.errors), score.labelled_count) for score in scores]).T
    rows = build_statistic_rows(
        "columns",
        subjects,
        lambda indices: {"coverage": measured[indices].sum() / labelled[indices].sum()},
        IntervalScale.PROPORTION,
    )
    rows += build_statistic_rows(
        "b_scans",
        subjects,
        lambda indices: {"coverage": (measured[indices] > 0).mean()},
        IntervalScale.PROPORTION,
    )
    for name, pairs in _pair_measurements(scores).items():
        rows += compute_agreement_rows(name, pairs)
    scores = [score for score in scores if len(score.errors)]
    if not scores:
        return rows
    rows += _compute_tolerance_rows(
        "thickness_px", [score.errors.mean(keepdims=True) for score in scores], scores
    )
    rows += _compute_tolerance_rows(
        "patch_thickness_px", [np.diff(score.patches).ravel() for score in scores], scores
    )
    if all(score.boundary_errors for score in scores):
        rows += _compute_segmentation_rows(scores)
    if all(np.isfinite(score.covered).all() for score in scores):
        rows += _compute_interval_rows(scores)
    return rows


def _repeat_subjects(scores: Sequence[Score], counts: Sequence[int] | int = 1) -> Array:
    return np.repeat([score.subject for score in scores], counts)


def _compute_tolerance_rows(
    measure: str, errors_px: Sequence[Array], scores: Sequence[Score]
) -> list[Row]:
    """Return the fractions of `errors_px`, one array for each score, within 5, 10 and 15 px."""
    magnitudes = np.abs(np.concatenate(errors_px))

    def compute_fractions(indices: Array) -> dict[str, float]:
        return {
            f"within_{limit}_px": (magnitudes[indices] <= limit).mean() for limit in (5, 10, 15)
        }

    subjects = _repeat_subjects(scores, list(map(len, errors_px)))
    return build_statistic_rows(measure, subjects, compute_fractions, IntervalScale.PROPORTION)


def _pool_columns(scores: Sequence[Score], values: Sequence[Array]) -> tuple[Array, Array]:
    """Concatenate the per-A-scan `values` of all scores, and return them with their subjects.

    Both arrays are subsampled to about `_MAX_POOLED_COLUMNS` elements.
    """
    pooled = np.concatenate(values)
    step = max(1, len(pooled) // _MAX_POOLED_COLUMNS)
    return pooled[::step], _repeat_subjects(scores, list(map(len, values)))[::step]


def _compute_segmentation_rows(scores: Sequence[Score]) -> list[Row]:
    """Return the Dice coefficient, and the errors of BM and the CSI."""
    dice = np.array([score.dice for score in scores])
    rows = build_statistic_rows(
        "choroid",
        _repeat_subjects(scores),
        lambda indices: {"dice": dice[indices].mean()},
        IntervalScale.LINEAR,
    )
    is_in_um = all(score.axial_um for score in scores)
    for boundary in ("bm", "csi"):
        errors = [
            score.boundary_errors[boundary] * (score.axial_um or 1 if is_in_um else 1)
            for score in scores
        ]
        measure = f"{boundary}_{'um' if is_in_um else 'px'}"
        rows += _compute_boundary_rows(measure, errors, scores, is_in_um)
    return rows


def _compute_boundary_rows(
    measure: str, errors: Sequence[Array], scores: Sequence[Score], is_in_um: bool
) -> list[Row]:
    """Return the statistics of one boundary from `errors`, one per-A-scan array for each score."""
    absolute, signed = np.array([(np.abs(error).mean(), error.mean()) for error in errors]).T

    def compute_mean_errors(indices: Array) -> dict[str, float]:
        return {"mae": absolute[indices].mean(), "mean_error": signed[indices].mean()}

    def compute_bin_fractions(indices: Array) -> dict[str, float]:
        return {
            f"share_{low}_to_{high}_um".replace("_to_inf", "_or_more"): (
                (absolute[indices] >= low) & (absolute[indices] < high)
            ).mean()
            for low, high in itertools.pairwise(ERROR_BIN_EDGES_UM if is_in_um else ())
        }

    column_errors, column_subjects = _pool_columns(scores, list(map(np.abs, errors)))
    subjects = _repeat_subjects(scores)
    rows = build_statistic_rows(measure, subjects, compute_mean_errors, AGREEMENT_SCALES)
    rows += build_statistic_rows(measure, subjects, compute_bin_fractions, IntervalScale.PROPORTION)
    return rows + build_statistic_rows(
        measure,
        column_subjects,
        lambda indices: {"median_column_error": float(np.median(column_errors[indices]))},
        IntervalScale.LINEAR,
    )


def _compute_interval_rows(scores: Sequence[Score]) -> list[Row]:
    """Return how often the intervals cover the label, and how well their width predicts error."""
    covered, counts = np.array([(score.covered.sum(), len(score.covered)) for score in scores]).T
    subjects = _repeat_subjects(scores)
    rows = build_statistic_rows(
        "columns",
        subjects,
        lambda indices: {"interval_holds": covered[indices].sum() / counts[indices].sum()},
        IntervalScale.PROPORTION,
    )
    low, high = (
        np.array([score.estimate_row[f"thickness_{bound}_px"] for score in scores], float)
        for bound in ("low", "high")
    )
    label = np.array([score.label_row["thickness_px"] for score in scores], float)
    is_covered = (low <= label) & (label <= high)
    rows += build_statistic_rows(
        "b_scans",
        subjects,
        lambda indices: {"interval_holds": is_covered[indices].mean()},
        IntervalScale.PROPORTION,
    )
    if all(score.axial_um for score in scores):
        values_um = [
            np.stack([score.half_widths, np.abs(score.errors)], 1) * (score.axial_um or 1)
            for score in scores
        ]
        pooled, column_subjects = _pool_columns(scores, values_um)
        widths, is_large = pooled[:, 0], pooled[:, 1] > LARGE_ERROR_UM
        rows += build_statistic_rows(
            "columns",
            column_subjects,
            lambda indices: {"auroc_over_50_um": compute_auroc(widths[indices], is_large[indices])},
            IntervalScale.PROPORTION,
        )
    return rows


def _save_evaluation(
    directory: OutputDirectory, rows: Sequence[Row], scores: Sequence[Score], method: str
) -> None:
    from choroidkit.figures.agreement import save_agreement_plot

    save_csv(directory, "evaluation.csv", list(rows[0]), rows)
    bscan_rows = []
    for score in scores:
        row: Row = {
            "image": score.name,
            "subject": score.subject,
            "coverage": len(score.errors) / max(1, score.labelled_count),
            "reason": score.reason,
            "dice": score.dice,
        }
        for name in ("thickness_px", *DEFAULT_MEASURES):
            row |= {f"label_{name}": score.label_row.get(name), name: score.estimate_row.get(name)}
        bscan_rows.append(normalise_row(row))
    save_csv(directory, "b-scans.csv", list(bscan_rows[0]), bscan_rows)
    for name, pairs in _pair_measurements(scores).items():
        with directory.create_file(f"plots/{name}.png") as path:
            save_agreement_plot(path, name, pairs.first, pairs.second, "label", method)
    directory.remove_stale()
