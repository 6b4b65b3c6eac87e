"""Accuracy of change between visits, on simulated rescans of real scans, and of the retina."""

import struct
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from clinical_yield import select_clear_lines
from PIL import Image
from scipy import ndimage

import choroidkit
from choroidkit_estimators.white_padding import remove_white_padding

NOISE_SD = 6
MAX_STRETCH = 0.08


def simulate_rescan(analysis, rng, stretch):
    """Return a shifted, tilted, noisy copy in which depths below BM grow by `stretch`."""
    image = remove_white_padding(analysis.scan.frames[0])
    bm, geometry = analysis.estimate.bm[0], analysis.scan.geometry
    rows, columns = np.indices(image.shape, float)
    valid_columns = np.flatnonzero(np.isfinite(bm))
    smooth_bm = (
        ndimage.gaussian_filter1d(np.interp(columns[0], valid_columns, bm[valid_columns]), 5) - 0.5
    )
    columns += rng.uniform(-300, 300) / geometry.lateral_um
    tilt = rng.uniform(-0.02, 0.02) * geometry.lateral_um / geometry.axial_um
    rows += rng.uniform(-15, 15) + tilt * (columns - image.shape[1] / 2)
    depths = (rows - np.interp(columns, np.arange(len(bm)), smooth_bm)).clip(0)
    rows -= depths * (1 - 1 / (1 + stretch))
    warped = ndimage.map_coordinates(image * 1.0, [rows, columns], order=1)
    noise = ndimage.gaussian_filter(rng.normal(size=image.shape), 0.6)
    noisy = warped + NOISE_SD * noise / noise.std() * (warped > 0)
    return np.rint(noisy).clip(0, 255).astype(np.uint8)


def check_changes(data_directory):
    """Use each clear line of the split `check` as a baseline, and its rescan as the next visit."""
    clear_lines = select_clear_lines(data_directory)
    rng, stretches = np.random.default_rng(0), []
    with TemporaryDirectory() as temporary_path:
        directory, list_lines = Path(temporary_path), ["path,subject,visit,axial_um,lateral_um"]
        for index, (row, analysis) in enumerate(clear_lines):
            stretches.append(rng.uniform(0, MAX_STRETCH))
            visits = analysis.scan.frames[0], simulate_rescan(analysis, rng, stretches[-1])
            for visit, pixels in enumerate(visits):
                Image.fromarray(pixels).save(directory / f"{index}-{visit}.png")
                list_lines.append(
                    f"{index}-{visit}.png,{index},{visit},{row['axial_um']},{row['lateral_um']}"
                )
        (directory / "list.csv").write_text("\n".join(list_lines))
        choroidkit.quantify(directory / "list.csv", out=directory / "out")
        rows = choroidkit.change(directory / "out")
    for region in ("3mm", "subfoveal"):
        ok_rows = [row for row in rows if (row["region"], row["status"]) == (region, "ok")]
        true_um = np.array([row["baseline_um"] * stretches[int(row["subject"])] for row in ok_rows])
        measured_um, high_um = np.array(
            [(row["change_um"], row["change_high_um"]) for row in ok_rows]
        ).T
        errors, half_widths = np.abs(measured_um - true_um), high_um - measured_um
        print(
            f"{region}: {len(ok_rows)} of {len(clear_lines)} ok; "
            f"median error {np.median(errors):.1f} um; "
            f"slope {np.polyfit(true_um, measured_um, 1)[0]:.2f}; intervals hold "
            f"{np.mean(errors <= half_widths):.0%}, "
            f"with a half-width of {np.median(half_widths):.1f} um at the "
            f"median, under 15 in {np.mean(half_widths < 15):.0%}"
        )


def check_odd_even_frames(data_directory):
    """Use the odd and even frames of one volume as two visits with no true change."""
    [scan] = choroidkit.read(data_directory / "drusen-volume")
    geometry, pixels = scan.geometry, np.array(list(scan.frames))
    with TemporaryDirectory() as temporary_path:
        directory = Path(temporary_path)
        for visit in (0, 1):
            tifffile.imwrite(directory / f"{visit}.tif", pixels[visit::2])
        (directory / "list.csv").write_text("path,subject,visit\n0.tif,1,0\n1.tif,1,1\n")
        scale = {"axial_um": geometry.axial_um, "lateral_um": geometry.lateral_um}
        scale["slice_um"] = 2 * geometry.slice_um
        choroidkit.quantify(directory / "list.csv", out=directory / "out", eye="right", **scale)
        rows = [row for row in choroidkit.change(directory / "out") if row["change_um"] is not None]
    covered_count = sum(row["change_low_um"] <= 0 <= row["change_high_um"] for row in rows)
    print(
        f"{covered_count} of {len(rows)} regions' intervals hold no change; the largest change is "
        f"{max(abs(row['change_um']) for row in rows):.1f} um, and the shift {rows[0]['shift_um']} "
        "um"
    )


def check_retina(data_directory):
    """Compare the retina with the ILM and BM that the device stored for the first frame."""
    for name in ("line-right", "line-left", "circle"):
        content = (data_directory / f"native/{name}.vol").read_bytes()
        [column_count], fundus_shape = (
            struct.unpack_from("<i", content, 12),
            struct.unpack_from("<2i", content, 48),
        )
        frame_offset = 2048 + fundus_shape[0] * fundus_shape[1]
        [boundary_offset] = struct.unpack_from("<i", content, frame_offset + 52)
        boundaries = np.frombuffer(
            content, "<f4", 2 * column_count, frame_offset + boundary_offset
        ).reshape(2, column_count)
        [scan] = choroidkit.read(data_directory / f"native/{name}.vol")
        analysis = choroidkit.measure(scan, retina=True)
        reference_um = np.diff(np.where(boundaries < 1e4, boundaries, np.nan), axis=0)[
            :, scan.window.left :
        ]
        reference_um = reference_um[:, : scan.frames.shape[2]] * scan.geometry.axial_um
        reference_um[np.isnan(analysis.estimate.bm)] = np.nan
        errors_um = [
            row["retina_thickness_um"] - region.mean(reference_um)
            for region, row in zip(analysis.regions, analysis.rows, strict=True)
            if row["retina_thickness_um"]
        ]
        print(
            f"{name}: whole {errors_um[0]:+.1f} um; "
            f"regions {min(errors_um):+.1f} to {max(errors_um):+.1f}"
        )
