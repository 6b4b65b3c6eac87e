"""Choroidal vessels as 3-D tubes in layers, whose diameter decreases from the sclera to BM."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.rng import RandomGenerator, make_pixel_centres

_STEP_UM = 3.0
_MIN_DIAMETER_UM = 15.0
_MAX_DIAMETER_UM = 320.0
_MAX_WALL_DISTANCE_UM = 99.0


@dataclass(frozen=True)
class Vessels:
    """A cross-section of the vessels along one path on the fundus."""

    # Signed distance to the vessel wall (depth step, column), positive in a lumen. The steps are
    # evenly spaced from BM to the CSI.
    inside_um: Tensor
    # In the columns on a large vessel's axis: its diameter, and the fraction of the choroidal
    # thickness below its top. NaN elsewhere.
    large_diameter_um: Tensor
    haller_fraction: Tensor


class _VesselLayer(NamedTuple):
    """A layer of parallel tubes. `centre` and `height` are fractions of the choroidal thickness."""

    centre: float
    height: float
    # The fraction of the layer's width that its tubes occupy.
    packing: float


def compute_vessel_section(eye: Eye, x_um: Tensor, y_um: Tensor, thickness_um: Tensor) -> Vessels:
    rng = RandomGenerator(f"{eye.seed} vessels")
    step_count = max(16, round(eye.choroid_um / _STEP_UM))
    depths = make_pixel_centres(step_count)[:, None] / step_count
    wall_um = rng.uniform(4, 14) * (eye.choroid_um / 300) ** 0.8
    exponent, angle = rng.uniform(2, 3), rng.uniform(0, math.pi)
    inside_um = torch.full((step_count, len(x_um)), -_MAX_WALL_DISTANCE_UM)
    large_vessel_truth = None
    for layer in _sample_layers(eye, rng):
        half_width_um = layer.height * eye.choroid_um / 2 * rng.triangular(1, 2, 1.1)
        spacing_um = 2 * half_width_um / layer.packing
        phase, amplitude = _sample_stripes(rng, x_um, y_um, spacing_um, angle + rng.gauss(0, 0.6))
        radius_scale = (0.68 + 0.3 * amplitude).clamp(max=1.1)
        jitter_scale = (
            rng.uniform(0.05, 0.25) if large_vessel_truth is None else rng.uniform(0.2, 0.5)
        )
        jitter = jitter_scale * rng.sample_field(x_um, y_um, spacing_um / 2).clamp(-1.5, 1.5)
        half_height = layer.height / 2 * radius_scale
        centre = torch.minimum(layer.centre + layer.height * jitter, 1 - half_height * 1.02)
        radius_um = torch.minimum(half_height * thickness_um, half_width_um * radius_scale)

        start, end = (
            round((layer.centre + side * 1.3 * layer.height) * step_count) for side in (-1, 1)
        )
        rows = slice(max(0, start), end + 1)
        lateral_term = (phase.abs() / (math.pi * layer.packing * radius_scale)) ** exponent
        axial_term = ((depths[rows] - centre) / half_height).abs_().pow_(exponent)
        layer_inside_um = (1 - (axial_term + lateral_term).pow_(1 / exponent)) * radius_um
        # Clip a smaller vessel by the larger ones and the wall between them.
        inside_um[rows] = torch.maximum(
            inside_um[rows], torch.minimum(layer_inside_um, -inside_um[rows] - wall_um)
        )
        if large_vessel_truth is None:
            on_axis = torch.where(phase.abs() < 0.5, 1.0, torch.nan)
            large_vessel_truth = 2 * radius_um * on_axis, (1 - centre + half_height) * on_axis
    assert large_vessel_truth is not None
    return Vessels(inside_um, *large_vessel_truth)


def _sample_layers(eye: Eye, rng: RandomGenerator) -> Iterator[_VesselLayer]:
    """Yield the layers from the sclera up. Their packing is independent of the thickness."""
    uniform = rng.uniform
    random_vascularity = rng.random()
    packing = 0.55 + 0.45 * (random_vascularity if eye.vascularity is None else eye.vascularity)
    inner_packing = packing * uniform(0.6, 1.0)
    height = min(uniform(0.33, 0.68), _MAX_DIAMETER_UM / eye.choroid_um)
    yield _VesselLayer(1 - height / 2, height, packing)
    bottom, height = 1 - height * uniform(0.55, 0.9), height * uniform(0.35, 0.55)
    while bottom * eye.choroid_um > 12:
        height = max(min(height, 0.5 * bottom), _MIN_DIAMETER_UM / eye.choroid_um)
        yield _VesselLayer(
            bottom - height / 2, height, inner_packing + (packing - inner_packing) * bottom
        )
        bottom, height = bottom - height * (1.4 - 0.6 * packing), height * 0.85


def _sample_stripes(
    rng: RandomGenerator, x_um: Tensor, y_um: Tensor, spacing_um: float, angle: float
) -> tuple[Tensor, Tensor]:
    """Return the phase (0 on a stripe's axis) and amplitude of curved, branching stripes.

    They are a sum of plane waves of similar wavelength and direction. A stripe branches where the
    waves cancel.
    """
    angle_noise, frequency_noise, phase_noise = rng.sample_normal(3, 10)
    angles = angle + rng.uniform(0.25, 0.6) * angle_noise
    projections_um = x_um[:, None] * angles.cos() + y_um[:, None] * angles.sin()
    phases = (
        projections_um * (2 * math.pi / spacing_um) * (1 + 0.12 * frequency_noise) + 9 * phase_noise
    )
    real, imaginary = phases.cos().sum(1), phases.sin().sum(1)
    return torch.atan2(imaginary, real), torch.hypot(real, imaginary) / math.sqrt(10)
