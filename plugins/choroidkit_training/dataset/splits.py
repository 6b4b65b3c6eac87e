"""Split a manifest by subject, so that no subject is in two splits."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from choroidkit import ManifestRow, UsageError

_HELD_OUT_FRACTION = 0.2


@dataclass(frozen=True)
class Splits:
    train: list[ManifestRow]
    # Calibrates the intervals, and decides early stopping.
    calibration: list[ManifestRow]
    # Used only for the reported metrics.
    held_out: list[ManifestRow]


def split_by_subject(rows: Sequence[ManifestRow], seed: int) -> Splits:
    """Use the manifest's splits, and sample any missing one from its training subjects."""
    subject_splits = {row.subject: row.split or "train" for row in rows}
    train_subjects = sorted(
        subject for subject, split in subject_splits.items() if split == "train"
    )
    if not train_subjects:
        raise UsageError(f"{rows[0].row.table.path}: no row is in the split 'train'")
    random.Random(seed).shuffle(train_subjects)
    split_size = max(1, round(_HELD_OUT_FRACTION * len(train_subjects)))
    required_splits = (
        ["val", "calibration"] if all(row.split is None for row in rows) else ["calibration"]
    )
    for split in required_splits:
        if split not in subject_splits.values() and len(train_subjects) > split_size:
            subject_splits |= {train_subjects.pop(): split for _ in range(split_size)}

    def select_rows(*split_names: str) -> list[ManifestRow]:
        return [row for row in rows if subject_splits[row.subject] in split_names]

    return Splits(
        select_rows("train"),
        select_rows("calibration"),
        select_rows("val", "test") or select_rows("calibration"),
    )
