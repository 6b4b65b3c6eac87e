"""Predict each boundary's probability distribution over rows, with both U-Nets."""

from collections.abc import Callable

import torch
from torch import Tensor

from choroidkit_estimators.networks.resunet.flattening import (
    compute_window_tops,
    flatten_images,
    unflatten_probabilities,
)
from choroidkit_estimators.networks.resunet.model import CSINet, ResUNet
from choroidkit_estimators.networks.specs import CSI_WINDOW_ROWS

# Weight of `csi_net` in the mixture. Disagreement between the networks increases its variance.
_CSI_NET_WEIGHT = 0.5
# Minimum number of scleral rows below a CSI for the CSI network to detect it.
_MIN_SCLERA_ROWS = 12


def predict_boundary_probabilities(
    network: ResUNet, images: Tensor, flip_augmentation: bool
) -> list[Tensor]:
    """Return row probabilities (frame, boundary, bin, row) and flag logits (frame, flag, bin)."""

    def predict_batch(batch: Tensor) -> list[Tensor]:
        log_probabilities, flags = network(batch)
        return [_to_probabilities(log_probabilities), flags]

    return _run_with_flip(predict_batch, images, flip_augmentation)


def refine_csi_probabilities(
    network: CSINet, images: Tensor, bm: Tensor, prior: Tensor, flip_augmentation: bool
) -> Tensor:
    """Return the mixture of the CSI network's probabilities and `prior`, both (frame, bin, row).

    `prior` is from the first network. `bm` is (frame, bin) in rows, with NaN where it is unknown.
    """

    def predict_batch(batch: Tensor) -> list[Tensor]:
        # Flip the input, so that the errors of the two networks are less correlated.
        return [_to_probabilities(network(batch.flip(3))[:, None]).flip(2)]

    tops, height = compute_window_tops(bm), images.shape[1]
    [flattened] = _run_with_flip(predict_batch, flatten_images(images, tops), flip_augmentation)
    # The probability that either network puts below the flattened window goes to `prior`.
    last_rows = (tops + CSI_WINDOW_ROWS - _MIN_SCLERA_ROWS).long().clamp_(0, height - 1)
    prior_in_window = prior.cumsum(2).gather(2, last_rows[..., None])
    weighted = unflatten_probabilities(flattened[:, 0], tops, height)
    weighted *= _CSI_NET_WEIGHT * prior_in_window
    return weighted.addcmul_(prior, 1 - weighted.sum(2, keepdim=True))


def _to_probabilities(log_probabilities: Tensor) -> Tensor:
    return log_probabilities.clamp_(min=-30).exp_().transpose(2, 3)


def _run_with_flip(
    predict: Callable[[Tensor], list[Tensor]], images: Tensor, flip_augmentation: bool
) -> list[Tensor]:
    """Run `predict` on `images`, averaging with the mirrored input if `flip_augmentation` is set.

    Each output of `predict` must have the bins on axis 2.
    """

    def run_chunk(chunk: Tensor) -> list[Tensor]:
        batch = torch.cat([chunk, chunk.flip(3)]) if flip_augmentation else chunk
        outputs = predict(batch.contiguous(memory_format=torch.channels_last))
        return (
            [_average_with_mirrored(*output.chunk(2)) for output in outputs]
            if flip_augmentation
            else outputs
        )

    # A CPU is fastest with one frame, which fits its cache, and a GPU with the whole batch.
    chunks = images[:, None].split(1 if images.device.type == "cpu" else len(images))
    return [torch.cat(output) for output in zip(*map(run_chunk, chunks), strict=True)]


def _average_with_mirrored(original: Tensor, mirrored: Tensor) -> Tensor:
    return mirrored.flip(2).add_(original).div_(2)
