"""A seeded generator of random numbers, white noise and smooth random fields."""

import math
import random

import torch
from torch import Tensor

# Textures are defined up to this distance on each side of the origin.
_TEXTURE_RADIUS_UM = 9000.0


class RandomGenerator(random.Random):
    """A `random.Random` that also samples tensors."""

    def __init__(self, seed: int | str) -> None:
        super().__init__(seed)
        self._generator = torch.Generator().manual_seed(self.getrandbits(62))

    def sample_bernoulli(self, probability: float) -> bool:
        return self.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator)

    def sample_field(self, x_um: Tensor, y_um: Tensor, scale_um: float) -> Tensor:
        """Sample a smooth unit-variance field on the fundus at the points (`x_um`, `y_um`)."""
        frequencies = self.sample_normal(2, 12) / scale_um
        phases = x_um[:, None] * frequencies[0] + y_um[:, None] * frequencies[1]
        return (phases + 9 * self.sample_normal(12)).cos().sum(1) / math.sqrt(6)

    def sample_curve(self, width: int, scale: float) -> Tensor:
        """Sample a smooth unit-variance curve of `width` columns. `scale` is in columns."""
        columns = make_pixel_centres(width)
        return self.sample_field(columns, torch.zeros_like(columns), scale)

    def sample_texture(
        self, depth_um: Tensor, lateral_um: Tensor, axial_scale_um: float, lateral_scale_um: float
    ) -> Tensor:
        """Sample smooth unit-variance noise (depth, lateral), at these two correlation lengths."""
        axial_basis = _build_gaussian_basis(depth_um, 0.0, 1600.0, axial_scale_um)
        lateral_basis = _build_gaussian_basis(
            lateral_um, -_TEXTURE_RADIUS_UM, _TEXTURE_RADIUS_UM, lateral_scale_um
        )
        return (
            axial_basis
            @ self.sample_normal(axial_basis.shape[1], lateral_basis.shape[1])
            @ lateral_basis.T
        )


def make_pixel_centres(count: int) -> Tensor:
    """Return the coordinates of the centres of `count` pixels."""
    return torch.arange(count) + 0.5


def _build_gaussian_basis(positions: Tensor, start: float, stop: float, spacing: float) -> Tensor:
    """Return Gaussians (position, centre), centred `spacing` apart from `start` to `stop`."""
    centres = torch.arange(start, stop + spacing, spacing)
    # The clamp keeps the result clear of denormal numbers, which are very slow.
    basis = ((positions[:, None] - centres) / spacing).square_().clamp_(max=16).neg_().exp_()
    return basis / math.sqrt(1.25)


def evaluate_gaussian(distance: Tensor, sigma: float) -> Tensor:
    """Return a Gaussian of height 1 and standard deviation `sigma` at `distance`."""
    return (distance / sigma).square().clamp(max=60).mul(-0.5).exp()
