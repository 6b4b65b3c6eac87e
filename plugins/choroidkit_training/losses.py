"""The loss function of each network, on a batch from its crop sampler."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_estimators.networks.direct.model import extract_brightest_patches
from choroidkit_estimators.networks.preprocessing import normalise_intensity
from choroidkit_estimators.networks.resunet.flattening import compute_window_tops, flatten_images
from choroidkit_estimators.networks.specs import DirectSpec, ResUNetSpec
from choroidkit_training.config import Repeats
from choroidkit_training.repeat_loss import compute_repeat_loss
from choroidkit_training.simulation.rng import RandomGenerator, evaluate_gaussian

Forward = Callable[[Tensor], tuple[Tensor, ...]]


def compute_resunet_loss(
    forward: Forward, spec: ResUNetSpec, batch: Sequence[Tensor], repeats: Repeats | None = None
) -> Tensor:
    images, curves, flags, _ = _preprocess_batch(batch, spec)
    log_probabilities, logits = forward(images[:, None])

    is_known = curves.isfinite()
    is_hidden = torch.zeros_like(is_known)
    is_hidden[:, 2] = flags[:, 2] == 0
    bin_losses = _compute_row_loss(log_probabilities, curves, is_hidden)
    boundary_weights = images.new_tensor([0.4, 1.0, 1.5])[:, None]
    boundary_loss = (bin_losses * boundary_weights * is_known).sum() / is_known.sum().clamp(min=1)
    flag_weights = images.new_tensor([0.5, 1.0, 1.0, 6.0])[:, None]
    loss = boundary_loss + (_compute_flag_loss(logits, flags) * flag_weights).mean() * 3
    if repeats is None:
        return loss
    depth_rows, is_paired = _preprocess_pairs(batch, spec)
    return loss + compute_repeat_loss(
        log_probabilities[is_paired, 2], depth_rows, flags[is_paired, 3], repeats
    )


def compute_csi_net_loss(
    forward: Callable[[Tensor], Tensor],
    spec: ResUNetSpec,
    batch: Sequence[Tensor],
    repeats: Repeats | None = None,
) -> Tensor:
    images, curves, flags, noisy_bm = _preprocess_batch(batch, spec)
    csi, visible, tops = curves[:, 2], flags[:, 2], compute_window_tops(noisy_bm)
    log_probabilities = forward(flatten_images(images, tops)[:, None])
    bin_losses = _compute_row_loss(log_probabilities, csi - tops, visible == 0)
    is_known = csi.isfinite()
    loss = (bin_losses * is_known).sum() / is_known.sum().clamp(min=1)
    if repeats is None:
        return loss
    depth_rows, is_paired = _preprocess_pairs(batch, spec)
    window_rows = depth_rows - tops[is_paired, None]
    return loss + compute_repeat_loss(
        log_probabilities[is_paired], window_rows, flags[is_paired, 3], repeats
    )


def _preprocess_pairs(batch: Sequence[Tensor], spec: ResUNetSpec) -> tuple[Tensor, Tensor]:
    """Return a `PairCropSampler` batch's `depth_rows` by column bin, and `is_paired` (crop,)."""
    depth_rows, is_paired = batch[4:]
    return functional.avg_pool1d(depth_rows, spec.stride), is_paired[:, 0]


def _preprocess_batch(batch: Sequence[Tensor], spec: ResUNetSpec) -> list[Tensor]:
    """Return the normalised images, and the labels averaged over each column bin."""
    images, *labels = batch[:4]
    return [
        normalise_intensity(images),
        *(functional.avg_pool1d(label, spec.stride) for label in labels),
    ]


def _compute_row_loss(log_probabilities: Tensor, curves: Tensor, is_hidden: Tensor) -> Tensor:
    """Return the loss (..., bin) of `log_probabilities` (..., row, bin) for the rows `curves`."""
    height = log_probabilities.shape[-2]
    # A CSI below the image has the last row as its target, so the network never learns to predict a
    # shallower one.
    target_rows = curves.nan_to_num().clamp(0.5, height - 0.5).unsqueeze(-2)
    rows = torch.arange(height, device=curves.device)[:, None] + 0.5
    target = evaluate_gaussian(rows - target_rows, 0.9)
    cross_entropy = -(target * log_probabilities).sum(-2) / target.sum(-2)
    # The ranked probability score penalises distance from the target, and rewards calibrated
    # uncertainty.
    cumulative = log_probabilities.clamp(min=-30).exp().cumsum(-2)
    ranked_score = (cumulative - (rows + 0.5 - target_rows).clamp(0, 1)).square().sum(-2)
    # For a hidden CSI, use only a down-weighted cross-entropy, which trains a wide distribution.
    return torch.where(is_hidden, 0.4 * cross_entropy, cross_entropy + 0.15 * ranked_score)


def compute_direct_loss(
    forward: Forward,
    spec: DirectSpec,
    batch: Sequence[Tensor],
    patches_per_crop: int,
    rng: RandomGenerator,
) -> Tensor:
    """Return the thickness, error and classification loss on random strips of each crop."""
    height, width = spec.patch
    images, curves, flags, _ = batch
    strips, labels = [], []
    for image, crop_labels in zip(
        normalise_intensity(images), torch.cat([curves, flags], 1), strict=True
    ):
        for _ in range(patches_per_crop):
            left = rng.randint(0, image.shape[1] - width)
            strip = image[:, left : left + width]
            strips.append(strip.flip(1) if rng.sample_bernoulli(0.5) else strip)
            labels.append(crop_labels[:, left : left + width])
    patches, tops = extract_brightest_patches(torch.stack(strips), spec)
    _, bm, csi, _, present, visible, _ = torch.stack(labels).unbind(1)
    is_outside = (csi > tops[:, None] + height) | (bm < tops[:, None])
    has_choroid = _aggregate_labels(
        present == 1, present == 0, tolerance=0.04, rejection_threshold=0.12
    )
    has_full_depth = _aggregate_labels(
        (visible == 1) & ~is_outside,
        (visible == 0) | is_outside,
        tolerance=0.15,
        rejection_threshold=0.35,
    )
    has_full_depth[has_choroid == 0] = torch.nan
    is_usable = ((csi - bm).isfinite().float().mean(1) > 0.8) & (has_full_depth != 0)
    true_thickness = (csi - bm).nanmean(1).nan_to_num(1.0)

    thickness, log_error, logits = forward(patches[:, None])
    absolute_error = (thickness - true_thickness).abs()
    # Thick choroids have larger errors, which would dominate an unweighted loss.
    patch_losses = absolute_error / (true_thickness.clamp(min=1).sqrt() * 0.4)
    patch_losses = patch_losses + 0.2 * (
        absolute_error.detach() * torch.exp(-log_error.clamp(-3, 6)) + log_error.clamp(-3, 6)
    )
    patch_labels = torch.stack([has_choroid, has_full_depth], 1)
    classification_loss = _compute_flag_loss(logits, patch_labels).mean()
    regression_loss = (patch_losses * is_usable).sum() / is_usable.sum().clamp(min=1)
    return regression_loss + 1.5 * classification_loss


def compute_vessel_loss(forward: Forward, batch: Sequence[Tensor]) -> Tensor:
    """Return the supervised loss on simulated crops plus a consistency loss on real ones.

    Real scans have no lumen labels, so their augmented and original inputs must agree. Neither
    prediction is detached as a target for the lumen fraction, or both would drift together.
    """
    simulated_inputs, true_lumen, augmented_inputs, original_inputs = batch
    inputs = torch.cat([simulated_inputs, augmented_inputs, original_inputs])
    logits, inside = forward(inputs)[0], inputs[:, 1]
    group_sizes = [len(true_lumen), len(original_inputs), len(original_inputs)]
    simulated, augmented, original = torch.arange(len(logits)).split(group_sizes)

    def average_in_choroid(values: Tensor, indices: Tensor) -> Tensor:
        return (values * inside[indices]).sum((1, 2)) / inside[indices].sum((1, 2)).clamp(min=1)

    cross_entropy = functional.binary_cross_entropy_with_logits(
        logits[simulated], true_lumen, reduction="none"
    )
    probabilities = logits.sigmoid()
    loss = average_in_choroid(cross_entropy, simulated).mean()
    loss += 0.3 * average_in_choroid(probabilities[simulated] - true_lumen, simulated).abs().mean()
    if len(original_inputs):
        lumen_fractions = [
            average_in_choroid(probabilities[group], group) for group in (augmented, original)
        ]
        loss += 0.6 * (lumen_fractions[0] - lumen_fractions[1]).abs().mean()
        squared_differences = (probabilities[augmented] - probabilities[original]).square()
        loss += 0.2 * average_in_choroid(squared_differences, original).mean()
    return loss


def _aggregate_labels(
    is_positive: Tensor, is_negative: Tensor, tolerance: float, rejection_threshold: float
) -> Tensor:
    """Reduce column labels (patch, column) to 1, 0, or NaN if ambiguous or mostly unknown.

    A patch is 1 if at most `tolerance` of its columns are negative and over 70% are positive. It is
    0 if at least `rejection_threshold` of them are negative.
    """
    negative_fraction = is_negative.float().mean(1)
    label = torch.where(
        (negative_fraction <= tolerance) & (is_positive.float().mean(1) > 0.7), 1.0, torch.nan
    )
    return torch.where(negative_fraction >= rejection_threshold, 0.0, label)


def _compute_flag_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return the element-wise binary cross-entropy, which is 0 where `target` is NaN."""
    losses = functional.binary_cross_entropy_with_logits(
        logits, target.nan_to_num(), reduction="none"
    )
    return losses * target.isfinite()
