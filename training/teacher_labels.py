"""Model labels for a macular line scan: the consensus of teacher networks on augmented views."""

import numpy as np
import torch
from scipy import ndimage, spatial, special

from choroidkit import Frames, Runtime, Scan
from choroidkit_estimators.networks.resunet.bm_spline import fit_bm_spline
from choroidkit_estimators.networks.resunet.prediction import predict_scan
from choroidkit_estimators.networks.weights import load_for_inference
from choroidkit_estimators.resampling import resample_columns
from choroidkit_estimators.white_padding import remove_white_padding

# Each view's (axial scale, lateral scale, gamma).
VIEWS = ((1, 1, 1), (0.8, 0.75, 0.8), (1.2, 0.75, 0.75), (1, 0.6, 1.2))
# The scans are centred on the fovea, so the disc is never within this distance of the centre.
MACULA_RADIUS_UM = 2300
FOVEA_PRIOR_SIGMA_UM = 450


def predict_labels(pixels, pixel_um, diagnosis, teachers):
    """Return a manifest's curves in rows, or None if BM is found in under 35% of columns."""
    axial_um, lateral_um = pixel_um
    by_teacher = [_predict_views(pixels, axial_um, lateral_um, teacher) for teacher in teachers]
    # A teacher trained on degraded scans is overconfident, so the CSI is pooled over all teachers.
    views = by_teacher[-1] | {"csi": np.concatenate([values["csi"] for values in by_teacher])}
    consensus = {name: np.median(values, 0) for name, values in views.items()}
    deviation = {name: np.abs(values - consensus[name]).mean(0) for name, values in views.items()}
    x_um = (np.arange(pixels.shape[1]) + 0.5 - pixels.shape[1] / 2) * lateral_um
    bm = _label_bm(consensus, deviation["bm"], x_um, diagnosis)
    if np.isfinite(bm).mean() < 0.35:
        return None
    present = np.where(np.isfinite(bm) | (np.abs(x_um) < MACULA_RADIUS_UM), 1.0, np.nan)
    present[(consensus["present"] < -1) & (consensus["retina"] > 0) & (np.abs(x_um) > 3000)] = 0
    return {
        "ilm": np.where(np.isfinite(bm), consensus["ilm"], np.nan) / axial_um,
        "bm": bm / axial_um,
        "csi": _label_csi(consensus, deviation["csi"], bm, lateral_um) / axial_um,
        "present": present,
        "fovea": _label_fovea(special.expit(views["fovea"]).mean(0), x_um),
    }


def _predict_views(pixels, axial_um, lateral_um, teacher):
    """Return each predicted field as (view, column), with depths in micrometres."""
    network, header = load_for_inference(teacher, "resunet", torch.device("cpu"))
    image, predictions = remove_white_padding(pixels) / 255, []
    for axial_scale, lateral_scale, gamma in VIEWS:
        scan = Scan(Frames.of(np.rint(255 * image**gamma).astype(np.uint8)))
        pixel_um = (axial_um * axial_scale, lateral_um * lateral_scale)
        prediction = predict_scan(scan, network, pixel_um, True, Runtime("cpu", 1))
        predictions.append(
            {
                name: resample_columns(values[0], image.shape[1])
                for name, values in prediction.items()
            }
        )
    views = {name: np.stack([view[name] for view in predictions]) for name in predictions[0]}
    for name in ("ilm", "bm", "csi", "uncertainty"):
        views[name] *= axial_um
    views["bm"] += header.calibration.offset_um
    views["csi"] -= header.calibration.csi_offset_um
    return views


def _find_runs(mask):
    """Return a slice for each run of True in `mask`."""
    return [span for (span,) in ndimage.find_objects(ndimage.label(mask)[0])]


def _label_bm(consensus, deviation, x_um, diagnosis):
    """Return the teacher's BM where it is confident, and a spline through that under lesions."""
    lateral_um, predicted = x_um[1] - x_um[0], consensus["bm"]
    has_choroid = (consensus["retina"] > 0) & (consensus["present"] > 0)
    slope_sigma = 0.006 if diagnosis in ("cnv", "drusen") else 0.03
    [spline] = fit_bm_spline(
        predicted[None], 2 * deviation[None], has_choroid[None], lateral_um, slope_sigma
    )
    is_confident = has_choroid & (np.abs(predicted - spline) < 12) & (deviation < 6)
    bm = np.where(is_confident, predicted, np.nan)
    if is_confident.mean() < 0.35:
        return bm
    for gap in _find_runs(~is_confident):
        is_enclosed = gap.start > 0 and gap.stop < len(bm) and np.ptp(x_um[gap]) < 3500
        if is_enclosed and (has_choroid[gap].all() or np.abs(x_um[gap]).min() < MACULA_RADIUS_UM):
            bm[gap] = spline[gap]
    # A dome in the spline is the top of a lesion, whatever the teacher's confidence.
    if diagnosis == "cnv":
        rise = _compute_lower_envelope(bm) - spline
        for dome in _find_runs(rise > 12):
            if rise[dome].max() > 55:
                bm[dome] = np.nan
    return bm


def _compute_lower_envelope(bm):
    known = np.flatnonzero(np.isfinite(bm))
    far_above = [(known[0], -1e4), (known[-1], -1e4)]
    corners = spatial.ConvexHull([*zip(known, bm[known], strict=True), *far_above]).vertices
    hull_columns = known[np.sort(corners[corners < len(known)])]
    return np.interp(np.arange(len(bm)), hull_columns, bm[hull_columns])


def _label_csi(consensus, deviation, bm, lateral_um):
    """Return the CSI in confident columns, or all NaN if at most 55% of columns are confident.

    The few confident columns of a low-SNR scan are often wrong.
    """
    csi = consensus["csi"]

    def make_window(length_um):
        return np.ones(round(length_um / lateral_um))

    uncertainty = np.hypot(consensus["uncertainty"], 2 * deviation)
    uncertainty = ndimage.uniform_filter1d(uncertainty, len(make_window(300)), mode="nearest")
    uncertainty /= 14 + 0.075 * (csi - consensus["bm"]).clip(0)
    is_plausible = csi > bm + 12
    is_confident = ndimage.binary_opening(is_plausible & (uncertainty < 1), make_window(600))
    is_gap = (
        ndimage.binary_closing(is_confident, make_window(1500)) & is_plausible & (uncertainty < 1.7)
    )
    return np.where((is_confident | is_gap) & (is_confident.mean() > 0.55), csi, np.nan)


def _label_fovea(scores, x_um):
    """Return the fovea's column, from `scores` times a prior around the scan's centre.

    In oedema the teacher's score is low, but its peak near the centre is still informative.
    """
    posterior = (scores + 0.002) * np.exp(-0.5 * (x_um / FOVEA_PRIOR_SIGMA_UM) ** 2)
    peak = posterior.argmax()
    if scores[peak] < 0.004:
        return np.nan
    is_near = np.abs(x_um - x_um[peak]) < 200
    return np.average(np.arange(len(scores)) + 0.5, weights=posterior * is_near)
