"""The loss on the disagreement in subfoveal thickness between two repeat scans."""

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_training.config import Repeats
from choroidkit_training.dataset.crop import DEPTH_COUNT, DEPTH_STEP_UM

# Bounds the loss of a pair whose scans do not show the same location.
_MIN_LIKELIHOOD = 1e-3
# A crop whose fovea target sums to at most this over its bins does not contain the fovea.
_MIN_FOVEA_WEIGHT = 1.5


def compute_repeat_loss(
    log_probabilities: Tensor, depth_rows: Tensor, fovea: Tensor, settings: Repeats
) -> Tensor:
    """Return the negative log-likelihood that crops 2i and 2i + 1 have equal subfoveal thickness.

    Thickness is compared in the source scans' micrometres. The two crops are warped independently,
    so a constant output does not minimise the loss.

    Args:
        log_probabilities: The CSI's log-probabilities (crop, row, bin).
        depth_rows: The row of each source depth below BM (crop, depth, bin); NaN without BM.
        fovea: The fovea target (crop, bin), which weights the bins.
        settings: The loss's weight and tolerance.
    """
    weights = fovea.nan_to_num() * depth_rows[:, 0].isfinite()
    row_cdf = functional.pad(log_probabilities.clamp(min=-30).exp().cumsum(1), (0, 0, 1, 0))
    rows = depth_rows.nan_to_num().clamp(0, log_probabilities.shape[1] - 1e-3)
    lower = rows.long()
    bin_cdf = torch.lerp(row_cdf.gather(1, lower), row_cdf.gather(1, lower + 1), rows - lower)
    cdf = (bin_cdf * weights[:, None]).sum(2) / weights.sum(1, keepdim=True).clamp(min=1e-6)
    # The last element is the probability of a CSI below the maximum depth.
    pmf = functional.pad(functional.pad(cdf, (1, 0)), (0, 1), value=1.0).diff(dim=1).clamp(min=0)

    depths_um = torch.arange(DEPTH_COUNT + 1, device=pmf.device) * DEPTH_STEP_UM
    kernel = torch.exp(-(depths_um[:, None] - depths_um).abs() / settings.tolerance_um)
    losses = -((pmf[0::2] @ kernel * pmf[1::2]).sum(1) + _MIN_LIKELIHOOD).log()
    is_valid = (weights.sum(1) > _MIN_FOVEA_WEIGHT).view(-1, 2).all(1)
    return settings.loss_weight * (losses * is_valid).sum() / is_valid.sum().clamp(min=1)
