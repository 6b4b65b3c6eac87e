"""The U-Net's decoded outputs for each bin of a scan. A bin is `stride` grid columns of a frame."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from choroidkit import Array, Runtime, Scan
from choroidkit_estimators.networks.batching import map_batches
from choroidkit_estimators.networks.preprocessing import preprocess_frames
from choroidkit_estimators.networks.resunet.decoding import (
    FIELDS,
    LENGTH_FIELDS,
    POSITION_FIELDS,
    compute_choroid_probability,
    decode_bm,
    decode_fields,
)
from choroidkit_estimators.networks.resunet.model import ResUNet
from choroidkit_estimators.networks.resunet.probabilities import (
    predict_boundary_probabilities,
    refine_csi_probabilities,
)

_ABOVE_RETINA_UM = 160.0
_BELOW_RETINA_UM = 1050.0
_GRID_UM = 5.0
# Minimum correlation of nearby bins' depth profiles: near 0 in noise, and near 1 in a retina.
_MIN_PROFILE_CORRELATION = 0.25

# Each of FIELDS, and `peak_intensity`, as (frame, bin). Lengths are in the scan's rows.
Prediction = dict[str, Array]


def predict_scan(
    scan: Scan,
    network: ResUNet,
    pixel_um: tuple[float, float],
    flip_augmentation: bool,
    runtime: Runtime,
) -> Prediction:
    """Run `network` on every frame, at the (axial, lateral) pixel size `pixel_um`."""
    shape, device = _compute_grid_shape(network, scan, pixel_um), next(network.parameters()).device
    frames = map_batches(
        scan,
        device,
        runtime,
        lambda pixels: _predict_batch(network, pixels, shape, flip_augmentation),
    )
    prediction = dict(zip((*FIELDS, "peak_intensity"), np.stack(frames, axis=1), strict=True))
    return prediction | {
        name: prediction[name] * (scan.frames.shape[1] / shape[0]) for name in LENGTH_FIELDS
    }


def _compute_grid_shape(
    network: ResUNet, scan: Scan, pixel_um: tuple[float, float]
) -> tuple[int, int]:
    grid, size_multiple = network.spec.grid, network.spec.size_multiple
    _, row_count, column_count = scan.frames.shape
    block_count = max(2, round(column_count * pixel_um[1] / grid.lateral_um / size_multiple))
    return grid.shape or (
        max(8, round(row_count * pixel_um[0] / grid.axial_um)),
        block_count * size_multiple,
    )


def _predict_batch(
    network: ResUNet, pixels: Tensor, shape: tuple[int, int], flip_augmentation: bool
) -> list[Array]:
    """Return a (field, bin) array per frame, with positions in rows of the uncropped grid."""
    images = preprocess_frames(pixels, shape)
    # Flip each frame so that its brighter half is on the left, which makes the result
    # mirror-invariant.
    left_sum, right_sum = (half.sum((1, 2)) for half in images.chunk(2, 2))
    is_flipped = (right_sum > left_sum).tolist()
    images[is_flipped] = images[is_flipped].flip(2)
    row_ranges = (
        [(0, shape[0])] * len(images) if network.spec.grid.shape else _find_tissue_rows(images)
    )
    size_multiple, grid = network.spec.size_multiple, network.spec.grid
    bin_um = grid.lateral_um * network.spec.stride
    heights = [-(-(bottom - top) // size_multiple) * size_multiple for top, bottom in row_ranges]
    padded = functional.pad(images, (0, 0, 0, size_multiple))
    decoded: dict[int, Array] = {}
    for height in set(heights):
        frame_indices = [
            index for index, frame_height in enumerate(heights) if frame_height == height
        ]
        tops = [row_ranges[index][0] for index in frame_indices]
        batch = torch.stack(
            [
                padded[index, top : top + height]
                for index, top in zip(frame_indices, tops, strict=True)
            ]
        )
        probabilities, flags = predict_boundary_probabilities(network, batch, flip_augmentation)
        bm = decode_bm(probabilities, flags, grid.axial_um, bin_um)
        if network.csi_net is not None:
            valid_bm = bm.where(compute_choroid_probability(flags) > 0.5, torch.nan)
            probabilities[:, 2] = refine_csi_probabilities(
                network.csi_net, batch, valid_bm, probabilities[:, 2], flip_augmentation
            )
        fields = decode_fields(probabilities, flags, bm).cpu().numpy()
        fields[:, list(map(FIELDS.index, POSITION_FIELDS))] += np.array(tops)[:, None, None]
        peak_intensity = _compute_peak_intensity(batch, network.spec.stride).cpu().numpy()
        decoded |= zip(frame_indices, np.hstack([fields, peak_intensity]), strict=True)
    return [
        decoded[index][:, :: -1 if was_flipped else 1]
        for index, was_flipped in enumerate(is_flipped)
    ]


def _compute_peak_intensity(images: Tensor, bin_width: int) -> Tensor:
    """Return the peak intensity (frame, 1, bin).

    It is 0 in a frame of pure noise, which normalisation would otherwise make bright.
    """
    blocks = functional.avg_pool2d(images[:, None], (8, bin_width))
    # Skip the last rows: they may be padding, which would correlate like a layer.
    tissue = blocks[:, 0, : max(2, blocks.shape[2] - 4)]
    profiles = tissue - tissue.mean(1, keepdim=True)
    correlation = functional.cosine_similarity(profiles[..., 2:], profiles[..., :-2], 1).mean(1)
    return blocks.amax(2) * (correlation > _MIN_PROFILE_CORRELATION)[:, None, None]


def _find_tissue_rows(images: Tensor) -> list[tuple[int, int]]:
    """Return each frame's (top, bottom) rows, from above the retina to below the deepest CSI."""
    pooled = functional.avg_pool2d(images[:, None], (8, 32), ceil_mode=True)[:, 0]
    peaks = pooled.amax(1, keepdim=True)
    tissue = (pooled > 0.25).any(2).int()
    bright = ((pooled > 0.8 * peaks) & (peaks > 0.4)).any(2).int()
    tops = tissue.argmax(1) * 8 - round(_ABOVE_RETINA_UM / _GRID_UM)
    bottoms = (bright.shape[1] - bright.flip(1).argmax(1)) * 8 + round(_BELOW_RETINA_UM / _GRID_UM)
    return list(
        zip(tops.clamp(min=0).tolist(), bottoms.clamp(max=images.shape[1]).tolist(), strict=True)
    )
