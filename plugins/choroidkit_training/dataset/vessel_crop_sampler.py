"""Sample the vessel network's crops: labelled simulated scans, and pairs from real scans."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from choroidkit import Array, LabelledBScan, Pixels
from choroidkit_estimators.networks.preprocessing import resize_frames
from choroidkit_estimators.networks.specs import VesselSpec
from choroidkit_estimators.networks.vessels.choroid_roi import ChoroidROI
from choroidkit_estimators.pixel_size import estimate_pixel_size_um
from choroidkit_training.config import Augmentation
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import View, sample_device, simulate_bscan
from choroidkit_training.simulation.rng import RandomGenerator, make_pixel_centres
from choroidkit_training.simulation.snr_degradation import SNRDegradation, degrade_image

_DEVICE_PIXEL_SIZES_UM = (
    (3.9, 11.5),
    (3.9, 11.5),
    (3.9, 7.0),
    (2.7, 9.0),
    (2.7, 14.0),
    (6.0, 14.0),
)


class VesselCropSampler:
    def __init__(
        self, examples: Sequence[LabelledBScan], settings: Augmentation, spec: VesselSpec
    ) -> None:
        self.sources = [
            example for example in examples if np.mean(example.csi - example.bm >= 2) > 0.3
        ]
        self.settings, self.spec = settings, spec

    def sample_batch(self, crop_count: int, rng: RandomGenerator) -> tuple[Tensor, ...]:
        """Return simulated inputs, their lumen masks, augmented real inputs and their originals."""
        real_count = round(crop_count * (1 - self.settings.simulated_share)) if self.sources else 0
        real_count = min(real_count, crop_count - 1)
        simulated = torch.stack(
            [self._sample_simulated(rng) for _ in range(crop_count - real_count)]
        )
        pairs = torch.empty(real_count, 4, *self.settings.crop)
        for pair in pairs:
            pair.copy_(self._sample_real_pair(rng.choice(self.sources), rng))
        return simulated[:, :2], simulated[:, 2], pairs[:, :2], pairs[:, 2:]

    def _sample_simulated(self, rng: RandomGenerator) -> Tensor:
        """Return a simulated crop with the channels intensity, choroid mask and lumen."""
        pixel_um, uniform = rng.choice(_DEVICE_PIXEL_SIZES_UM), rng.uniform
        thickness_um = rng.choice([uniform(50, 300), uniform(150, 450), uniform(100, 700)])
        eye = Eye(rng.getrandbits(48), thickness_um, diseased=rng.sample_bernoulli(0.3))
        column_count = round(self.settings.crop[1] * self.spec.grid.lateral_um / pixel_um[1])
        centre_um = uniform(-2200, 1200)
        x_um = (make_pixel_centres(column_count) - column_count / 2) * pixel_um[1] + centre_um
        row_count = round((1.25 * thickness_um + 260) / pixel_um[0])
        y_um = torch.full_like(x_um, rng.gauss(0, 800))
        view = View(x_um, y_um, row_count, pixel_um[0], 150.0, flat=True, seed=rng.getrandbits(48))
        scan = simulate_bscan(eye, sample_device(rng, eye), view)
        image, shape = scan.image, (row_count, column_count)
        if rng.sample_bernoulli(0.6):  # multiply scattered light is delayed and blurred
            scatter_scale = (pixel_um[0] / uniform(25, 70), pixel_um[1] / uniform(50, 160))
            coarse_shape = (
                math.ceil(row_count * scatter_scale[0]),
                round(column_count * scatter_scale[1]),
            )
            [scattered] = resize_frames(resize_frames(image[None], coarse_shape), shape)
            rows_below_bm = (make_pixel_centres(row_count)[:, None] - scan.bm).clamp_(min=0)
            depth_um = rows_below_bm * pixel_um[0]
            delayed = scattered.roll(round(uniform(0, 25) / pixel_um[0]), 0)
            image = torch.lerp(
                image, delayed, 0.9 * (1 - torch.exp(-depth_um / rng.sample_log_uniform(120, 900)))
            )
        # Frame averaging blurs the vessels, and leaves speckle in the stroma.
        if rng.sample_bernoulli(0.75):
            blur_scale = (pixel_um[0] / uniform(5, 13), pixel_um[1] / uniform(13, 30))
            coarse_shape = round(row_count * blur_scale[0]), round(column_count * blur_scale[1])
            speckle = (
                uniform(0, 0.07)
                * rng.sample_normal(*coarse_shape)
                * (1 - 0.7 * resize_frames(scan.lumen[None].float(), coarse_shape))
            )
            coarse_image = resize_frames(image[None], coarse_shape) + speckle
            image = resize_frames(coarse_image, shape)[0].clamp_(0, 1)
        if rng.sample_bernoulli(0.55):
            degradation = SNRDegradation(
                rng.sample_log_uniform(0.8, 40),
                uniform(0, 20),
                rng.choice([None, None, None, 1, 8]),
                uniform(18, 40),
                uniform(0, 0.33),
            )
            image = degrade_image(image, scan.bm, scan.csi, pixel_um[0], degradation, rng)
        # Simulate the error of labelled or predicted boundaries.
        bm = scan.bm + rng.gauss(0, 4) / pixel_um[0]
        csi_noise_rows = uniform(0, 0.05) * (scan.csi - scan.bm)
        csi = scan.csi + csi_noise_rows * rng.sample_curve(column_count, 40)
        roi = ChoroidROI.from_boundaries(bm.numpy(), csi.numpy(), row_count, pixel_um, self.spec)
        assert roi is not None
        channels = roi.build_input(_add_noise(image * 255, rng, 0.3))
        lumen = roi.to_network_grid(roi.flatten(scan.lumen.numpy())[None])
        return self._crop_channels(torch.cat([channels, lumen]), rng)

    def _sample_real_pair(self, example: LabelledBScan, rng: RandomGenerator) -> Tensor:
        """Return the two input channels of an augmented crop, then those of the original."""
        pixel_um, (row_count, _) = estimate_pixel_size_um(example.scan), example.image.shape
        width = round(self.settings.crop[1] * self.spec.grid.lateral_um / pixel_um[1])
        centre = rng.choice(np.flatnonzero(example.csi - example.bm >= 2).tolist())
        left = max(0, min(centre - width // 2, len(example.bm) - width))
        bm, csi, image = (
            array[..., left : left + width] for array in (example.bm, example.csi, example.image)
        )
        scale = rng.choice([1, rng.sample_log_uniform(0.6, 1.5)])
        size = round(image.shape[1] * scale), round(row_count * scale)
        resampled = np.asarray(
            Image.fromarray(image).resize(size, Image.Resampling.BICUBIC), np.float32
        )
        augmented = _add_noise(torch.from_numpy(resampled), rng, 0.5)

        def build_channels(pixels: Pixels) -> Tensor:
            axial_scale, lateral_scale = np.divide(pixels.shape, image.shape).tolist()
            nearest = ((np.arange(pixels.shape[1]) + 0.5) / lateral_scale).astype(int)
            scaled_pixel_um = pixel_um[0] / axial_scale, pixel_um[1] / lateral_scale
            roi = ChoroidROI.from_boundaries(
                bm[nearest] * axial_scale,
                csi[nearest] * axial_scale,
                len(pixels),
                scaled_pixel_um,
                self.spec,
            )
            assert roi is not None
            return roi.build_input(pixels)

        augmented_input = build_channels(augmented)
        original_input = build_channels(np.ascontiguousarray(image))
        overlap = tuple(
            slice(size) for size in np.minimum(augmented_input.shape, original_input.shape)
        )
        return self._crop_channels(
            torch.cat([augmented_input[overlap], original_input[overlap]]), rng
        )

    def _crop_channels(self, channels: Tensor, rng: RandomGenerator) -> Tensor:
        height, width = self.settings.crop
        top = rng.choice([0, max(0, channels.shape[1] - height)])
        window = channels[:, top : top + height, :width]
        return functional.pad(window, (0, width - window.shape[2], 0, height - window.shape[1]))


def _add_noise(image: Tensor, rng: RandomGenerator, probability: float) -> Pixels:
    if rng.sample_bernoulli(probability):
        image = image + rng.uniform(0, 10) * rng.sample_normal(*image.shape)
    pixels: Array = image.round().clamp(0, 255).byte().numpy()
    return pixels
