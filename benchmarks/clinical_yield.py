"""Routine clinic line scans: the fraction measured, and the error on degraded copies."""

import csv
import itertools
from collections import Counter
from functools import cache

import numpy as np
from PIL import Image
from scipy import ndimage

import choroidkit
from choroidkit_training.simulation.snr_degradation import SNRDegradation, degrade_pixels

SNRS = (1, 0.5, 0.25, 0.15)
# `averaged_frames` of each noise model: speckled frames on a log scale, or None for a Spectralis.
NOISE_MODELS = {"fourth root": None, "one frame, logarithm": 1}
REGION = "1.5mm"
# Depths below the subfoveal CSI at which the images are truncated.
TRUNCATION_DEPTHS_UM = (-100, -50, 0, 75, 150)
THIN_CHOROID_UM = 50
THICKNESS_BANDS_UM = (0, 150, 200, 250, 300, 350, 1000)


def index_rows_by_region(analysis):
    return {row["region"]: row for row in analysis.rows}


@cache
def measure_line_scans(data_directory):
    """Return (list row, analysis) for each line scan of the split `check`."""
    with (data_directory / "clinic/list.csv").open(newline="") as file:
        list_rows = [row for row in csv.DictReader(file) if row["split"] == "check"]
    lines = []
    for row in list_rows:
        pixels = np.asarray(Image.open(data_directory / "clinic" / row["path"]).convert("L"))
        scale = {name: float(row[name]) for name in ("axial_um", "lateral_um")}
        lines.append((row | scale, choroidkit.measure(pixels, **scale)))
    return lines


def has_bm_discontinuity(analysis):
    """Return True if BM steps by over 50 um within 70 um in the central 5 mm, net of its tilt."""
    geometry, bm = analysis.scan.geometry, analysis.estimate.bm
    if bm is None:
        return False
    is_central = np.abs(np.arange(bm.shape[1]) - bm.shape[1] / 2) * geometry.lateral_um < 2500
    is_valid = is_central & np.isfinite(bm[0])
    central_bm = np.interp(np.flatnonzero(is_central), np.flatnonzero(is_valid), bm[0, is_valid])
    lag_px = round(70 / geometry.lateral_um)
    steps_um = (central_bm[lag_px:] - central_bm[:-lag_px]) * geometry.axial_um
    return np.abs(steps_um - np.median(steps_um)).max() > 50


def check_clinical_yield(data_directory):
    lines = measure_line_scans(data_directory)
    for diagnoses in (("normal", "drusen"), ("cnv", "dme")):
        rows = [
            index_rows_by_region(analysis)["subfoveal"]
            for row, analysis in lines
            if row["diagnosis"] in diagnoses
        ]
        status_counts = Counter(row["status"] for row in rows)
        fractions_text = ", ".join(
            f"{count / len(rows):.0%} {name}" for name, count in status_counts.items()
        )
        print(f"subfoveal, {len(rows)} lines of {' and '.join(diagnoses)}: {fractions_text}")
    neovascular = [analysis for row, analysis in lines if row["diagnosis"] == "cnv"]
    print(
        f"BM jumps in {np.mean(list(map(has_bm_discontinuity, neovascular))):.0%} "
        f"of {len(neovascular)} CNV"
    )
    whole_rows = [analysis.rows[0] for _, analysis in lines]
    detected_fraction = np.mean([row["fovea_source"] == "detected" for row in whole_rows])
    cross_checks_um = np.array([row.get("cross_check_um") or np.nan for row in whole_rows])
    is_flagged = np.array(["cross_check_differs" in (row["issues"] or "") for row in whole_rows])
    print(
        f"fovea found in {detected_fraction:.0%}; "
        f"direct minus resunet: median {np.nanmedian(cross_checks_um):+.1f} um, "
        f"flagged thinner {np.mean(is_flagged & (cross_checks_um < 0)):.1%}, "
        f"thicker {np.mean(is_flagged & (cross_checks_um > 0)):.1%}"
    )


def is_clear(analysis):
    """Return True if the whole scan is `ok`, and `REGION` is `ok` with no inferred column."""
    centre = index_rows_by_region(analysis)[REGION]
    return analysis.rows[0]["status"] == centre["status"] == "ok" and not centre.get("inferred")


def select_clear_lines(data_directory):
    return [
        (row, analysis)
        for row, analysis in measure_line_scans(data_directory)
        if is_clear(analysis)
    ]


def measure_degraded_copies(clear_lines, degradation):
    """Return an array (line, 4): original thickness, error and interval half-width in um, `ok`."""
    metrics = []
    for row, analysis in clear_lines:
        bm, csi = analysis.estimate.bm[0], analysis.estimate.csi[0]
        seed = f"{row['path']} {degradation.snr}"
        degraded_pixels = degrade_pixels(
            analysis.scan.frames[0], bm, csi, row["axial_um"], degradation, seed
        )
        degraded_analysis = choroidkit.measure(
            degraded_pixels, axial_um=row["axial_um"], lateral_um=row["lateral_um"]
        )
        original_um = index_rows_by_region(analysis)[REGION]["thickness_um"]
        degraded_row = index_rows_by_region(degraded_analysis)[REGION]
        degraded_um, high_um = (
            degraded_row[name] or np.nan for name in ("thickness_um", "thickness_high_um")
        )
        metrics.append(
            (
                original_um,
                degraded_um - original_um,
                high_um - degraded_um,
                degraded_row["status"] == "ok",
            )
        )
    return np.array(metrics)


def format_error_summary(metrics):
    _, error, half_width, ok = metrics.T
    measured, ok = np.isfinite(error), ok > 0
    return (
        f"{measured.mean():.0%} measured, {ok.mean():.0%} ok, "
        f"{np.mean(ok & (np.abs(error) <= 25)):.0%} ok and within 25 um; "
        f"{(np.abs(error[ok]) > 50).sum()} of {ok.sum()} ok are over 50 um off; "
        f"MAE {np.abs(error[measured]).mean():.1f}; "
        f"intervals hold {np.mean(np.abs(error[measured]) <= half_width[measured]):.0%}"
    )


def check_low_snr(data_directory):
    clear_lines = select_clear_lines(data_directory)
    print(f"{len(clear_lines)} clear lines; the central 1.5 mm")
    for name, averaged_frames in NOISE_MODELS.items():
        metrics_by_snr = [
            measure_degraded_copies(
                clear_lines, SNRDegradation(snr, averaged_frames=averaged_frames)
            )
            for snr in SNRS
        ]
        for snr, metrics in zip(SNRS, metrics_by_snr, strict=True):
            print(f"{name}, SNR {snr}: {format_error_summary(metrics)}")
        metrics = np.concatenate(metrics_by_snr)
        print(f"{name}, all: {format_error_summary(metrics)}")
        for low, high in itertools.pairwise(THICKNESS_BANDS_UM):
            errors = metrics[(metrics[:, 0] >= low) & (metrics[:, 0] < high), 1]
            print(
                f"  {low}-{high} um: {np.isfinite(errors).sum()} of {len(errors)} measured, "
                f"bias {np.nanmean(errors):+.1f}"
            )
        errors_by_uncertainty = np.abs(
            metrics[np.argsort(metrics[:, 2] / (200 + metrics[:, :2].sum(1))), 1]
        )
        curve = (
            f"{fraction:.0%} {errors_by_uncertainty[: round(fraction * len(metrics))].mean():.1f}"
            for fraction in np.arange(0.1, np.isfinite(metrics[:, 1]).mean(), 0.1)
        )
        print(f"  MAE by the fraction measured, narrowest interval first: {', '.join(curve)}")


def check_truncation(data_directory):
    clear_lines = select_clear_lines(data_directory)
    print(f"{len(clear_lines)} clear lines, cut off near the CSI; the subfoveal thickness")
    for depth_um in TRUNCATION_DEPTHS_UM:
        status_counts, outlier_counts = Counter(), Counter()
        for row, analysis in clear_lines:
            estimate, scale = (
                analysis.estimate,
                {name: row[name] for name in ("axial_um", "lateral_um")},
            )
            end_row = estimate.csi[0, int(estimate.fovea.column)] + depth_um / row["axial_um"]
            try:
                truncated_rows = index_rows_by_region(
                    choroidkit.measure(analysis.scan.frames[0][: round(end_row)], **scale)
                )
            except choroidkit.ScanError:
                status_counts["failed"] += 1
                continue
            subfoveal_row = truncated_rows["subfoveal"]
            original_um = index_rows_by_region(analysis)["subfoveal"]["thickness_um"]
            status_counts[subfoveal_row["status"]] += 1
            outlier_counts[subfoveal_row["status"]] += (
                abs((subfoveal_row["thickness_um"] or original_um) - original_um) > 50
            )
        counts = (
            f"{status_counts[status]} {status} ({outlier_counts[status]} over 50 um off)"
            for status in status_counts
        )
        print(f"{depth_um:+} um: {', '.join(counts)}")


def compress_choroid(analysis, factor):
    """Return the B-scan with its choroid scaled in depth by `factor`, and the sclera moved up."""
    image, estimate = analysis.scan.frames[0], analysis.estimate
    rows, columns = np.indices(image.shape, float)
    is_measured = estimate.measured[0]
    bm, thickness = (
        np.interp(columns[0], columns[0, is_measured], curve[0, is_measured])
        for curve in (estimate.bm, estimate.thickness)
    )
    # The first two rows keep their size, so that BM stays sharp.
    removed_rows = thickness * (1 - factor)
    depth_fractions = ((rows - bm - 2) / (thickness * factor - 2).clip(1)).clip(0, 1)
    source_rows = rows + depth_fractions * removed_rows
    compressed = ndimage.map_coordinates(image, [source_rows, columns], order=1)
    return compressed[: len(image) - int(np.ceil(removed_rows.max()))]


def check_thin_choroids(data_directory):
    """Compress the choroid of each clear normal line to 50 um under the fovea."""
    counts = Counter()
    for row, analysis in select_clear_lines(data_directory):
        if row["diagnosis"] == "normal":
            thickness_um = index_rows_by_region(analysis)["subfoveal"]["thickness_um"]
            pixels = compress_choroid(analysis, THIN_CHOROID_UM / thickness_um)
            thin = choroidkit.measure(
                pixels, axial_um=row["axial_um"], lateral_um=row["lateral_um"]
            )
            subfoveal = index_rows_by_region(thin)["subfoveal"]
            is_wrong = abs((subfoveal["thickness_um"] or THIN_CHOROID_UM) - THIN_CHOROID_UM) > 50
            counts[subfoveal["status"] + " and over 50 um off" * is_wrong] += 1
    print(dict(counts))
