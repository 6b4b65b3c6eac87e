"""The layer boundaries of a simulated eye along any path on its fundus, in micrometres.

The fovea is the origin, x points towards the disc, and depth increases away from the vitreous.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from choroidkit_training.simulation.rng import RandomGenerator, evaluate_gaussian


@dataclass(frozen=True)
class Eye:
    """The parameters of a simulated eye. `seed` determines every other anatomical detail."""

    seed: int
    choroid_um: float
    diseased: bool = False
    detachment_um: float = 0.0
    disc_x_um: float = 4500.0
    steep_disc: bool = False
    # Added to the choroid's thickness everywhere: a known change between visits.
    change_um: float = 0.0
    # Vessel packing density, from 0 to 1. None samples it from `seed`.
    vascularity: float | None = None


@dataclass(frozen=True)
class Layers:
    """Boundary depths per column in um, and the weights of disc, oedema and atrophy from 0 to 1."""

    ilm: Tensor
    nerve_fibre_end: Tensor
    inner_retina_end: Tensor
    limiting_membrane: Tensor
    photoreceptor_end: Tensor
    rpe_start: Tensor
    rpe_end: Tensor
    bm: Tensor
    csi: Tensor
    disc: Tensor
    oedema: Tensor
    atrophy: Tensor


def sample_eye(rng: RandomGenerator) -> Eye:
    thickness = rng.choice(
        [rng.sample_log_uniform(30, 450), rng.uniform(150, 500), rng.uniform(100, 950)]
    )
    diseased = rng.sample_bernoulli(0.4)
    return Eye(
        seed=rng.getrandbits(48),
        choroid_um=thickness,
        diseased=diseased,
        detachment_um=rng.uniform(40, 480) if diseased and rng.sample_bernoulli(0.4) else 0.0,
        disc_x_um=rng.uniform(3900, 5100),
        steep_disc=rng.sample_bernoulli(0.3),
    )


def compute_layers(eye: Eye, x_um: Tensor, y_um: Tensor) -> Layers:
    rng = RandomGenerator(f"{eye.seed} layers")
    uniform = rng.uniform
    radius = torch.hypot(x_um, y_um)
    disc_distance = torch.hypot(x_um - eye.disc_x_um, y_um - 300)
    disc_radius = uniform(650, 1000)
    disc = torch.sigmoid((disc_radius - disc_distance) / 25)
    disc_margin_distance = (disc_distance - disc_radius).clamp(min=0)

    def sample_noise(scale_um: float) -> Tensor:
        return rng.sample_field(x_um, y_um, scale_um)

    def sample_dome(centre_sigma_um: float, min_radius_um: float, max_radius_um: float) -> Tensor:
        """Return a dome of height 1 near the fovea, with a random centre and radius."""
        distance = torch.hypot(x_um - rng.gauss(0, centre_sigma_um), y_um - rng.gauss(0, 150))
        relative_distance = distance / uniform(min_radius_um, max_radius_um)
        return (1 - relative_distance**2).clamp(min=0) ** uniform(0.6, 1.6)

    def gate_lesion(probability: float, lesion: Tensor) -> Tensor:
        """Return `lesion` with `probability` if the eye is diseased, and zeros otherwise."""
        return lesion * float(rng.sample_bernoulli(probability) and eye.diseased)

    curvature_radius_um = rng.sample_log_uniform(7000, 70000)
    bm = -(radius**2) / (2 * curvature_radius_um) + uniform(0, 22) * sample_noise(1300)
    if eye.steep_disc:
        bm = bm + uniform(200, 1300) * torch.exp(-disc_margin_distance / uniform(900, 2500))
    choroid = eye.choroid_um * (
        (1 - uniform(0, 0.5) * (1 - evaluate_gaussian(radius, uniform(2000, 4000))))
        * (1 - uniform(0.2, 0.85) * torch.exp(-disc_margin_distance / uniform(400, 2200)))
        * torch.exp(
            uniform(0.02, 0.14) * sample_noise(1400) + uniform(0, 0.045) * sample_noise(330)
        )
    )

    drusen = gate_lesion(0.5, (sample_noise(uniform(70, 220)) - uniform(0.4, 1.4)).clamp(min=0))
    drusen = drusen * uniform(25, 90) * evaluate_gaussian(radius, 2000)
    rpe_elevation = drusen + eye.detachment_um * sample_dome(700, 400, 1700)
    fluid = gate_lesion(0.4, sample_dome(500, 500, 2300)) * uniform(30, 420)
    oedema = gate_lesion(0.4, sample_dome(500, 700, 2500))
    atrophy = gate_lesion(0.15, (4 * sample_dome(1500, 400, 1500)).clamp(max=1))
    atrophy = torch.maximum(
        atrophy, torch.sigmoid((uniform(-500, 450) - disc_margin_distance) / 40)
    )

    retina_scale = uniform(0.85, 1.15)
    pit = 1 - uniform(0.75, 0.98) * evaluate_gaussian(radius, uniform(240, 460))
    rim = 0.62 + 0.55 * evaluate_gaussian(radius - 1100, 1300)
    rpe_end = bm - rpe_elevation
    rpe_start = rpe_end - uniform(18, 30) * (1 - 0.7 * atrophy)
    photoreceptor_end = torch.minimum(rpe_start, bm - 24 * (1 - atrophy) - fluid)
    outer_thickness = (uniform(42, 56) + 14 * evaluate_gaussian(radius, 260)) * (1 - 0.8 * atrophy)
    limiting_membrane = photoreceptor_end - outer_thickness
    nuclear_thickness = (
        retina_scale * (56 + 48 * evaluate_gaussian(radius, 600)) * (1 - 0.6 * atrophy)
    )
    inner_retina_end = limiting_membrane - nuclear_thickness + 0.5 * drusen.clamp(max=40)
    inner_retina_end = inner_retina_end - oedema * uniform(40, 330)
    inner_thickness = retina_scale * 135 * pit * rim * (1 + 0.04 * sample_noise(400))
    nerve_fibre_end = inner_retina_end - inner_thickness
    fibre_thickness = 7 + 28 * torch.sigmoid((x_um + y_um.abs() - 1500) / 600)
    fibre_thickness = fibre_thickness + uniform(20, 130) * torch.exp(-disc_margin_distance / 900)
    ilm = nerve_fibre_end - fibre_thickness * pit * (1 + 0.12 * sample_noise(200)).clamp(min=0.3)
    ilm = (
        ilm
        + uniform(0, 750)
        * evaluate_gaussian(disc_distance, disc_radius * uniform(0.25, 0.5))
        * disc
    )
    csi = bm + choroid.clamp(min=15) + eye.change_um
    return Layers(
        ilm, nerve_fibre_end, inner_retina_end, limiting_membrane, photoreceptor_end,
        rpe_start, rpe_end, bm, csi, disc, oedema, atrophy,
    )  # fmt: skip
