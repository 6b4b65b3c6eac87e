"""Resample B-scans to a network's grid and normalise their intensity."""

import torch
from torch import Tensor
from torch.nn import functional


def resize_frames(frames: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resample (frame, row, column) to `shape`, with the outer pixel edges aligned."""
    resized = functional.interpolate(frames[:, None], shape, mode="bilinear", antialias=True)
    return resized[:, 0]


def normalise_intensity(frames: Tensor) -> Tensor:
    """Scale each frame so that the median column minimum is 0 and the median maximum is 1.

    Unlike the mean and standard deviation, these do not depend on the amount of vitreous in a
    frame.
    """
    pooled = functional.avg_pool2d(frames[:, None], (4, 8), ceil_mode=True)[:, 0]
    black_level = pooled.amin(1).quantile(0.5, dim=1)[:, None, None]
    white_level = pooled.amax(1).quantile(0.5, dim=1)[:, None, None]
    return ((frames - black_level) / (white_level - black_level).clamp(min=1e-3)).clamp_(-0.5, 2.0)


def preprocess_frames(pixels: Tensor, shape: tuple[int, int]) -> Tensor:
    """Resize 8-bit (frame, row, column) `pixels` to `shape` and normalise them.

    On a CPU, frames are processed one at a time so that they fit in the cache.
    """
    chunks = pixels.split(1 if pixels.device.type == "cpu" else len(pixels))
    return torch.cat(
        [normalise_intensity(resize_frames(chunk.float(), shape).div_(255)) for chunk in chunks]
    )
