"""The vessel network's input: the choroid of one B-scan, flattened along Bruch's membrane."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from choroidkit import Array, Pixels, rows_between
from choroidkit_estimators.networks.preprocessing import resize_frames
from choroidkit_estimators.networks.specs import VesselSpec

_ABOVE_UM = 48.0
_BELOW_UM = 24.0
_MAX_Z_SCORE = 2.7


@dataclass(frozen=True)
class ChoroidROI:
    """A region whose columns are shifted by whole pixels, so that a mask maps back exactly."""

    # Both are (ROI row, column): the row index in the B-scan, and whether the pixel is choroid.
    rows: Array
    inside: Array
    # The ROI's (rows, columns) on the network's grid.
    shape: tuple[int, int]

    @classmethod
    def from_boundaries(
        cls, bm: Array, csi: Array, height: int, pixel_um: tuple[float, float], spec: VesselSpec
    ) -> "ChoroidROI | None":
        """Return the ROI of `bm` and `csi` in a B-scan of `height` rows, or None if it is empty."""
        start_rows, end_rows = rows_between(bm, csi, height)
        choroid_columns = np.flatnonzero(end_rows > start_rows)
        if not choroid_columns.size:
            return None
        (axial_um, lateral_um), grid, block = pixel_um, spec.grid, spec.size_multiple
        margin_rows = round(_ABOVE_UM / axial_um)
        height_um = (margin_rows + int((end_rows - start_rows).max())) * axial_um + _BELOW_UM
        grid_height = math.ceil(height_um / grid.axial_um / block) * block
        grid_width = max(1, round(len(bm) * lateral_um / grid.lateral_um / block)) * block
        depth = (
            np.arange(round(grid_height * grid.axial_um / axial_um), dtype=np.int32)[:, None]
            - margin_rows
        )
        top = (
            np.interp(np.arange(len(bm)), choroid_columns, start_rows[choroid_columns])
            .round()
            .astype(np.int32)
        )
        inside = (depth >= 0) & (depth < end_rows - start_rows)
        return cls((depth + top).clip(0, height - 1), inside, (grid_height, grid_width))

    def flatten(self, image: Array) -> Array:
        return image.ravel().take(self.rows * image.shape[1] + np.arange(image.shape[1]))

    def to_network_grid(self, values: Array) -> Tensor:
        """Resample `values` (channel, ROI row, column) to the network's grid."""
        return resize_frames(torch.from_numpy(values).float(), self.shape)

    def build_input(self, image: Pixels) -> Tensor:
        """Return the network's two channels: rank-normalised intensity, and the choroid mask.

        Ranks among the choroid's pixels are invariant to any monotonic intensity transform.
        """
        intensities = self.flatten(image)
        counts = np.bincount(intensities[self.inside], minlength=256)
        ranks = torch.from_numpy((counts.cumsum() - counts / 2) / counts.sum())
        z_scores = torch.special.ndtri(ranks).clamp(-_MAX_Z_SCORE, _MAX_Z_SCORE).float()
        return standardise_intensity(
            self.to_network_grid(np.stack([z_scores.numpy().take(intensities), self.inside]))
        )


def standardise_intensity(channels: Tensor) -> Tensor:
    """Rescale channel 0 in place to unit variance in the choroid, which smoothing reduces."""
    variance = (channels[0].square() * channels[1]).sum() / channels[1].sum()
    channels[0].div_(variance.sqrt().clamp(min=0.1)).clamp_(-3, 3)
    return channels
