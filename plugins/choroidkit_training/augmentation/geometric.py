"""Geometric augmentation of real scans. Warps act per column, so the labels transform exactly."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from choroidkit import Array, LabelledBScan, Pixels
from choroidkit_estimators.networks.preprocessing import resize_frames
from choroidkit_estimators.networks.specs import Grid
from choroidkit_estimators.pixel_size import resolve_pixel_size_um
from choroidkit_estimators.white_padding import remove_white_padding
from choroidkit_training.config import Augmentation
from choroidkit_training.dataset.crop import (
    BM_DEPTH_FRACTION,
    DEPTH_COUNT,
    DEPTH_STEP_UM,
    Crop,
    compute_fovea_target,
)
from choroidkit_training.simulation.rng import RandomGenerator, make_pixel_centres

# Sources are stored at a slightly higher resolution than the grid, so enlarged crops stay sharp.
_OVERSAMPLING = 1.15


@dataclass(frozen=True)
class CropSource:
    """A labelled B-scan at about the network's resolution. Its labels are in grid rows.

    It contains no tensor, because each tensor sent to another process keeps a file descriptor open.
    """

    image: Pixels
    shape: tuple[float, float]  # its (rows, columns) on the grid
    # One row each for the ILM, BM, CSI, `present`, the fovea target and the smoothed BM.
    labels: Array
    background: float
    choroid_rows: float


def prepare_source(example: LabelledBScan, grid: Grid) -> CropSource:
    pixels = torch.from_numpy(remove_white_padding(example.image).astype(np.float32))
    row_count, column_count = pixels.shape
    retina = (example.bm - example.ilm)[np.isfinite(example.bm - example.ilm)]
    axial_um, lateral_um = resolve_pixel_size_um(
        example.scan.geometry.axial_um,
        example.scan.geometry.lateral_um,
        (row_count, column_count),
        np.median(retina) if retina.size else None,
    )
    shape = grid.shape or (
        row_count * axial_um / grid.axial_um,
        column_count * lateral_um / grid.lateral_um,
    )
    stored_shape = (round(shape[0] * _OVERSAMPLING), round(shape[1] * _OVERSAMPLING))
    image = resize_frames(pixels[None], stored_shape)[0].round().byte().numpy()

    centres = np.arange(column_count) + 0.5
    is_known = np.isfinite(example.bm)
    # Warp along a smoothed BM, or the label noise would appear in the image.
    smoothed_bm = np.interp(centres, centres[is_known], example.bm[is_known])
    smoothed_bm = ndimage.gaussian_filter1d(smoothed_bm, 100 / lateral_um, mode="nearest")
    fovea_distance_um = torch.from_numpy(centres - example.fovea_column) * lateral_um
    fovea = compute_fovea_target(fovea_distance_um).numpy()
    fovea[example.present == 0] = 0.0
    ilm, bm, csi, smoothed_bm = (
        np.stack([example.ilm, example.bm, example.csi, smoothed_bm]) * shape[0] / row_count
    )
    labels = np.stack([ilm, bm, csi, example.present, fovea, smoothed_bm]).astype(np.float32)
    thickness = (csi - bm)[np.isfinite(csi - bm)]
    return CropSource(
        image,
        shape,
        labels,
        float(np.quantile(example.image[::4, ::4], 0.25)) / 255,
        float(np.median(thickness)) if thickness.size else 250 / grid.axial_um,
    )


def sample_warped_crop(
    source: CropSource, settings: Augmentation, grid: Grid, rng: RandomGenerator
) -> Crop:
    """Sample a crop with a random scale, flip, tilt, curvature and choroidal stretch."""
    height, width = settings.crop
    stretch = (
        rng.sample_log_uniform(*settings.choroid_stretch) if rng.sample_bernoulli(0.6) else 1.0
    )
    stretch = min(stretch, max(1.0, 650 / grid.axial_um / source.choroid_rows))
    axial_scale = rng.sample_log_uniform(*settings.axial_scale)
    lateral_scale = rng.sample_log_uniform(*settings.lateral_scale) * stretch**0.3

    max_start = source.shape[1] - width / lateral_scale
    # Sample beyond the range and clamp, so that crops show a scan's ends as often as its centre.
    start = min(max(rng.uniform(-0.2, 1.2), 0.0), 1.0) * max_start
    source_x = (start + make_pixel_centres(width) / lateral_scale) / source.shape[1]
    if rng.sample_bernoulli(0.5):
        source_x = source_x.flip(0)
    *curves, present, fovea, smoothed_bm = _sample_labels(torch.from_numpy(source.labels), source_x)

    position = make_pixel_centres(width) - width / 2
    target_bm = (smoothed_bm - smoothed_bm.median()) * axial_scale
    if settings.reshape and rng.sample_bernoulli(0.5):
        target_bm = target_bm * rng.random() - rng.uniform(-0.15, 0.8) * position**2 / width
    target_bm = target_bm + rng.triangular(-settings.tilt, settings.tilt) * position
    target_depth = (
        BM_DEPTH_FRACTION * height
        if settings.reshape
        else float(smoothed_bm.median()) * axial_scale
    )
    target_bm = (
        target_bm - target_bm.median() + target_depth + rng.uniform(-1, 1) * settings.shift * height
    )

    # The stretch continues into the sclera: a change of texture at the CSI would leak the label.
    rows_below_bm = (make_pixel_centres(height)[:, None] - target_bm) / axial_scale
    # The stretch varies laterally, so that the network cannot memorise an eye's thickness.
    stretch_sigma = rng.uniform(0, 0.15) * (stretch != 1)
    stretches = stretch * torch.exp(stretch_sigma * rng.sample_curve(width, 1400 / grid.lateral_um))
    # Thick choroids differ in their large vessels, so the top layer of small vessels is often left
    # unstretched.
    unstretched_rows = source.choroid_rows * max(0.0, rng.uniform(-0.2, 0.5))
    compression = (rows_below_bm - unstretched_rows).clamp(min=0) * (1 / stretches - 1)
    source_y = (smoothed_bm + rows_below_bm + compression) / source.shape[0]
    points = torch.stack([source_x.expand_as(source_y), source_y], -1)[None] * 2 - 1
    source_image = torch.from_numpy(source.image)[None, None] / 255
    image = functional.grid_sample(
        source_image, points, padding_mode="border", align_corners=False
    )[0, 0]
    outside = (source_y < 0) | (source_y > 1) | (source_x < 0) | (source_x > 1)
    image = image.masked_fill_(outside, rng.choice([0.0, source.background, source.background]))

    def warp_rows(source_rows: Tensor) -> Tensor:
        offsets = source_rows - smoothed_bm
        return target_bm + axial_scale * (
            offsets + (offsets - unstretched_rows).clamp(min=0) * (stretches - 1)
        )

    warped_curves = warp_rows(torch.stack(curves))
    depths = torch.arange(1, DEPTH_COUNT + 1)[:, None] * (DEPTH_STEP_UM / grid.axial_um)
    retina = torch.where(warped_curves[1].isfinite() | present.isfinite(), 1.0, torch.nan)
    visible = torch.where(warped_curves[2].isfinite(), 1.0, torch.nan)
    crop = Crop(
        image, warped_curves, retina, present, visible, fovea, warp_rows(curves[1] + depths)
    )
    crop.erase((source_x < 0) | (source_x > 1))
    return crop


def _sample_labels(labels: Tensor, source_x: Tensor) -> Tensor:
    position = (source_x * labels.shape[1] - 0.5).clamp(0, labels.shape[1] - 1.001)
    left = position.long()
    return torch.lerp(labels[:, left], labels[:, left + 1], position - left)
