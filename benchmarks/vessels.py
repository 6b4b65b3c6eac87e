"""Vessel measurements and Niblack's CVI, against simulated ground truth and on real scans."""

from dataclasses import replace

import numpy as np
from clinical_yield import index_rows_by_region, select_clear_lines
from simulated_data import (
    AXIAL_UM,
    SCALE,
    add_noise,
    apply_gamma,
    resize_image,
    sample_high_snr_device,
    simulate_eyes,
    simulate_scan,
)

import choroidkit

VASCULARITY_COLUMNS = ("vessel_fraction", "cvi")
DEPTH_THIRD_COLUMNS = [f"{third}_third_vessel_fraction" for third in ("inner", "middle", "outer")]


def measure_in_mask(pixels, mask, **settings):
    """Return the `whole` row for the choroid `mask`, with NaN for missing values."""
    mask_settings = {"mask": mask, "fovea_column": 0, "cvi": True, "vessels": True}
    row = choroidkit.measure(pixels, **mask_settings, **settings).rows[0]
    return {name: np.nan if value is None else value for name, value in row.items()}


def measure_with_truth(eye, device):
    scan = simulate_scan(eye, device, 0)
    mask = choroidkit.mask_between(scan.bm.numpy(), scan.csi.numpy(), len(scan.image))
    thickness_um = (scan.csi - scan.bm) * AXIAL_UM
    return measure_in_mask(scan.pixels.numpy(), mask, **SCALE) | {
        "true_fraction": float(scan.lumen.sum() / mask.sum()),
        "true_diameter_um": float(scan.vessels.large_diameter_um.nanmean()),
        "true_haller_um": float((scan.vessels.haller_fraction * thickness_um).nanmean()),
    }


def to_column_arrays(rows):
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def compute_correlation(first, second):
    is_valid = np.isfinite(first + second)
    return np.corrcoef(first[is_valid], second[is_valid])[0, 1]


def check_simulated_vessels(_):
    cases = simulate_eyes("vessels", 120, 80, 600)
    table = to_column_arrays([measure_with_truth(eye, device) for _, eye, device in cases])
    print(
        f"true fraction {table['true_fraction'].mean():.3f} (SD {table['true_fraction'].std():.3f})"
    )
    for name in VASCULARITY_COLUMNS:
        error = 100 * (table[name] - table["true_fraction"])
        print(
            f"{name}: {np.isfinite(error).sum()} of 120, "
            f"r {compute_correlation(table[name], table['true_fraction']):.2f}, "
            f"bias {np.nanmean(error):+.1f} points, MAE {np.nanmean(np.abs(error)):.1f}"
        )
    for name, truth_name in (
        ("large_vessel_diameter_um", "true_diameter_um"),
        ("haller_thickness_um", "true_haller_um"),
    ):
        error = table[name] / table[truth_name] - 1
        print(
            f"{name}: bias {np.nanmean(error):+.1%}, mean error {np.nanmean(np.abs(error)):.1%}, "
            f"within 15% on {np.mean(np.abs(error[np.isfinite(error)]) <= 0.15):.0%}"
        )
    eyes = [(rng, eye) for rng, eye, _ in simulate_eyes("thin and thick", 50, 450, 450)]
    devices = [sample_high_snr_device(rng, eye) for rng, eye in eyes]
    thin, thick = (
        to_column_arrays(
            [
                measure_with_truth(replace(eye, choroid_um=thickness_um), device)
                for (_, eye), device in zip(eyes, devices, strict=True)
            ]
        )
        for thickness_um in (150, 450)
    )
    for name in VASCULARITY_COLUMNS:
        bias_difference = (thick[name] - thick["true_fraction"]) - (
            thin[name] - thin["true_fraction"]
        )
        print(
            f"{name}, 450 um minus 150 um at one true fraction: "
            f"{100 * np.nanmean(bias_difference):+.1f} points"
        )


def check_real_vessels(data_directory):
    """Perturb each clear line but keep its boundaries, so that only the vessels can change."""
    perturbations = {
        "gamma 0.6": (lambda pixels: apply_gamma(pixels, 0.6), 1),
        "gamma 1.5": (lambda pixels: apply_gamma(pixels, 1.5), 1),
        "noise, SD 5": (lambda pixels: add_noise(pixels, 5), 1),
        "resampled by 0.7": (lambda pixels: resize_image(pixels, 0.7), 0.7),
        "resampled by 1.4": (lambda pixels: resize_image(pixels, 1.4), 1.4),
    }
    analyses = [analysis for _, analysis in select_clear_lines(data_directory)]

    def measure_perturbed(perturb, factor, **settings):
        rows = []
        for analysis in analyses:
            geometry, mask = analysis.scan.geometry, analysis.masks(0)["choroid"] * np.uint8(255)
            scale = {name: getattr(geometry, name) / factor for name in SCALE}
            pixels = perturb(np.ascontiguousarray(analysis.scan.frames[0]))
            rows.append(
                measure_in_mask(pixels, resize_image(mask, factor) > 127, **scale, **settings)
            )
        return to_column_arrays(rows)

    baseline = measure_perturbed(lambda pixels: pixels, 1)
    sonoda = measure_perturbed(lambda pixels: pixels, 1, options={"cvi": {"protocol": "sonoda"}})[
        "cvi"
    ]
    for name, values in (
        *((name, baseline[name]) for name in VASCULARITY_COLUMNS),
        ("sonoda", sonoda),
    ):
        print(
            f"{name}: {np.isfinite(values).sum()} of {len(analyses)} clear lines, "
            f"5th, 50th and 95th "
            f"percentiles {np.nanquantile(values, [0.05, 0.5, 0.95]).round(2)}, "
            f"r with thickness {compute_correlation(values, baseline['thickness_um']):+.2f}"
        )
    inner, middle, outer = (
        baseline[name][np.isfinite(baseline[name])] for name in DEPTH_THIRD_COLUMNS
    )
    print(
        f"thirds {inner.mean():.2f}, {middle.mean():.2f}, {outer.mean():.2f}; more lumen in the "
        f"outer two on {np.mean((middle + outer) / 2 > inner):.0%}"
    )
    for label, perturbation in perturbations.items():
        perturbed = measure_perturbed(*perturbation)
        differences = (
            f"{name} {100 * np.nanmean(np.abs(perturbed[name] - baseline[name])):.2f}"
            for name in VASCULARITY_COLUMNS
        )
        print(f"{label}, mean move in points: {', '.join(differences)}")


def check_volume_vessels(data_directory):
    [scan] = choroidkit.read(data_directory / "drusen-volume/vol.dcm")
    odd_rows, even_rows = (
        index_rows_by_region(
            choroidkit.measure(scan.select(range(first_frame, len(scan.frames), 2)), vessels=True)
        )
        for first_frame in (1, 0)
    )
    for name in odd_rows:
        if name == "central" or (
            name.startswith(("inner", "outer")) and name[-4:] not in ("ring", "half")
        ):
            print(
                name,
                *(
                    rows[name][key]
                    for key in ("vessel_fraction", "vessel_coverage")
                    for rows in (odd_rows, even_rows)
                ),
            )
