"""Decode the U-Net's row probabilities to boundary positions and their uncertainty."""

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_estimators.networks.resunet.bm_spline import regularise_bm
from choroidkit_estimators.shortest_path import find_shortest_paths

# The fields of each bin, in output order. Lengths are in grid rows, and flags are logits.
# `uncertainty` is the expected error of the thickness, and `min_csi` the CSI's 5% quantile.
LENGTH_FIELDS = ("ilm", "bm", "csi", "uncertainty", "min_csi")
POSITION_FIELDS = ("ilm", "bm", "csi", "min_csi")
FIELDS = (*LENGTH_FIELDS, "retina", "present", "visible", "fovea")
_MAX_DEPTH_ROWS = 256
_PATH_MAX_STEP = 7
_PATH_STEP_PENALTY = 0.12
# Standard deviation, in rows, of the window around the path that refines the CSI.
_CSI_WINDOW_SIGMA = 4.0


def compute_choroid_probability(flags: Tensor) -> Tensor:
    return flags[:, :2].amin(1).sigmoid()


def decode_bm(probabilities: Tensor, flags: Tensor, row_um: float, bin_um: float) -> Tensor:
    """Return BM's rows (frame, bin).

    `probabilities` is (frame, boundary, bin, row) and `flags` is (frame, flag, bin). `row_um` is
    the row height and `bin_um` the bin width.
    """
    bm = _locate_peaks(probabilities[:, 1])
    depth_um, uncertainty_um = (
        (torch.stack([bm, _compute_expected_error(probabilities[:, 1], bm)]) * row_um).cpu().numpy()
    )
    regularised_um = regularise_bm(
        depth_um, uncertainty_um, compute_choroid_probability(flags).cpu().numpy(), bin_um
    )
    return bm.new_tensor(regularised_um / row_um).clamp_(0, probabilities.shape[-1])


def decode_fields(probabilities: Tensor, flags: Tensor, bm: Tensor) -> Tensor:
    """Return all FIELDS as (frame, field, bin), given `bm` from `decode_bm`."""
    ilm = _locate_peaks(probabilities[:, 0])
    csi = _trace_csi(bm, probabilities[:, 2], compute_choroid_probability(flags))
    # The error is relative to the decoded boundaries, so it is large where one crosses improbable
    # rows.
    uncertainty = torch.hypot(
        _compute_expected_error(probabilities[:, 1], bm),
        _compute_expected_error(probabilities[:, 2], csi),
    )
    min_csi = (probabilities[:, 2].cumsum(-1) < 0.05).sum(-1)
    return torch.cat([torch.stack([ilm, bm, csi, uncertainty, min_csi], 1), flags], 1)


def _compute_expected_error(probabilities: Tensor, boundary: Tensor) -> Tensor:
    """Return the expected absolute distance from `boundary`, in rows."""
    rows = torch.arange(probabilities.shape[-1], device=probabilities.device) + 0.5
    return (probabilities * (rows - boundary[..., None]).abs_()).sum(-1)


def _locate_peaks(probabilities: Tensor) -> Tensor:
    """Return the sub-pixel row of each bin's probability peak."""
    # A running median stops an outlier bin from moving the boundary to another layer.
    modes = functional.pad(probabilities.argmax(-1).float(), (2, 2), mode="replicate")
    median_modes = modes.unfold(-1, 5, 1).sort(-1).values[..., 2:3].long()
    offsets = torch.arange(-4, 5, device=probabilities.device)
    window_rows = (median_modes + offsets).clamp(0, probabilities.shape[-1] - 1)
    weights = probabilities.gather(-1, window_rows)
    return (weights * (window_rows + 0.5)).sum(-1) / weights.sum(-1)


def _trace_csi(bm: Tensor, probabilities: Tensor, choroid_probability: Tensor) -> Tensor:
    """Trace the CSI in depth below BM, where it is smooth at any tilt, and return its rows."""
    height = probabilities.shape[-1]
    depths = torch.arange(min(_MAX_DEPTH_ROWS, height), device=probabilities.device)
    rows = bm.long()[..., None] + 1 + depths
    depth_probabilities = probabilities.gather(-1, rows.clamp(max=height - 1)) * (rows < height)
    costs = depth_probabilities.add(1e-7).log_().mul_(-choroid_probability[..., None])
    offsets = (depths - _find_path(costs)[..., None]) / _CSI_WINDOW_SIGMA
    weights = (depth_probabilities + 1e-9) * offsets.square_().clamp_(max=40).mul_(-0.5).exp_()
    return (weights * (rows + 0.5)).sum(-1) / weights.sum(-1)


def _find_path(costs: Tensor) -> Tensor:
    """Find the path on the CPU: the steps are sequential, and too small to gain from a GPU."""
    by_column = costs.permute(1, 2, 0).contiguous().cpu().numpy()
    paths = find_shortest_paths(by_column, _PATH_MAX_STEP, _PATH_STEP_PENALTY)
    return torch.from_numpy(paths).to(costs.device)
