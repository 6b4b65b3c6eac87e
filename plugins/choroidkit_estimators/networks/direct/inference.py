"""Estimate a scan's choroidal thickness with one patch per vertical strip."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from choroidkit import Array, Estimate, Patch, Runtime, Scan, is_too_wide
from choroidkit_estimators.input_checks import diagnose_rejection
from choroidkit_estimators.networks.batching import map_batches
from choroidkit_estimators.networks.direct.model import DirectCNN, extract_brightest_patches
from choroidkit_estimators.networks.preprocessing import preprocess_frames
from choroidkit_estimators.networks.weights import load_for_inference
from choroidkit_estimators.pixel_size import estimate_pixel_size_um
from choroidkit_estimators.resampling import map_columns_to_bins

# A frame counts as a B-scan only if the choroid logit of one of its patches exceeds this.
_MIN_CHOROID_LOGIT = 2.0


def estimate_thickness(
    scan: Scan, weights_path: Path, runtime: Runtime, flip_augmentation: bool, device: torch.device
) -> Estimate:
    network, header = load_for_inference(weights_path, "direct", device)
    assert isinstance(network, DirectCNN)
    spec, (_, row_count, column_count) = network.spec, scan.frames.shape
    axial_um, lateral_um = estimate_pixel_size_um(scan)
    strip_count = max(1, round(column_count * lateral_um / spec.grid.lateral_um / spec.patch[1]))
    shape = (max(8, round(row_count * axial_um / spec.grid.axial_um)), strip_count * spec.patch[1])

    def predict_strips(input_scan: Scan, input_runtime: Runtime) -> Array:
        frames = map_batches(
            input_scan,
            device,
            input_runtime,
            lambda pixels: _predict_batch(network, pixels, shape, flip_augmentation),
        )
        return np.stack(frames, axis=1)

    top, thickness, expected_error, choroid_logits, full_depth_logits = predict_strips(
        scan, runtime
    )
    has_choroid = _detect_choroid(choroid_logits)
    if not has_choroid.any():
        silent_runtime = replace(runtime, on_progress=None)
        raise diagnose_rejection(
            scan, lambda flipped: _detect_choroid(predict_strips(flipped, silent_runtime)[3])
        )

    row_scale = row_count / shape[0]
    thickness = thickness * row_scale - header.calibration.thickness_offset_um / axial_um
    half_width = header.calibration.column * expected_error * row_scale
    # A patch's thickness is a mean, so test the interval for means, not the one for columns.
    is_uncertain = is_too_wide(
        header.calibration.mean * expected_error * row_scale * axial_um, thickness * axial_um
    )
    is_visible = (full_depth_logits > 0) & (thickness > 0) & ~is_uncertain
    thickness = np.where(has_choroid & is_visible, thickness, np.nan)
    strip_indices = map_columns_to_bins(strip_count, column_count)
    edges = np.searchsorted(strip_indices, np.arange(strip_count + 1)).tolist()
    bottom = np.minimum(top + spec.patch[0], shape[0])
    return Estimate(
        thickness[:, strip_indices],
        thickness_low=(thickness - half_width).clip(0)[:, strip_indices],
        thickness_high=(thickness + half_width)[:, strip_indices],
        shared_error=min(1.0, header.calibration.mean / header.calibration.column),
        # Without boundaries, the visible depth of a declined patch is unknown, so its lower bound
        # is 0.
        thickness_at_least=np.where(has_choroid & np.isnan(thickness), 0.0, np.nan)[
            :, strip_indices
        ],
        patches=tuple(
            Patch(
                frame,
                top[frame, strip] * row_scale,
                bottom[frame, strip] * row_scale,
                edges[strip],
                edges[strip + 1],
                value,
            )
            for (frame, strip), value in np.ndenumerate(thickness)
        ),
    )


def _detect_choroid(choroid_logits: Array) -> Array:
    has_choroid: Array = (choroid_logits > 0) & (
        choroid_logits.max(1, keepdims=True) > _MIN_CHOROID_LOGIT
    )
    return has_choroid


def _predict_batch(
    network: DirectCNN, pixels: Tensor, shape: tuple[int, int], flip_augmentation: bool
) -> list[Array]:
    """Return a (field, strip) array per frame.

    The fields are the patch's top, thickness and expected error in grid rows, and its two logits.
    """
    strips = (
        preprocess_frames(pixels, shape).unflatten(2, (-1, network.spec.patch[1])).transpose(1, 2)
    )
    patches, tops = extract_brightest_patches(strips.flatten(0, 1), network.spec)

    def run_network(batch: Tensor) -> Tensor:
        thickness, log_error, logits = network(
            batch[:, None].contiguous(memory_format=torch.channels_last)
        )
        return torch.stack(
            [tops.to(thickness.dtype), thickness, log_error.clamp(-3, 6).exp(), *logits.T], 1
        )

    outputs = (
        (run_network(patches) + run_network(patches.flip(2))) / 2
        if flip_augmentation
        else run_network(patches)
    )
    return list(outputs.unflatten(0, strips.shape[:2]).transpose(1, 2).cpu().numpy())
