"""Measure every accuracy metric of docs/validation.md and docs/cvi.md.

    python benchmarks/accuracy.py [DATA] [--only NAME...]

Without the data directory, only the checks on simulated scans run.
"""

import argparse
import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from clinical_yield import (
    check_clinical_yield,
    check_low_snr,
    check_thin_choroids,
    check_truncation,
)
from edit_propagation import check_edit_propagation
from longitudinal_change import check_changes, check_odd_even_frames, check_retina
from macular_labels import check_macular_labels
from PIL import Image
from repeatability import check_real_changes, check_repeats, read_list_rows
from simulated_data import (
    AXIAL_UM,
    COLUMN_COUNT,
    LATERAL_UM,
    SCALE,
    add_noise,
    apply_gamma,
    resize_image,
    simulate_eyes,
    simulate_scan,
)
from vessels import check_real_vessels, check_simulated_vessels, check_volume_vessels

import choroidkit


def measure_regions(pixels, **settings):
    return {row["region"]: row for row in choroidkit.measure(pixels, **settings).rows}


def check_thickness_bands(_):
    """Report the bias, MAE and coverage in each band of true thickness."""
    samples = []
    for rng, eye, device in simulate_eyes("bands", 300, 30, 1000, diseased_fraction=0.35):
        scan = simulate_scan(eye, device, 0, tilt=rng.uniform(-0.05, 0.05))
        analysis = choroidkit.measure(scan.pixels.numpy(), **SCALE)
        [whole, *_], estimate, window = analysis.rows, analysis.estimate, analysis.scan.window
        true_px = (scan.csi - scan.bm).numpy()[window.left :][: estimate.thickness.shape[1]]
        is_measured = estimate.measured[0]
        if whole["thickness_um"]:
            true_um = true_px[is_measured].mean() * AXIAL_UM
            is_column_covered = (estimate.thickness_low[0] <= true_px) & (
                true_px <= estimate.thickness_high[0]
            )
            is_mean_covered = whole["thickness_low_um"] <= true_um <= whole["thickness_high_um"]
            error_um = whole["thickness_um"] - true_um
            samples.append(
                (
                    true_um,
                    error_um,
                    is_measured.mean(),
                    is_column_covered[is_measured].mean(),
                    is_mean_covered,
                    whole["status"] == "ok",
                )
            )
    metrics = np.array(samples)
    print(f"{len(metrics)} of 300 scans measured")
    for low, high in itertools.pairwise([30, *range(100, 1000, 100)]):
        band = metrics[(metrics[:, 0] >= low) & (metrics[:, 0] < high)]
        bias_limit_um = max(5, 0.03 * band[:, 0].mean())
        print(
            f"{low}-{high} um: n {len(band)}, bias {band[:, 1].mean():+.1f} "
            f"(limit {bias_limit_um:.0f}), "
            f"MAE {np.abs(band[:, 1]).mean():.1f}, coverage {band[:, 2].mean():.0%}"
        )
    print(
        "intervals hold {:.0%} of columns and {:.0%} of means; {:.0%} ok".format(
            *metrics[:, 3:].mean(0)
        )
    )


def check_rescans(_):
    """Report the 6 mm region's repeatability under new speckle, tilt and centring."""
    thicknesses_um = []
    for rng, eye, device in simulate_eyes("rescans", 60, 120, 450):
        scans = [
            simulate_scan(visit_eye, device, seed, rng.uniform(-150, 150), rng.uniform(-0.06, 0.06))
            for seed, visit_eye in enumerate((eye, eye, replace(eye, change_um=10)))
        ]
        thicknesses_um.append(
            [measure_regions(scan.pixels.numpy(), **SCALE)["6mm"]["thickness_um"] for scan in scans]
        )
    baseline_um, rescan_um, thickened_um = np.array(
        [values for values in thicknesses_um if all(values)]
    ).T
    differences_um = rescan_um - baseline_um
    limits = differences_um.mean() + np.array([-1.96, 1.96]) * differences_um.std(ddof=1)
    print(
        f"{len(baseline_um)} of 60 eyes: a change of 10 um reads "
        f"{np.mean(thickened_um - baseline_um):.1f}"
    )
    print("limits of agreement {:+.1f} to {:+.1f} um".format(*limits))


def check_fovea(_):
    errors_um = []
    for rng, eye, device in simulate_eyes("fovea", 200, 80, 600, diseased_fraction=0.4):
        centre_um = rng.uniform(-1800, 1800)
        pixels = simulate_scan(eye, device, 0, centre_um, rng.uniform(-0.08, 0.08)).pixels.numpy()
        whole = measure_regions(pixels, cross_check=False, **SCALE)["whole"]
        column = whole["fovea_column"] if whole["fovea_source"] == "detected" else None
        errors_um.append(
            np.nan if column is None else (column - COLUMN_COUNT / 2) * LATERAL_UM + centre_um
        )
    print(
        f"within 100 um on {np.mean(np.abs(errors_um) <= 100):.1%}; none found on "
        f"{np.isnan(errors_um).mean():.1%}"
    )


def check_hidden_csi(_):
    """Count the statuses when the image, or its signal, ends above the CSI."""
    status_counts = Counter()
    for rng, eye, device in simulate_eyes("hidden", 60, 200, 600):
        scan = simulate_scan(eye, device, 0)
        pixels, depth_fraction = scan.pixels.numpy(), rng.uniform(0.3, 0.75)
        end_rows = (scan.bm + depth_fraction * (scan.csi - scan.bm)).numpy()
        noise = np.resize(pixels[:20], pixels.shape)
        images = {
            "edge": pixels[: round(end_rows.min())],
            "noise": np.where(np.arange(700)[:, None] > end_rows, noise, pixels),
        }
        for (cause, image), method in itertools.product(images.items(), ("resunet", "direct")):
            whole = measure_regions(image, method=method, fovea_column=9, **SCALE)["whole"]
            status_counts[method, cause, whole["status"]] += 1
    print(
        *(f"{' '.join(key)}: {count} of 60" for key, count in sorted(status_counts.items())),
        sep="\n",
    )


def check_cvi_protocols(_):
    perturbations = {
        "gamma 0.5": (lambda pixels: apply_gamma(pixels, 0.5), 1),
        "gamma 2": (lambda pixels: apply_gamma(pixels, 2), 1),
        "noise, SD 15": (lambda pixels: add_noise(pixels, 15), 1),
        "half size": (lambda pixels: resize_image(pixels, 0.5), 0.5),
        "double size": (lambda pixels: resize_image(pixels, 2), 2),
    }
    scans = [simulate_scan(eye, device, 0) for _, eye, device in simulate_eyes("cvi", 30, 180, 450)]
    masks = [choroidkit.mask_between(scan.bm.numpy(), scan.csi.numpy(), 700) for scan in scans]
    truth = np.array(
        [scan.lumen.sum() / mask.sum() for scan, mask in zip(scans, masks, strict=True)]
    )
    print(f"true lumen fraction {100 * truth.mean():.1f} (SD {100 * truth.std():.1f})")

    def measure_cvi(protocol, perturb, factor):
        scale = {name: size / factor for name, size in SCALE.items()}
        options = {"cvi": {"protocol": protocol}}
        values = []
        for scan, mask in zip(scans, masks, strict=True):
            settings = {
                "mask": resize_image(mask * np.uint8(255), factor) > 127,
                "options": options,
            }
            values.append(
                measure_regions(perturb(scan.pixels.numpy()), **settings, **scale)["whole"]["cvi"]
            )
        return np.array(values, float)  # NaN where CVI is withheld

    def format_difference(values, baseline):
        differences = 100 * (values - baseline)
        return f"{np.nanmean(differences):+.1f} (n {np.isfinite(differences).sum()})"

    for protocol in ("imagej", "sonoda", "fixed-grid"):
        baseline = measure_cvi(protocol, lambda pixels: pixels, 1)
        differences_text = ", ".join(
            f"{name} {format_difference(measure_cvi(protocol, *perturbation), baseline)}"
            for name, perturbation in perturbations.items()
        )
        has_value = np.isfinite(baseline)
        print(
            f"{protocol}: {100 * np.nanmean(baseline):.1f} (n {has_value.sum()}), r with truth "
            f"{np.corrcoef(baseline[has_value], truth[has_value])[0, 1]:.2f}; {differences_text}"
        )


def check_disc(data_directory):
    statistic_prefixes = (
        "coverage",
        "mae",
        "mean_error",
        "dice",
        "interval_holds",
        "auroc",
        "share_0_",
        "median",
    )
    for method in ("resunet", "direct", "graph"):
        for row in choroidkit.evaluate(
            data_directory / "topcon-disc/manifest.csv", method=method, choroid_label="230"
        ):
            if row["statistic"].startswith(statistic_prefixes) and not row["measure"].endswith(
                ("mm2", "index")
            ):
                print(
                    method,
                    row["measure"],
                    row["statistic"],
                    *(f"{row[key] or 0:.3f}" for key in ("value", "low", "high")),
                )


def check_volume(data_directory):
    [scan] = choroidkit.read(data_directory / "drusen-volume/vol.dcm")
    analysis = choroidkit.measure(scan)
    estimate, axial_um = analysis.estimate, scan.geometry.axial_um
    bm_errors_um = (
        estimate.bm + scan.window.top - np.load(data_directory / "drusen-volume/bm.npz")["bm"]
    ) * axial_um
    frame_differences_um = np.abs(np.diff(estimate.thickness, axis=0)) * axial_um
    print(
        f"BM: MAE {np.nanmean(np.abs(bm_errors_um)):.1f} um, "
        f"mean error {np.nanmean(bm_errors_um):+.1f}"
    )
    print(
        f"neighbouring frames differ by a median of "
        f"{np.nanmedian(frame_differences_um):.1f} um a column"
    )
    for row in analysis.rows[:1] + analysis.rows[5:10]:
        print(*(row[key] for key in ("region", "status", "thickness_um", "inferred")))
    frame, column, _ = estimate.fovea
    print(
        f"fovea {np.hypot((frame - 72) * 30.2, (column - 250) * 11.335):.0f} um from frame "
        "72, column 250"
    )
    print(
        *(analysis.rows[0][key] for key in ("status", "coverage", "thickness_um", "cross_check_um"))
    )


def check_robustness(data_directory):
    """Perturb held-out Cirrus and OIMHS scans, without their pixel height of about 4 um."""
    perturbations = {
        "flip": (np.fliplr, 1),
        "scale 0.8": (lambda pixels: resize_image(pixels, 0.8), 0.8),
        "scale 1.25": (lambda pixels: resize_image(pixels, 1.25), 1.25),
        "gamma 0.7": (lambda pixels: apply_gamma(pixels, 0.7), 1),
        "gamma 1.4": (lambda pixels: apply_gamma(pixels, 1.4), 1),
        "noise, SD 10": (lambda pixels: add_noise(pixels, 10), 1),
    }
    status_counts, differences_by_name, cross_checks = (
        Counter(),
        {name: [] for name in perturbations},
        [],
    )
    paths = [row["path"] for row in read_list_rows(data_directory, "check")][::2]
    manifest = choroidkit.read_manifest(data_directory / "oimhs/manifest.csv")
    for path in paths + [row.image for row in manifest if row.split == "val"]:
        pixels = np.asarray(Image.open(path).convert("L"))
        whole = measure_regions(pixels)["whole"]
        status_counts[whole["status"]] += 1
        if whole["coverage"] > 0.85 and whole.get("cross_check_px") is not None:
            cross_checks.append(
                (
                    abs(whole["cross_check_px"]) / whole["thickness_px"],
                    "cross_check_differs" in (whole["issues"] or ""),
                )
            )
        if whole["status"] == "ok":
            for name, (perturb, factor) in perturbations.items():
                perturbed_px = measure_regions(perturb(pixels), cross_check=False)["whole"][
                    "thickness_px"
                ]
                differences_by_name[name].append(
                    abs(perturbed_px / factor - whole["thickness_px"]) if perturbed_px else np.inf
                )
    print(dict(status_counts))
    relative_differences, is_flagged = np.array(cross_checks).T
    print(
        f"cross-check on {len(cross_checks)} well-covered scans: median, 95th percentile "
        f"{np.quantile(relative_differences, [0.5, 0.95]).round(3)}, flags {is_flagged.mean():.0%}"
    )
    for name, differences_px in differences_by_name.items():
        print(
            f"{name}: median {4 * np.median(differences_px):.1f} um, "
            f"over {len(differences_px)} clear scans"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+")
    arguments = parser.parse_args()
    for check in [
        check_thickness_bands,
        check_rescans,
        check_fovea,
        check_hidden_csi,
        check_edit_propagation,
        check_cvi_protocols,
        check_simulated_vessels,
        *(
            [
                check_macular_labels,
                check_repeats,
                check_real_changes,
                check_disc,
                check_thin_choroids,
                check_volume,
                check_robustness,
                check_clinical_yield,
                check_low_snr,
                check_truncation,
                check_real_vessels,
                check_volume_vessels,
                check_changes,
                check_odd_even_frames,
                check_retina,
            ]
            if arguments.data
            else []
        ),
    ]:
        if not arguments.only or check.__name__.removeprefix("check_") in arguments.only:
            print(f"\n## {check.__name__.removeprefix('check_')}", flush=True)
            check(arguments.data)
