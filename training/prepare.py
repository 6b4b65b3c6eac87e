"""Write the manifests that the shipped weights are trained on.

    python training/prepare.py DATA TEACHER...

DATA holds the directories `topcon-disc`, `macula` and `clinic`, which the model card describes.
Each TEACHER is a file of `resunet` weights that labels the macular scans, with the best one last.
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from teacher_labels import predict_labels

import choroidkit
from choroidkit_estimators.pixel_size import resolve_pixel_size_um

OUTPUT_DIRECTORY = Path(__file__).parent / "data"
CHOROID_LABEL, DISC_LABEL = 230, 255
# Sampling weight of a disc scan, which people labelled, relative to a model-labelled macular one. A
# long run drifts from the people's convention to the models', so later runs use a higher weight.
DISC_WEIGHTS = {"manifest.csv": 22, "balanced.csv": 45, "people-first.csv": 70}
CSI_DISC_WEIGHT = 15
# Minimum fraction of columns with an existing CSI label. Below it, a teacher is unreliable.
MIN_CSI_FRACTION = 0.3


def build_disc_rows(directory):
    with (directory / "manifest.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    calibration_subjects = sorted({row["subject"] for row in rows})[2::6]
    for row in rows:
        label = np.asarray(Image.open(directory / row["label"]))
        bm, csi = choroidkit.edges_of(label == CHOROID_LABEL)
        ilm, _ = choroidkit.edges_of((label > 0) & (label != CHOROID_LABEL))
        # Retina without choroid may only mean that the label is incomplete, so `present` stays NaN.
        present = np.where(
            np.isfinite(bm), 1.0, np.where((label == DISC_LABEL).any(0), 0.0, np.nan)
        )
        ilm[~((label > 0) & (label < 100) | (label == DISC_LABEL)).any(0)] = np.nan
        yield {
            "image": directory / row["image"],
            "curves": save_curves(
                Path(row["image"]).stem, ilm=ilm, bm=bm, csi=csi, present=present
            ),
            "subject": row["subject"],
            "split": "calibration" if row["subject"] in calibration_subjects else "train",
            "axial_um": row["axial_um"],
            "lateral_um": row["lateral_um"],
        }


def build_macula_rows(directory, teachers):
    """Return the macular scans' rows. Their CSI model labels are replaced by the teachers'."""
    labels = dict(np.load(directory / "model-labels.npz"))
    names = labels.pop("image")

    def build_row(index):
        image, patient = directory / "images" / names[index], int(names[index].split("_")[0])
        curves = {key: values[index] for key, values in labels.items()}
        # Every fifth patient is held out for the robustness benchmarks.
        if patient % 5 == 0 or np.isfinite(curves["bm"]).mean() < 0.3:
            return None
        has_clear_csi = np.isfinite(curves["csi"]).mean() >= MIN_CSI_FRACTION
        curves["csi"] = (
            predict_csi(load_greyscale(image), curves, teachers) if has_clear_csi else np.nan
        )
        curves["csi"] = np.where(np.isfinite(curves["bm"]), curves["csi"], np.nan)
        return {
            "image": image,
            "curves": save_curves(image.stem, **curves),
            "subject": f"macula-{patient}",
            "split": "train",
            "weight": 2 if np.isfinite(curves["csi"]).any() else 1,
        }

    return filter(None, choroidkit.Runtime().map(build_row, range(len(names))))


def predict_csi(pixels, curves, teachers):
    retina = curves["bm"] - curves["ilm"]
    retina_px = np.nanmedian(retina) if np.isfinite(retina).any() else None
    labels = predict_labels(
        pixels, resolve_pixel_size_um(None, None, pixels.shape, retina_px), None, teachers
    )
    return np.nan if labels is None else labels["csi"]


def build_clinic_rows(directory, teachers):
    with (directory / "list.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]

    def label_row(row):
        pixel_um = float(row["axial_um"]), float(row["lateral_um"])
        return predict_labels(
            load_greyscale(directory / row["path"]), pixel_um, row["diagnosis"], teachers
        )

    for row, curves in zip(rows, choroidkit.Runtime().map(label_row, rows), strict=True):
        if curves is None:
            continue
        thickness = (curves["csi"] - curves["bm"]) * float(row["axial_um"])
        # Upweight thick choroids, which the teachers most often leave unlabelled.
        if np.isfinite(thickness).any():
            weight = np.clip(3 * (np.nanmedian(thickness) / 190) ** 2, 2.5, 9).round(1)
        else:
            weight = 2 if row["diagnosis"] in ("cnv", "dme") else 0.7
        yield {
            "image": directory / row["path"],
            "curves": save_curves(Path(row["path"]).stem, **curves),
            "subject": f"clinic-{row['subject']}",
            "split": "train" if int(row["subject"]) % 9 else "calibration",
            "axial_um": row["axial_um"],
            "lateral_um": row["lateral_um"],
            "weight": weight,
        }


def load_greyscale(image):
    return np.asarray(Image.open(image).convert("L"))


def has_csi(row):
    return np.isfinite(np.load(OUTPUT_DIRECTORY / row["curves"])["csi"]).any()


def save_curves(name, **curves):
    np.savez(OUTPUT_DIRECTORY / f"{name}.npz", **curves)
    return f"{name}.npz"


def write_manifest(name, rows, disc_weight):
    with (OUTPUT_DIRECTORY / name).open("w", newline="") as file:
        writer = csv.DictWriter(file, [*rows[0], "weight"])
        writer.writeheader()
        writer.writerows({"weight": disc_weight} | row for row in rows)


if __name__ == "__main__":
    data_directory = Path(sys.argv[1]).resolve()
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    teachers = list(map(Path, sys.argv[2:]))
    rows = [
        *build_disc_rows(data_directory / "topcon-disc"),
        *build_macula_rows(data_directory / "macula", teachers),
    ]
    rows += build_clinic_rows(data_directory / "clinic", teachers)
    for name, weight in DISC_WEIGHTS.items():
        write_manifest(name, rows, weight)
    write_manifest("with-csi.csv", list(filter(has_csi, rows)), CSI_DISC_WEIGHT)
