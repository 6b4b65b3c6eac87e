"""Segment the vessel lumens in selected frames of a scan."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from choroidkit import Array, BScan, Estimate, Runtime, Scan
from choroidkit_estimators.networks.batching import map_in_threads
from choroidkit_estimators.networks.devices import lock_gpu
from choroidkit_estimators.networks.vessels.choroid_roi import ChoroidROI, standardise_intensity
from choroidkit_estimators.networks.vessels.masks import compute_lumen_mask
from choroidkit_estimators.networks.vessels.model import VesselNet
from choroidkit_estimators.networks.weights import load_for_inference
from choroidkit_estimators.pixel_size import estimate_pixel_size_um

# Standard deviation of the Gaussian frame weights: frames this close cross the same vessels.
_AVERAGING_SIGMA_UM = 22.0
# Mean squared row-to-row difference at which an input counts as noisy. Pure noise has about 1.5.
_NOISE_THRESHOLD = 0.8


def segment_lumen(
    scan: Scan,
    estimate: Estimate,
    frames: Sequence[int],
    neighbours: int,
    weights_path: Path,
    runtime: Runtime,
    device: torch.device,
) -> list[Array]:
    """Return a lumen mask (row, column) for each of `frames`.

    Columns whose signal is too low to show vessels are masked. Up to `neighbours` frames on each
    side are averaged into a frame's input.
    """
    network, _ = load_for_inference(weights_path, "learned", device)
    assert isinstance(network, VesselNet)
    pixel_um = estimate_pixel_size_um(scan, _measure_retina_px(estimate))
    frame_shape = scan.frames.shape[1:]
    frame_weights = {frame: _compute_frame_weights(scan, frame, neighbours) for frame in frames}

    def prepare_input(frame: int) -> tuple[ChoroidROI, Tensor] | None:
        bscan = BScan(scan, estimate, frame)
        roi = ChoroidROI.from_boundaries(
            bscan.curve("bm"), bscan.curve("csi"), frame_shape[0], pixel_um, network.spec
        )
        return (roi, roi.build_input(bscan.image)) if roi else None

    required_frames = sorted(
        {neighbour for weights in frame_weights.values() for neighbour in weights}
    )
    inputs = dict(
        zip(required_frames, map_in_threads(prepare_input, required_frames, runtime), strict=True)
    )

    def segment_frame(frame: int) -> Array:
        if (frame_input := inputs[frame]) is None:
            return np.zeros(frame_shape, bool)
        roi, channels = frame_input
        weighted_inputs = [
            (neighbour_input[1], weight)
            for neighbour, weight in frame_weights[frame].items()
            if (neighbour_input := inputs[neighbour])
        ]
        averaged = _average_inputs(channels, weighted_inputs)[None]
        with lock_gpu(device):
            [logits] = network(averaged.to(device, memory_format=torch.channels_last))
            probabilities = logits.sigmoid_().cpu()[None]
        upsampled = functional.interpolate(probabilities, roi.inside.shape, mode="bilinear")
        return compute_lumen_mask(upsampled[0, 0].numpy(), roi, frame_shape, pixel_um[1])

    return map_in_threads(segment_frame, frames, runtime)


def _measure_retina_px(estimate: Estimate) -> float | None:
    """Return the median retinal thickness in rows, from which a missing pixel size is estimated."""
    if estimate.ilm is None or estimate.bm is None:
        return None
    thicknesses_px = (estimate.bm - estimate.ilm)[:, ::8]
    thicknesses_px = thicknesses_px[thicknesses_px > 0]
    return float(np.median(thicknesses_px).round()) if thicknesses_px.size else None


def _compute_frame_weights(scan: Scan, frame: int, radius: int) -> dict[int, float]:
    """Return the averaging weight of each frame within `radius` frames of `frame`."""
    paths = scan.geometry.paths
    if not scan.geometry.slice_um or paths is None:
        return {frame: 1.0}
    offsets_um = paths.compute_offsets_mm() * 1000
    neighbours = np.arange(max(0, frame - radius), min(len(offsets_um), frame + radius + 1))
    weights = np.exp(
        -0.5 * ((offsets_um[neighbours] - offsets_um[frame]) / _AVERAGING_SIGMA_UM) ** 2
    )
    return dict(
        zip(neighbours[weights > 0.1].tolist(), weights[weights > 0.1].tolist(), strict=True)
    )


def _average_inputs(centre: Tensor, weighted_inputs: Sequence[tuple[Tensor, float]]) -> Tensor:
    """Average the intensity channel over the weighted inputs that have choroid at each pixel."""
    if len(weighted_inputs) == 1:
        return centre
    # Small vessels differ between frames, so a low-noise frame is averaged only in the deep
    # choroid, where vessels are large and the signal is weak.
    noise_level = float((centre[0].diff(dim=0).square() * centre[1, 1:]).sum() / centre[1].sum())
    depth = centre[1].cumsum(0) / centre[1].sum(0).clamp(min=1)
    neighbour_gain = (3 * depth - 1).clamp_(min(1.0, (noise_level / _NOISE_THRESHOLD) ** 2), 1)
    total, weight_sum = centre[0] * 1e-3, torch.full_like(centre[0], 1e-3)
    for channels, weight in weighted_inputs:
        row_count = min(channels.shape[1], centre.shape[1])
        pixel_weights = channels[1, :row_count] * (
            weight if channels is centre else weight * neighbour_gain[:row_count]
        )
        total[:row_count].addcmul_(channels[0, :row_count], pixel_weights)
        weight_sum[:row_count] += pixel_weights
    return standardise_intensity(
        torch.stack([torch.lerp(centre[0], total / weight_sum, centre[1]), centre[1]])
    )
