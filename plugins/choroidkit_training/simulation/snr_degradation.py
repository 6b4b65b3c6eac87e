"""Lower the SNR of a clear B-scan, to simulate a less sensitive device or media opacity."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from choroidkit import Array, Pixels
from choroidkit_estimators.white_padding import remove_white_padding
from choroidkit_training.simulation.rng import RandomGenerator, make_pixel_centres
from choroidkit_training.simulation.tissue import DB_TO_LOG, blur_image


@dataclass(frozen=True)
class SNRDegradation:
    # The signal at the CSI divided by the standard deviation of the added noise.
    snr: float
    loss_db_per_mm: float = 5.0
    # None simulates a Spectralis, which subtracts the noise floor and displays the fourth root of
    # the signal. A number simulates a device that averages this many speckled frames and displays
    # their logarithm.
    averaged_frames: int | None = None
    # The dynamic range of the input's intensities, or None if they are a fourth root.
    clear_range_db: float | None = None
    # Spatial correlation of the noise: the weight of each neighbour in `blur_image`.
    noise_blur: float = 0.25
    # The (min, max) noise level as fractions of the RPE's signal. It overrides `snr`.
    noise_range: tuple[float, float] = (0.0, math.inf)


def degrade_image(
    image: Tensor,
    bm: Tensor,
    csi: Tensor,
    axial_um: float,
    degradation: SNRDegradation,
    rng: RandomGenerator,
) -> Tensor:
    """Return a degraded copy of `image` (row, column), whose values are from 0 to 1.

    `bm` and `csi` are a row for each column, with no NaN.
    """
    if degradation.clear_range_db is None:
        signal = image.square().square_()
    else:
        signal = ((image - 1) * (degradation.clear_range_db * DB_TO_LOG)).exp_()
        signal = (signal - signal[::8, ::8].quantile(0.15)).clamp_(min=0)
    depth_mm = (make_pixel_centres(len(image))[:, None] - bm).clamp_(min=0) * (axial_um / 1000)
    signal *= depth_mm.mul_(-degradation.loss_db_per_mm * DB_TO_LOG).exp_()

    peak = max(float(signal[:, ::8].amax(0).median()), 1e-6)
    offsets = torch.linspace(-20, 20, 9)[:, None] / axial_um
    csi_signal = signal.gather(0, (csi + offsets).clamp(0, len(image) - 1).long()).mean(0).median()
    noise = peak * float(
        np.clip(max(float(csi_signal) / peak, 1e-5) / degradation.snr, *degradation.noise_range)
    )
    if degradation.averaged_frames is None:
        signal += noise * _sample_noise(image, degradation.noise_blur, rng)
        return signal.clamp_(0, 1).sqrt_().sqrt_()

    frame_count = degradation.averaged_frames
    noise_floor = noise * math.sqrt(frame_count)
    # A mean of exponential variates is close to the cube of a normal one (Wilson and Hilferty).
    speckle = (
        _sample_noise(image, degradation.noise_blur, rng) / (3 * math.sqrt(frame_count))
        + 1
        - 1 / (9 * frame_count)
    )
    log_signal = (signal + noise_floor).log_() + 3 * speckle.clamp_(min=0.01).log_()
    black = math.log(noise_floor) - 0.3 - 1.2 / math.sqrt(frame_count)
    white = math.log(2 * (peak + noise_floor))
    return ((log_signal - black) / (white - black)).clamp_(0, 1)


def degrade_pixels(
    pixels: Pixels, bm: Array, csi: Array, axial_um: float, degradation: SNRDegradation, seed: str
) -> Pixels:
    """Apply `degrade_image` to an 8-bit B-scan whose boundaries may contain NaN."""
    columns, is_known = np.arange(len(bm)), np.isfinite(csi - bm)
    top, bottom = (
        torch.tensor(np.interp(columns, columns[is_known], boundary[is_known])).float()
        for boundary in (bm, csi)
    )
    image = torch.tensor(remove_white_padding(pixels)) / 255
    return (
        (degrade_image(image, top, bottom, axial_um, degradation, RandomGenerator(seed)) * 255)
        .round()
        .byte()
        .numpy()
    )


def _sample_noise(image: Tensor, noise_blur: float, rng: RandomGenerator) -> Tensor:
    """Sample blurred unit-variance noise with the shape of `image`."""
    blur_gain = (1 - 2 * noise_blur) ** 2 + 2 * noise_blur**2
    return blur_image(rng.sample_normal(*image.shape), noise_blur, noise_blur) / blur_gain
