"""Run the U-Net on a scan, and mask the columns in which the choroid is not visible."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from choroidkit import Array, Estimate, Runtime, Scan, fit_surface
from choroidkit_estimators.fovea import discard_false_fovea, locate_fovea
from choroidkit_estimators.input_checks import diagnose_rejection
from choroidkit_estimators.networks.resunet.frame_averaging import predict_in_groups
from choroidkit_estimators.networks.resunet.model import ResUNet
from choroidkit_estimators.networks.resunet.prediction import Prediction, predict_scan
from choroidkit_estimators.networks.weights import load_for_inference
from choroidkit_estimators.pixel_size import estimate_pixel_size_um, resolve_pixel_size_um
from choroidkit_estimators.resampling import (
    compute_running_mean,
    map_columns_to_bins,
    resample_columns,
)

# Minimum fraction of columns with an upright retina for a frame to count as a B-scan.
_MIN_RETINA_FRACTION = 0.25
# Minimum distance from the CSI to the image's lower edge, which can be mistaken for a CSI.
_MIN_EDGE_DISTANCE_UM = 45.0
# Within the first distance of the lower edge, the true CSI may be below the image. That adds at
# most the second distance to the interval's half-width.
_SAFE_EDGE_DISTANCE_UM, _MAX_EDGE_HALF_WIDTH_UM = 120.0, 70.0
# (um, fraction of the thickness): a prediction whose uncertainty exceeds their sum is rejected,
# however narrow its calibrated interval is.
_MAX_UNCERTAINTY = (32.0, 0.085)
_FOVEA_THRESHOLD, _FOVEA_MAX_PEAK_RATIO = 0.3, 0.5
# Standard deviation of the Gaussian weights that pool the CSI across adjacent frames.
_POOLING_SIGMA_UM = 50.0
# A bin whose peak normalised intensity is below this has no signal.
_MIN_PEAK_INTENSITY = 0.3


def estimate_boundaries(
    scan: Scan, weights_path: Path, runtime: Runtime, flip_augmentation: bool, device: torch.device
) -> Estimate:
    """Estimate the ILM, BM, CSI and fovea. Raise DeclinedError if no choroid is detected."""
    network, header = load_for_inference(weights_path, "resunet", device)
    assert isinstance(network, ResUNet)
    silent_runtime = replace(runtime, on_progress=None)
    sample = scan.select(scan.frames.spread(3))

    pixel_um = estimate_pixel_size_um(scan)
    if scan.geometry.axial_um is None:
        # Noise above the retina can bias the first pixel size estimate, so also try a typical image
        # depth.
        for candidate_um in (
            pixel_um,
            resolve_pixel_size_um(None, scan.geometry.lateral_um, scan.frames.shape[1:]),
        ):
            sample_prediction = predict_scan(
                sample, network, candidate_um, flip_augmentation, silent_runtime
            )
            if (has_choroid := _detect_choroid(sample_prediction)).mean() > _MIN_RETINA_FRACTION:
                retina_px = (sample_prediction["bm"] - sample_prediction["ilm"])[has_choroid]
                pixel_um = estimate_pixel_size_um(scan, float(np.median(retina_px)))
                break
    prediction = predict_in_groups(
        scan,
        pixel_um[0],
        lambda frames: predict_scan(frames, network, pixel_um, flip_augmentation, runtime),
    )
    if not _detect_choroid(prediction).any():
        raise diagnose_rejection(
            scan,
            lambda flipped: _detect_choroid(
                predict_scan(flipped, network, pixel_um, False, silent_runtime)
            ),
        )

    calibration = header.calibration
    prediction["bm"] += calibration.offset_um / pixel_um[0]
    prediction["csi"] -= calibration.csi_offset_um / pixel_um[0]
    if scan.geometry.slice_um:
        prediction = _pool_adjacent_frames(prediction, scan)
    estimate = fit_surface(
        _build_estimate(prediction, scan, pixel_um[0], calibration.column), scan, pixel_um
    )
    fovea_scores = np.where(
        prediction["retina"] > 0, 1 / (1 + np.exp(-prediction["fovea"].clip(-30, 30))), 0
    )
    estimate = replace(
        estimate,
        shared_error=min(1.0, calibration.mean / calibration.column),
        fovea=locate_fovea(
            fovea_scores, _FOVEA_THRESHOLD, scan, pixel_um[1], _FOVEA_MAX_PEAK_RATIO
        ),
    )
    return discard_false_fovea(estimate, scan, pixel_um[1])


def _detect_choroid(prediction: Prediction) -> Array:
    """Return a (frame, bin) mask of the bins that show choroid below an upright retina."""
    has_retina = compute_running_mean(prediction["retina"], 2) > 0
    is_bscan = has_retina.mean(1, keepdims=True) >= _MIN_RETINA_FRACTION
    has_choroid: Array = (
        has_retina & is_bscan & (prediction["present"] > 0) & (prediction["bm"] > prediction["ilm"])
    )
    has_choroid &= ~_detect_dark_bins(prediction)
    # Drop isolated bins, which are more often a reflection than choroid.
    return has_choroid & (compute_running_mean(has_choroid, 4) > 0.45)


def _detect_dark_bins(prediction: Prediction) -> Array:
    """Return a (frame, bin) mask of the bins without signal, dilated by one bin.

    It uses pixel intensity, because the network extrapolates boundaries into shadows.
    """
    is_dark: Array = compute_running_mean(prediction["peak_intensity"] < _MIN_PEAK_INTENSITY, 1) > 0
    return is_dark


def _pool_adjacent_frames(prediction: Prediction, scan: Scan) -> Prediction:
    """In a dense raster, average thickness and visibility over adjacent frames that agree."""
    assert scan.geometry.paths is not None
    frame_offsets_um = scan.geometry.paths.compute_offsets_mm() * 1000
    thickness = prediction["csi"] - prediction["bm"]
    uncertainty = prediction["uncertainty"]
    has_choroid = _detect_choroid(prediction)
    values = np.stack([thickness, prediction["visible"].clip(-4, 4), np.ones_like(thickness)])
    totals, frame_indices = np.zeros_like(values), np.arange(len(thickness))
    for shift in range(-5, 6):
        neighbour = (frame_indices + shift).clip(0, frame_indices[-1])
        distance_um = (frame_offsets_um[neighbour] - frame_offsets_um)[:, None]
        distance_term = (distance_um / _POOLING_SIGMA_UM) ** 2
        variance = uncertainty[neighbour] ** 2 + uncertainty**2
        difference_term = (thickness[neighbour] - thickness) ** 2 / variance / 4
        is_in_scan = (neighbour == frame_indices + shift)[:, None]
        is_usable = has_choroid[neighbour] & is_in_scan if shift else True
        weights = np.exp(-0.5 * (distance_term + difference_term).clip(max=60))
        totals += values[:, neighbour] * is_usable * weights
    # The uncertainty is not reduced, because the errors of adjacent frames are correlated.
    return prediction | {
        "csi": prediction["bm"] + totals[0] / totals[2],
        "visible": totals[1] / totals[2],
    }


def _build_estimate(
    prediction: Prediction, scan: Scan, axial_um: float, interval_factor: float
) -> Estimate:
    """Convert the prediction per bin to an Estimate per column.

    `interval_factor` scales the predicted uncertainty to the half-width of the interval.
    """
    _, row_count, column_count = scan.frames.shape
    thickness = prediction["csi"] - prediction["bm"]
    has_choroid = _detect_choroid(prediction)
    is_visible = has_choroid & (_compute_masked_mean(prediction["visible"], has_choroid, 2) > 0)
    is_shadowed, bm_rows = _interpolate_shadows(prediction, has_choroid)
    has_choroid = has_choroid | is_shadowed
    has_retina = (prediction["retina"] > 0) & ~_detect_dark_bins(prediction)
    edge_distance_um = (row_count - prediction["csi"]) * axial_um
    is_in_image = has_choroid & (edge_distance_um > _MIN_EDGE_DISTANCE_UM)
    max_uncertainty = _MAX_UNCERTAINTY[0] / axial_um + _MAX_UNCERTAINTY[1] * thickness
    is_visible &= is_in_image & (
        _compute_masked_mean(prediction["uncertainty"], is_visible, 1) < max_uncertainty
    )

    bin_indices = map_columns_to_bins(has_choroid.shape[1], column_count)

    def upsample_bins(values: Array, is_valid: Array) -> Array:
        """Interpolate bins to columns. A valid bin keeps its value next to an invalid one."""
        values = np.where(is_valid, values, np.nan)
        interpolated = resample_columns(values, column_count)
        return np.where(np.isnan(interpolated), values[:, bin_indices], interpolated)

    bm = upsample_bins(bm_rows, has_choroid)
    unmasked_thickness = _compute_masked_mean(thickness, is_in_image & ~is_shadowed, 2)
    smoothed_thickness = (thickness + _compute_masked_mean(thickness, is_visible, 1)) / 2
    thickness = upsample_bins(smoothed_thickness, is_visible).clip(0)
    edge_half_width_um = np.interp(
        edge_distance_um,
        (_MIN_EDGE_DISTANCE_UM, _SAFE_EDGE_DISTANCE_UM),
        (_MAX_EDGE_HALF_WIDTH_UM, 0),
    )
    uncertainty = np.hypot(
        prediction["uncertainty"], edge_half_width_um / axial_um / interval_factor
    )
    half_width = interval_factor * np.abs(
        upsample_bins(_compute_masked_mean(uncertainty, is_visible, 1), is_visible)
    )
    csi_lower_bound = np.minimum(prediction["min_csi"], np.minimum(prediction["csi"], row_count))
    visible_depth = upsample_bins(np.where(is_shadowed, bm_rows, csi_lower_bound), has_choroid)
    return Estimate(
        thickness,
        ilm=upsample_bins(prediction["ilm"], has_retina & has_choroid.any(1, keepdims=True)),
        bm=bm,
        csi=bm + thickness,
        thickness_low=(thickness - half_width).clip(0),
        thickness_high=thickness + half_width,
        thickness_at_least=(visible_depth - bm).clip(0),
        thickness_declined=upsample_bins(unmasked_thickness, is_in_image & ~is_shadowed).clip(0),
    )


def _interpolate_shadows(prediction: Prediction, has_choroid: Array) -> tuple[Array, Array]:
    """Return the (frame, bin) mask of floater and blink shadows, and BM interpolated across them.

    A shadowed bin is dark or shows no retina, unlike the disc, and has choroid on both sides. A
    frame with no choroid takes the mask and BM of the nearest frame that has some.
    """
    is_shadowed, bm = np.zeros_like(has_choroid), prediction["bm"].copy()
    frame_has_choroid = has_choroid.any(1)
    is_blank = _detect_dark_bins(prediction) | (prediction["retina"] < 0)
    for frame in np.flatnonzero(frame_has_choroid & ~has_choroid.all(1)):
        gaps = np.flatnonzero(np.diff(has_choroid[frame], prepend=True, append=True)).reshape(-1, 2)
        for start, end in gaps.tolist():
            is_enclosed = start > 0 and end < has_choroid.shape[1]
            if is_enclosed and is_blank[frame, start:end].mean() > 0.6:
                is_shadowed[frame, start:end] = True
                bm[frame, start - 1 : end + 1] = np.linspace(
                    bm[frame, start - 1], bm[frame, end], end - start + 2
                )
    choroid_frames = np.flatnonzero(frame_has_choroid)
    for frame in np.flatnonzero(~frame_has_choroid):
        nearest = choroid_frames[np.abs(choroid_frames - frame).argmin()]
        is_shadowed[frame], bm[frame] = has_choroid[nearest], bm[nearest]
    return is_shadowed, bm


def _compute_masked_mean(values: Array, mask: Array, radius: int) -> Array:
    coverage = compute_running_mean(mask, radius).clip(1e-6)
    return compute_running_mean(values * mask, radius) / coverage
