"""One training image and its per-column labels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_training.simulation.rng import evaluate_gaussian

_FOVEA_SIGMA_UM = 110.0
# BM's depth as a fraction of the crop's height. Centring the tissue would leak the thickness.
BM_DEPTH_FRACTION = 0.4
# The repeat loss compares CSI distributions at these depths below BM in the source scan.
DEPTH_STEP_UM, DEPTH_COUNT = 10.0, 64


@dataclass
class Crop:
    """An image and its labels. NaN marks an unknown label, which the loss ignores."""

    # (row, column), from 0 to 1
    image: Tensor
    # (ILM/BM/CSI, column), in rows
    curves: Tensor
    retina: Tensor
    present: Tensor
    visible: Tensor
    fovea: Tensor
    # (DEPTH_COUNT, column): the row of each source depth below BM. None in a simulated crop.
    depth_rows: Tensor | None = None

    @property
    def flags(self) -> Tensor:
        return torch.stack([self.retina, self.present, self.visible, self.fovea])

    def fill_curve(self, index: int) -> Tensor:
        """Return `curves[index]` with NaN forward-filled, or the middle row if all are NaN."""
        curve = self.curves[index]
        is_known = curve.isfinite()
        last_known = (is_known * torch.arange(len(curve))).cummax(0).values
        return curve[last_known.clamp(min=is_known.int().argmax())].nan_to_num(len(self.image) / 2)

    def apply_shadow(self, transmission: Tensor) -> None:
        """Update `visible` for the fraction `transmission` of signal left below the retina."""
        [transmission] = functional.avg_pool1d(transmission[None], 9, 1, 4, count_include_pad=False)
        self.visible[(transmission < 0.3) & (self.visible != 0)] = torch.nan
        self.visible[transmission < 0.15] = 0.0

    def erase(self, columns: Tensor) -> None:
        """Label the columns of the mask `columns` as having no retina."""
        self.curves[:, columns] = torch.nan
        self.visible[columns] = torch.nan
        for flag in (self.retina, self.present, self.fovea):
            flag[columns] = 0.0


def compute_fovea_target(distance_um: Tensor) -> Tensor:
    return evaluate_gaussian(distance_um, _FOVEA_SIGMA_UM)
