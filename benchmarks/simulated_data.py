"""Simulated eyes that no network was trained on, and image perturbations."""

import numpy as np
import torch
from PIL import Image

from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan
from choroidkit_training.simulation.rng import RandomGenerator

AXIAL_UM, LATERAL_UM, COLUMN_COUNT = 3.9, 11.5, 560
SCALE = {"axial_um": AXIAL_UM, "lateral_um": LATERAL_UM}


def sample_high_snr_device(rng, eye):
    """Return a random device whose signal penetrates the choroid of `eye`."""
    return Device(
        floor_db=rng.uniform(-42, -32),
        choroid_loss_db_per_mm=min(rng.uniform(8, 35), 9000 / eye.choroid_um),
        sclera_loss_db_per_mm=rng.uniform(25, 80),
        speckle_db=rng.uniform(1, 3),
    )


def simulate_scan(eye, device, seed, centre_um=0.0, tilt=0.0):
    x_um = (torch.arange(COLUMN_COUNT) + 0.5 - COLUMN_COUNT / 2) * LATERAL_UM + centre_um
    depth_um = 700 + eye.detachment_um + 300 * eye.diseased
    return simulate_bscan(
        eye, device, View(x_um, torch.zeros_like(x_um), 700, AXIAL_UM, depth_um, tilt, seed)
    )


def simulate_eyes(
    seed_prefix, eye_count, min_thickness_um, max_thickness_um, diseased_fraction=0.0
):
    """Yield (rng, eye, device) for each eye, seeded by `seed_prefix` and the eye's index."""
    for index in range(eye_count):
        rng = RandomGenerator(f"{seed_prefix} {index}")
        diseased = rng.sample_bernoulli(diseased_fraction)
        detachment_um = rng.uniform(200, 450) * (diseased and rng.sample_bernoulli(0.6))
        eye = Eye(
            rng.getrandbits(40),
            rng.uniform(min_thickness_um, max_thickness_um),
            diseased,
            detachment_um,
        )
        yield rng, eye, sample_high_snr_device(rng, eye)


def resize_image(pixels, factor):
    size = (round(pixels.shape[1] * factor), round(pixels.shape[0] * factor))
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def apply_gamma(pixels, gamma):
    return np.rint(255 * (pixels / 255) ** gamma).astype(np.uint8)


def add_noise(pixels, standard_deviation):
    noise = np.random.default_rng(0).normal(0, standard_deviation, pixels.shape)
    return np.rint(pixels + noise).clip(0, 255).astype(np.uint8)
