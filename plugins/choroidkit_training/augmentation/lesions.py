"""Add synthetic lesions to real scans, which leaves Bruch's membrane beneath them known exactly."""

import torch
from torch import Tensor

from choroidkit_training.augmentation.photometric import attenuate_image
from choroidkit_training.dataset.crop import Crop
from choroidkit_training.simulation.rng import (
    RandomGenerator,
    evaluate_gaussian,
    make_pixel_centres,
)
from choroidkit_training.simulation.tissue import blur_image


def add_lesions(crop: Crop, rng: RandomGenerator, axial_um: float, lateral_um: float) -> None:
    """Detach the retina from BM in place, fill the gap with fluid or tissue, and add its shadow."""
    image, bm, uniform = crop.image, crop.fill_curve(1), rng.uniform
    height, width = image.shape
    rows = make_pixel_centres(height)[:, None]
    elevation = (
        _sample_lesion_heights(rng, width, lateral_um) / axial_um * crop.curves[1].isfinite()
    )
    # In 75% of lesions the RPE rises with the retina. In the rest, the lesion is above the RPE.
    lesion_base = bm - (uniform(0, 8) if rng.sample_bernoulli(0.75) else uniform(20, 35)) / axial_um
    # A lesion also compresses or thickens the retina.
    retina_scale = 1 + uniform(-0.25, 0.6) * elevation / elevation.max().clamp(min=150 / axial_um)
    source_rows = lesion_base + (rows - lesion_base + elevation) / retina_scale
    shifted_image = image.gather(0, source_rows.clamp(0, height - 1).long())

    black_level = float(image[::8, ::8].quantile(0.15))
    white_level = float(image[:, ::8].amax(0).median())
    rows_above_base, rows_below_top = lesion_base - rows, rows - lesion_base + elevation
    texture = _sample_lesion_texture(rng, rows_below_top * axial_um)
    lesion_image = black_level + (white_level - black_level) * texture
    membrane = (
        uniform(0.1, 0.7)
        * rng.sample_bernoulli(0.6)
        * evaluate_gaussian(rows_above_base, 5 / axial_um)
    )
    lesion_image = torch.maximum(lesion_image, black_level + (white_level - black_level) * membrane)
    image = torch.lerp(
        image, lesion_image, (rows_above_base + 0.5).clamp(0, 1) * elevation.clamp(max=1)
    )
    image = torch.lerp(
        image, shifted_image, (0.5 - rows_below_top).clamp(0, 1) * elevation.clamp(max=1)
    )

    streaks = 1 + uniform(0, 0.5) * rng.sample_curve(width, rng.sample_log_uniform(2, 12))
    transmission = torch.exp(
        -elevation * axial_um * streaks.clamp(min=0) / rng.sample_log_uniform(70, 2500)
    )
    relative_depth = (rows_below_top / elevation.clamp(min=1)).clamp(0, 1)
    crop.image = attenuate_image(image, 1 + (transmission - 1) * relative_depth, rng)
    crop.apply_shadow(transmission)
    crop.curves[0] = lesion_base - elevation + (crop.curves[0] - lesion_base) * retina_scale


def _sample_lesion_heights(rng: RandomGenerator, width: int, lateral_um: float) -> Tensor:
    """Return the height in um of one to three dome-shaped lesions, for each column."""
    x_um = make_pixel_centres(width) * lateral_um
    height_um = torch.zeros_like(x_um)
    for _ in range(rng.choice([1, 1, 2, 3])):
        radius_um = rng.sample_log_uniform(200, 2200)
        distance = (x_um - rng.uniform(0.15, 0.85) * width * lateral_um) / radius_um
        dome = (1 - distance**2).clamp(min=0) ** rng.uniform(0.6, 2)
        peak_um = min(450, radius_um * rng.sample_log_uniform(0.06, 0.6))
        height_um = torch.maximum(height_um, dome * peak_um)
    log_roughness = rng.uniform(0, 0.25) * rng.sample_curve(
        width, rng.uniform(120, 400) / lateral_um
    )
    return height_um * log_roughness.exp()


def _sample_lesion_texture(rng: RandomGenerator, depth_um: Tensor) -> Tensor:
    """Sample a texture from clear fluid to fibrous tissue, relative to the RPE's intensity."""
    height, width = depth_um.shape
    level = rng.choice([rng.uniform(0, 0.12), *(rng.uniform(0.2, 0.75),) * 2])
    coarse_noise = rng.sample_normal(1, 1, rng.randint(20, 90), rng.randint(6, 40))
    layers = torch.nn.functional.interpolate(coarse_noise, (height, width), mode="bilinear")[0, 0]
    speckle = blur_image(rng.sample_normal(height, width), 0.2, 0.15)
    texture = 1 + rng.uniform(0.05, 0.35) * layers + rng.uniform(0.1, 0.3) * speckle
    attenuation = torch.exp(-depth_um.clamp(min=0) / rng.sample_log_uniform(100, 1500))
    return level * texture * attenuation + 0.03 * speckle
