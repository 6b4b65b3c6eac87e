"""Augmentations of intensity, noise and padding. They change a crop and its labels in place."""

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_estimators.networks.preprocessing import resize_frames
from choroidkit_training.dataset.crop import Crop
from choroidkit_training.simulation.rng import (
    RandomGenerator,
    evaluate_gaussian,
    make_pixel_centres,
)
from choroidkit_training.simulation.snr_degradation import SNRDegradation, degrade_image
from choroidkit_training.simulation.tissue import blur_image


def degrade_crop(crop: Crop, rng: RandomGenerator, axial_um: float, lateral_um: float) -> None:
    """Lower the SNR at a device's native resolution, where noise is clipped before resampling."""
    device_um = rng.choice([(3.9, 11.5), (3.9, 11.5), (3.9, 7.0), (2.8, 11.0), (5.0, 15.0)])
    height, width = crop.image.shape
    shape = (round(height * axial_um / device_um[0]), round(width * lateral_um / device_um[1]))
    bm = crop.fill_curve(1)
    csi = crop.fill_curve(2) if crop.curves[2].isfinite().any() else bm + 250 / axial_um
    curves = resize_frames(torch.stack([bm, csi])[:, None], (1, shape[1]))[:, 0]
    curves = curves * (shape[0] / height)
    # A thin choroid has a bright CSI. If the noise were always proportional to that signal, the
    # network would learn to predict a thin choroid for every noisy scan.
    noise_level = rng.sample_log_uniform(0.0007, 0.06)
    degradation = SNRDegradation(
        snr=rng.sample_log_uniform(0.15, 3),
        loss_db_per_mm=rng.uniform(0, 12),
        averaged_frames=rng.choice([None, None, None, None, 1, 1, 3, 12]),
        clear_range_db=rng.choice([None, None, rng.uniform(20, 40)]),
        noise_blur=rng.uniform(0, 0.33),
        noise_range=(noise_level, noise_level)
        if rng.sample_bernoulli(0.3)
        else (0, rng.sample_log_uniform(0.12, 1)),
    )
    native_image = functional.interpolate(crop.image[None, None], shape, mode="bilinear")[0, 0]
    degraded = degrade_image(
        native_image.clamp_(0, 1), curves[0], curves[1], device_um[0], degradation, rng
    )
    crop.image = resize_frames(degraded[None], (height, width))[0]


def add_shadows(crop: Crop, rng: RandomGenerator, axial_um: float) -> None:
    """Apply random depth attenuation, signal loss, vessel shadows and lateral gain."""
    image, uniform = crop.image, rng.uniform
    height, width = image.shape
    bm = crop.fill_curve(1)
    depth_um = (make_pixel_centres(height)[:, None] - bm) * axial_um
    gain = torch.ones_like(image)
    if rng.sample_bernoulli(0.15):
        gain *= torch.exp(-depth_um.clamp(min=0) / rng.sample_log_uniform(250, 2000))
    # The signal is lost below a random depth, in all columns or in a range of them.
    if rng.sample_bernoulli(0.11):
        end_um = rng.sample_log_uniform(40, 600) * (
            1 + uniform(0, 0.2) * rng.sample_curve(width, 80)
        )
        if rng.sample_bernoulli(0.5):
            distance = (make_pixel_centres(width) - uniform(0, width)).abs()
            end_um = torch.where(
                distance < width * rng.sample_log_uniform(0.04, 0.4), end_um / 2, 1e4
            )
        gain *= torch.sigmoid((end_um - depth_um) / rng.sample_log_uniform(1, 25))
        mask_labels_below(crop, bm + end_um / axial_um, axial_um)
    if rng.sample_bernoulli(0.3):
        shadows = rng.sample_curve(width, rng.sample_log_uniform(3, 30))
        shadows = (shadows - uniform(1, 2.2)).clamp(0, 0.5)
        transmission = 1 - uniform(0.5, 2) * shadows
        gain *= torch.where(depth_um > -uniform(60, 220), transmission, 1)
        crop.apply_shadow(transmission)
    if rng.sample_bernoulli(0.3):
        gain *= torch.exp(0.2 * rng.sample_curve(width, 90))
    crop.image = attenuate_image(image, gain, rng)


def attenuate_image(image: Tensor, gain: Tensor, rng: RandomGenerator) -> Tensor:
    """Scale the signal above the background by `gain`, keeping the background's noise level."""
    sample = image[::8, :-2:8]
    background, differences = sample.quantile(0.15), (sample - image[::8, 2::8]).abs()
    noise = differences[sample <= sample.quantile(0.3)].mean() * rng.uniform(0.3, 1.3)
    added_noise = noise * (1 - gain.clamp(max=1).square()).sqrt_() * rng.sample_normal(*image.shape)
    return background + (image - background) * gain + added_noise


def randomise_appearance(
    crop: Crop, rng: RandomGenerator, axial_um: float, add_speckle: bool
) -> None:
    """Randomise the intensity and add padding and annotations, as devices and exports do."""
    randomise_intensity(crop, rng, add_speckle)
    _add_export_artefacts(crop, rng, crop.fill_curve(1), axial_um)


def randomise_intensity(crop: Crop, rng: RandomGenerator, add_speckle: bool) -> None:
    """Randomise blur, speckle, black level, gain and gamma. None of them hides a boundary."""
    image, uniform = crop.image, rng.uniform
    background = float(image[::8, ::8].quantile(0.15))
    if rng.sample_bernoulli(0.3):
        image = blur_image(image, uniform(0, 0.33), uniform(0, 0.33))
    if add_speckle:
        speckle = blur_image(rng.sample_normal(*image.shape), uniform(0, 0.25), uniform(0, 0.15))
        speckle = rng.sample_log_uniform(0.01, 0.13) * speckle
        image = image + speckle * (1 + uniform(-0.5, 1) * image)
    black = background * uniform(0, 1.25) if rng.sample_bernoulli(0.4) else 0.0
    image = ((image - black) * (rng.sample_log_uniform(0.8, 1.35) / (1.01 - black))).clamp_(1e-4, 1)
    crop.image = image.log_().mul_(rng.triangular(0.55, 1.8, 0.9)).exp_()


def _add_export_artefacts(crop: Crop, rng: RandomGenerator, bm: Tensor, axial_um: float) -> None:
    """Add padding at the edges, burnt-in annotations and vitreous reflections."""
    image, uniform = crop.image, rng.uniform
    height, width = image.shape
    rows, columns = make_pixel_centres(height)[:, None], make_pixel_centres(width)
    padding = rng.choice([0.0, 0.0, 0.0, 1.0])
    if rng.sample_bernoulli(0.22):
        slope = rng.choice([0.0, rng.gauss(0, 0.15)])
        edge = bm.median() + uniform(60, 1000) / axial_um + slope * (columns - width / 2)
        image.masked_fill_(rows > edge, padding)
        mask_labels_below(crop, edge, axial_um)
    if rng.sample_bernoulli(0.12):
        edge = bm.min() - uniform(420, 800) / axial_um + rng.gauss(0, 0.1) * (columns - width / 2)
        image.masked_fill_(rows < edge, padding)
    if rng.sample_bernoulli(0.1):
        edge_distance = columns if rng.sample_bernoulli(0.5) else width - columns
        is_padded = edge_distance < uniform(2, 0.2 * width)
        image[:, is_padded] = padding
        crop.erase(is_padded)
    for _ in range(rng.choice([0, 0, 0, 0, 0, 1, 2, 4])):
        top, left = rng.randrange(height), rng.randrange(width)
        mark_height, mark_width = rng.choice([(2, 14), (40, 2), (7, 9), (height, 1), (1, width)])
        image[max(0, top - mark_height) : top, max(0, left - mark_width) : left] = uniform(0.6, 1)
    if rng.sample_bernoulli(0.08):  # a detached vitreous or a reflection
        line = bm.min() - uniform(380, 700) / axial_um + 15 * rng.sample_curve(width, 70)
        image += uniform(0.1, 0.5) * evaluate_gaussian(rows - line, uniform(0.8, 3))


def mask_labels_below(crop: Crop, edge: Tensor | float, axial_um: float) -> None:
    """Update the labels of a crop whose image or signal ends at the row `edge`."""
    _, bm, csi = crop.curves
    edge_distance_um = (edge - csi) * axial_um
    crop.visible[(edge_distance_um < 35) & (crop.visible != 0)] = torch.nan
    crop.visible[(edge_distance_um < 5) | ((edge - bm) * axial_um < 25)] = 0.0
    crop.erase(bm > edge)
