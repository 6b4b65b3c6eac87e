"""Adapt a network's offsets and intervals to a laboratory's labels, without training."""

import logging
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from choroidkit import LabelledBScan, ManifestRow, Runtime, UsageError, file_hash
from choroidkit_estimators.networks import weights
from choroidkit_estimators.networks.specs import Calibration
from choroidkit_estimators.neural import NETWORK_ESTIMATORS, NetworkOptions
from choroidkit_training.calibration import fit_to_errors
from choroidkit_training.gain import MIN_SUBJECT_COUNT, WeightComparison
from choroidkit_training.scan_errors import ScanErrors, measure_errors

logger = logging.getLogger("choroidkit.training")

MIN_SCAN_COUNT = 10
# More scans would not move the offsets by a tenth of a pixel, and would take over a minute.
_MAX_SCAN_COUNT = 200
_MAX_FOLD_COUNT = 10


def calibrate_network(
    rows: Sequence[ManifestRow],
    method: str,
    initial_weights: Path | None,
    output_path: Path,
    runtime: Runtime,
    on_progress: Callable[[str, int, int], None],
) -> WeightComparison:
    """Write the weights with a new calibration to `output_path`.

    Returns:
        The errors before and after. Each subject's come from a fit that excluded that subject.

    Raises:
        UsageError: If `output_path` exists, or too few scans or subjects can be measured.
    """
    if output_path.exists():
        raise UsageError(f"{output_path}: exists already; move it away or choose another --out")
    estimator = NETWORK_ESTIMATORS[method](NetworkOptions(weights=initial_weights))
    estimator.check(runtime)
    manifest, rows = rows[0].row.table.path, _select_rows(rows)
    examples = _load_examples(rows, on_progress)
    scans = list(measure_errors(estimator, estimator.header.calibration, examples, runtime))
    subjects = sorted({scan.example.subject for scan in scans})
    if len(scans) < MIN_SCAN_COUNT or len(subjects) < MIN_SUBJECT_COUNT:
        raise UsageError(
            f"{manifest}: {len(scans)} of its {len(rows)} B-scan(s) to calibrate on were measured, "
            f"from {len(subjects)} subject(s); at least {MIN_SCAN_COUNT} from "
            f"{MIN_SUBJECT_COUNT} subjects are needed"
        )
    logger.info(
        f"Calibrating {method} on {len(scans)} of {len(rows)} B-scans, "
        f"from {len(subjects)} subjects."
    )
    calibration = _fit_convention(scans)
    network, header = weights.load_network(estimator.weights_path, method)
    provenance = header.provenance | {
        "calibrated": True,
        "calibrated_from": file_hash(estimator.weights_path),
        "calibration_b_scans": len(scans),
    }
    update = {"calibration": calibration, "provenance": provenance}
    weights.save_network(output_path, network, header.model_copy(update=update))
    logger.info(_describe_change(header.calibration, calibration, scans[0].bm_errors is not None))
    return WeightComparison(scans, list(_cross_validate(scans, subjects)))


def _select_rows(rows: Sequence[ManifestRow]) -> list[ManifestRow]:
    """Return the rows outside `val` and `test`, or a seeded sample if there are very many."""
    selected = [row for row in rows if row.split not in ("val", "test")]
    if held_out_count := len(rows) - len(selected):
        logger.info(f"Left out the {held_out_count} row(s) of `val` and `test`, for `evaluate`.")
    if len(selected) > _MAX_SCAN_COUNT:
        logger.info(f"A random {_MAX_SCAN_COUNT} of the {len(selected)} rows are enough.")
        indices = random.Random(0).sample(range(len(selected)), _MAX_SCAN_COUNT)
        selected = [selected[index] for index in sorted(indices)]
    return selected


def _load_examples(
    rows: Sequence[ManifestRow], on_progress: Callable[[str, int, int], None]
) -> Iterator[LabelledBScan]:
    for index, row in enumerate(rows):
        on_progress("B-scans", index, len(rows))
        example = row.load()
        if example.scan.geometry.axial_um is None:
            raise UsageError(
                f"{row.row.location}: {example.name} has no pixel height, and the offsets are in "
                "micrometres; give --axial-um, or a column axial_um"
            )
        yield example


def _fit_convention(scans: Sequence[ScanErrors]) -> Calibration:
    """Fit the offsets, and widen the intervals if they are too narrow for these labels.

    They are never narrowed: a few clear scans cannot show the rare large errors on faint ones.
    """
    current = scans[0].calibration
    fitted = fit_to_errors(scans, confidence=0.5)  # `current` already has a safety margin
    shift_um = fitted.thickness_offset_um - current.thickness_offset_um
    return fitted.model_copy(
        update={
            "column": max(fitted.column, current.column),
            "mean": max(fitted.mean, current.mean),
            "convention_offset_um": round(current.convention_offset_um + shift_um, 2),
        }
    )


def _cross_validate(scans: Sequence[ScanErrors], subjects: Sequence[str]) -> Iterator[ScanErrors]:
    """Yield each scan's errors under a calibration that was fitted on other subjects."""
    fold_count = min(_MAX_FOLD_COUNT, len(subjects))
    for fold in range(fold_count):
        held_out = set(subjects[fold::fold_count])
        calibration = _fit_convention(
            [scan for scan in scans if scan.example.subject not in held_out]
        )
        for scan in scans:
            if scan.example.subject in held_out:
                yield scan.with_calibration(calibration)


def _describe_change(old: Calibration, new: Calibration, has_boundaries: bool) -> str:
    thickness_um = old.thickness_offset_um - new.thickness_offset_um
    text = f"Thickness changes by {thickness_um:+.1f} um"
    if has_boundaries:
        bm_um, csi_um = new.offset_um - old.offset_um, old.csi_offset_um - new.csi_offset_um
        text += f": BM moves by {bm_um:+.1f} um and the CSI by {csi_um:+.1f} um, where + is deeper"
    return (
        f"{text}. Intervals are {new.column / old.column:.2f} times as wide for an A-scan, and "
        f"{new.mean / old.mean:.2f} times for a mean."
    )
