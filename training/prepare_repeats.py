"""Add the Cirrus repeat scans to a manifest of model labels.

    python training/prepare_repeats.py DATA

DATA holds `cirrus`, and `labels` with `manifest.csv`. This writes `labels/repeats.csv`, in which:

- the horizontal and the vertical line of a visit share a `repeat_group`;
- scans without a CSI label are included, with the shipped network's ILM, BM and fovea;
- three patients in ten are in the `calibration` split;
- the ILM is unlabelled near a macular hole, because the teachers interpolate across holes.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from prepare import load_greyscale
from teacher_labels import predict_labels

from choroidkit_estimators.networks.weight_file import get_shipped_weights_path

CALIBRATION_LAST_DIGITS = (2, 5, 8)
HOLE_RADIUS_UM = 1000
# The sampling weight of a scan without a CSI label.
BM_ONLY_WEIGHT = 0.4
OCTDL_HOLE_PREFIX = "vid_mh"


def mask_ilm(curves, lateral_um):
    columns = np.arange(len(curves["ilm"])) + 0.5
    centre = np.nan_to_num(curves["fovea"], nan=len(columns) / 2)
    is_near_hole = np.abs(columns - centre) * lateral_um < HOLE_RADIUS_UM
    return curves | {"ilm": np.where(is_near_hole, np.nan, curves["ilm"])}


def save_curves(labels_directory, name, curves):
    path = labels_directory / "repeats" / f"{name}.npz"
    path.parent.mkdir(exist_ok=True)
    np.savez(path, **{key: np.round(np.float32(value) * 16) / 16 for key, value in curves.items()})
    return path.relative_to(labels_directory).as_posix()


def build_cirrus_row(scan, labelled_row, labels_directory):
    """Return the manifest row of `scan`, or None if the teacher finds BM in too few columns."""
    image, lateral_um = f"../cirrus/{scan['path']}", float(scan["lateral_um"])
    is_calibration = int(scan["subject"]) % 10 in CALIBRATION_LAST_DIGITS
    row = (labelled_row or {"image": image, "weight": BM_ONLY_WEIGHT}) | {
        "subject": f"cirrus-{scan['subject']}",
        "split": "calibration" if is_calibration else "train",
        "axial_um": scan["axial_um"],
        "lateral_um": scan["lateral_um"],
        "repeat_group": scan["visit"],
    }
    has_hole = scan["visit"] == "baseline"
    if labelled_row and not has_hole:
        return row
    if labelled_row:
        curves = dict(np.load(labels_directory / row["curves"]))
    else:
        pixel_um, teachers = (
            (float(scan["axial_um"]), lateral_um),
            [get_shipped_weights_path("resunet")],
        )
        curves = predict_labels(load_greyscale(labels_directory / image), pixel_um, None, teachers)
        if curves is None:
            return None
        del curves["csi"]
    curves = mask_ilm(curves, lateral_um) if has_hole else curves
    return row | {"curves": save_curves(labels_directory, Path(image).stem, curves)}


def write_manifest(data_directory):
    labels_directory = data_directory / "labels"
    with (labels_directory / "manifest.csv").open(newline="") as file:
        reader = csv.DictReader(file)
        rows = {row["image"]: row for row in reader}
    for image, row in rows.items():
        # These scans have no pixel size, so the whole ILM is masked.
        if Path(image).name.startswith(OCTDL_HOLE_PREFIX):
            curves = dict(np.load(labels_directory / row["curves"]))
            del curves["ilm"]
            row["curves"] = save_curves(labels_directory, Path(image).stem, curves)
    with (data_directory / "cirrus/list.csv").open(newline="") as file:
        for scan in (scan for scan in csv.DictReader(file) if scan["split"] == "train"):
            labelled_row = rows.get(f"../cirrus/{scan['path']}")
            if row := build_cirrus_row(scan, labelled_row, labels_directory):
                rows[row["image"]] = row
    with (labels_directory / "repeats.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, [*reader.fieldnames, "repeat_group"], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())


if __name__ == "__main__":
    write_manifest(Path(sys.argv[1]))
