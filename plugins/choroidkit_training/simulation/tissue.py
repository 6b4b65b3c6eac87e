"""The reflectivity of a simulated eye, in decibels relative to the RPE."""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_training.simulation.anatomy import Eye, Layers
from choroidkit_training.simulation.rng import RandomGenerator, make_pixel_centres
from choroidkit_training.simulation.vessels import Vessels

EMPTY_DB = -60.0
DB_TO_LOG = math.log(10) / 10  # decibels to the natural logarithm of power
_ENTRIES_PER_LAYER = 24  # lookup table entries per retinal layer
_DEPTH_STEP_UM = 4.0
_DEPTH_STEP_COUNT = 400


def render_retina_db(eye: Eye, layers: Layers, depth_um: Tensor, lateral_um: Tensor) -> Tensor:
    """Return the reflectivity above Bruch's membrane at the depths `depth_um` (row, column)."""
    rng = RandomGenerator(f"{eye.seed} retina")
    uniform = rng.uniform
    nuclear, plexiform = uniform(-22, -14), uniform(-13, -7)
    layer_profiles = [
        [uniform(-7, 2)],
        [nuclear + uniform(2, 6)] * 2 + [plexiform] * 2 + [nuclear + 1] * 2 + [plexiform - 1],
        [nuclear + uniform(0, 5), nuclear, nuclear, nuclear],
        [uniform(-14, -7), nuclear + 2, nuclear + 3, uniform(-6, 2), uniform(-6, 1),
         uniform(-15, -6), uniform(-13, -5), uniform(-7, 0)],
        [uniform(-45, -20)],
        [uniform(-2, 1), uniform(-1, 2)],
        [rng.choice([uniform(-40, -18), uniform(-16, -6)])],
    ]  # fmt: skip
    entries = [
        profile[step * len(profile) // _ENTRIES_PER_LAYER]
        for profile in layer_profiles
        for step in range(_ENTRIES_PER_LAYER)
    ]
    table = torch.tensor([EMPTY_DB, *entries, entries[-1]])
    boundaries = [
        layers.nerve_fibre_end, layers.inner_retina_end, layers.limiting_membrane,
        layers.photoreceptor_end, layers.rpe_start, layers.rpe_end, layers.bm,
    ]  # fmt: skip
    position = torch.zeros_like(depth_um)
    for top, bottom in pairwise([layers.ilm, *boundaries]):
        position += (depth_um - top).div_((bottom - top).clamp(min=0.01)).clamp_(0, 1)
    reflectivity_db = table[(position * _ENTRIES_PER_LAYER).ceil().long()]

    if eye.diseased:
        blobs = _lookup_by_depth(
            rng.sample_texture(_make_depth_axis(), lateral_um, 70, 130), depth_um - layers.ilm
        )
        cysts = (blobs * layers.oedema > uniform(0.1, 0.7)) & (position > 1.5) & (position < 2.9)
        reflectivity_db = reflectivity_db - uniform(6, 20) * cysts
    reflectivity_db = reflectivity_db - 9 * layers.atrophy * (position > 3)
    # Bruch's membrane is a separate line where the RPE is detached from it.
    is_membrane = depth_um > layers.bm - uniform(5, 10)
    return torch.where(is_membrane, reflectivity_db.clamp(min=uniform(-12, -3)), reflectivity_db)


def render_choroid_db(
    eye: Eye, layers: Layers, vessels: Vessels, depth_um: Tensor, lateral_um: Tensor, section: int
) -> tuple[Tensor, Tensor]:
    """Return the reflectivity of the choroid and sclera, and the lumen fraction.

    Both are (row, column), like `depth_um`. `section` seeds the texture.
    """
    rng = RandomGenerator(f"{eye.seed} choroid")
    texture_rng = RandomGenerator(f"{eye.seed} grain {section}")
    uniform = rng.uniform
    below_bm_um = _make_depth_axis()[:, None]
    thickness = layers.csi - layers.bm

    texture_scale_um = uniform(12, 26)
    fine_texture = texture_rng.sample_texture(
        below_bm_um[:, 0], lateral_um, texture_scale_um, texture_scale_um * uniform(1.5, 3)
    )
    step_count = len(vessels.inside_um)
    inside_um = vessels.inside_um.gather(
        0, (below_bm_um * (step_count / thickness)).long().clamp_(max=step_count - 1)
    )
    # Roughen the vessel walls, and keep the lumens clear of BM and the CSI.
    inside_um += uniform(0, 4) * fine_texture.flip(0)
    boundary_margin_um = torch.minimum(
        thickness - uniform(0, 10) - below_bm_um, below_bm_um - uniform(3, 12)
    )
    lumen = (
        torch.minimum(inside_um, boundary_margin_um)
        .div_(rng.sample_log_uniform(1, 6))
        .clamp_(-9, 9)
        .sigmoid_()
    )

    stroma = uniform(-11, -2)
    # Lumen contrast varies between vessels, and multiple scattering reduces it with depth.
    log_contrast = uniform(0, 0.45) * texture_rng.sample_texture(
        below_bm_um[:, 0], lateral_um, 110, 220
    )
    contrast = log_contrast.sub_(below_bm_um * (rng.choice([0, uniform(0, 3.5)]) / 1000)).exp_()
    reflectivity_db = (
        stroma + uniform(0, 1.6) * fine_texture - rng.triangular(2.5, 16, 7) * contrast * lumen
    )
    below_csi_um = below_bm_um - thickness
    fibres = texture_rng.sample_texture(
        below_bm_um[:, 0], lateral_um, uniform(14, 40), uniform(150, 600)
    )
    sclera = stroma + uniform(-7, 3) + uniform(0, 1.1) * fibres
    sclera = sclera + uniform(0, 4) * torch.exp(-below_csi_um.clamp(min=0) / uniform(15, 60))
    if rng.sample_bernoulli(0.12):  # a dark suprachoroidal layer
        sclera = sclera - uniform(1, 5) * ((below_csi_um - uniform(25, 45)).abs() < uniform(5, 14))
    if rng.sample_bernoulli(0.15):  # vessels that cross the sclera
        coarse_texture = texture_rng.sample_texture(
            below_bm_um[:, 0], lateral_um, uniform(30, 90), uniform(60, 200)
        )
        sclera = sclera - 6 * torch.sigmoid(6 * (coarse_texture - 2.0)) * (below_csi_um > 40)
    reflectivity_db = torch.lerp(
        reflectivity_db, sclera, (below_csi_um / _DEPTH_STEP_UM + 0.5).clamp(0, 1)
    )
    choroid_depth_um = depth_um - layers.bm
    lumen = _lookup_by_depth(lumen, choroid_depth_um)
    return _lookup_by_depth(reflectivity_db, choroid_depth_um), lumen


def _make_depth_axis() -> Tensor:
    return make_pixel_centres(_DEPTH_STEP_COUNT) * _DEPTH_STEP_UM


def _lookup_by_depth(table: Tensor, depth_um: Tensor) -> Tensor:
    return table.gather(0, (depth_um / _DEPTH_STEP_UM).clamp_(0, _DEPTH_STEP_COUNT - 1).long())


def blur_image(image: Tensor, axial_weight: float, lateral_weight: float) -> Tensor:
    """Filter with a separable 3-tap kernel, given each neighbour's weight. 1/3 is a box filter."""
    padded = functional.pad(image[None], (1, 1, 1, 1), mode="replicate")[0]
    padded = torch.lerp(padded[1:-1], (padded[:-2] + padded[2:]).mul_(0.5), 2 * axial_weight)
    return torch.lerp(
        padded[:, 1:-1], (padded[:, :-2] + padded[:, 2:]).mul_(0.5), 2 * lateral_weight
    )
