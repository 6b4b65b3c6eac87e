"""Sample training crops: simulated scans, warped real scans and negative samples."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit_estimators.networks.specs import Grid
from choroidkit_training.augmentation.geometric import CropSource, sample_warped_crop
from choroidkit_training.augmentation.lesions import add_lesions
from choroidkit_training.augmentation.photometric import (
    add_shadows,
    degrade_crop,
    mask_labels_below,
    randomise_appearance,
)
from choroidkit_training.config import Augmentation
from choroidkit_training.dataset.crop import BM_DEPTH_FRACTION, Crop, compute_fovea_target
from choroidkit_training.simulation.anatomy import sample_eye
from choroidkit_training.simulation.imaging import View, sample_device, simulate_bscan
from choroidkit_training.simulation.rng import (
    RandomGenerator,
    evaluate_gaussian,
    make_pixel_centres,
)

_MAX_PADDING_ROWS = 32


class CropSampler:
    def __init__(
        self,
        sources: Sequence[CropSource],
        weights: Sequence[float],
        settings: Augmentation,
        grid: Grid,
    ) -> None:
        self.sources, self.weights, self.settings, self.grid = sources, weights, settings, grid

    def sample_batch(self, crop_count: int, rng: RandomGenerator) -> tuple[Tensor, ...]:
        """Return the stacked images, curves, flags and noisy BM of `crop_count` crops."""
        return stack_crops([self.sample_crop(rng) for _ in range(crop_count)], rng)

    def sample_crop(self, rng: RandomGenerator) -> Crop:
        settings, axial_um = self.settings, self.grid.axial_um
        if rng.sample_bernoulli(settings.simulated_share):
            crop = _simulate_crop(settings, self.grid, rng)
            # Many simulated scans already have a low SNR.
            should_degrade = rng.sample_bernoulli(settings.faded_share / 3)
        else:
            [source] = rng.choices(self.sources, self.weights)
            crop = sample_warped_crop(source, settings, self.grid, rng)
            should_degrade = rng.sample_bernoulli(settings.faded_share)
            if settings.photometric and rng.sample_bernoulli(settings.lesion_share):
                add_lesions(crop, rng, axial_um, self.grid.lateral_um)
        if settings.folded_share and rng.sample_bernoulli(settings.folded_share):
            _add_mirror_artefact(crop, rng, axial_um)
        if settings.photometric:
            if rng.sample_bernoulli(settings.shaded_share):
                add_shadows(crop, rng, axial_um)
            if should_degrade:
                degrade_crop(crop, rng, axial_um, self.grid.lateral_um)
            randomise_appearance(
                crop,
                rng,
                axial_um,
                add_speckle=rng.sample_bernoulli(0.1 if should_degrade else 0.6),
            )
        if settings.cut_off_share and rng.sample_bernoulli(settings.cut_off_share):
            _truncate_near_csi(crop, rng, axial_um)
        mask_labels_below(crop, len(crop.image), axial_um)
        crop.erase(crop.curves[1] < 25 / axial_um)
        crop.curves[0, crop.curves[0] < 0] = torch.nan
        if rng.sample_bernoulli(settings.impostor_share):
            _make_negative_sample(crop, rng)
        elif settings.inverted_share and rng.sample_bernoulli(settings.inverted_share):
            crop.image = 1 - crop.image
            crop.erase(torch.ones_like(crop.retina, dtype=torch.bool))
        return crop


def stack_crops(crops: Sequence[Crop], rng: RandomGenerator) -> tuple[Tensor, ...]:
    samples = [(crop.image, crop.curves, crop.flags, _perturb_bm(crop, rng)) for crop in crops]
    return tuple(map(torch.stack, zip(*samples, strict=True)))


def _perturb_bm(crop: Crop, rng: RandomGenerator) -> Tensor:
    """Return BM with smooth noise, which simulates the first network's prediction error."""
    bm = crop.curves[1]
    noise_rows = rng.sample_log_uniform(0.2, 8 if rng.sample_bernoulli(0.15) else 1.5)
    return bm + noise_rows * rng.sample_curve(len(bm), rng.sample_log_uniform(12, 120))


def _simulate_crop(settings: Augmentation, grid: Grid, rng: RandomGenerator) -> Crop:
    height, width = settings.crop
    eye = sample_eye(rng)
    axial_um = grid.axial_um / rng.sample_log_uniform(*settings.axial_scale)
    axial_um = max(axial_um, (eye.choroid_um + 550) / height)
    lateral_um = grid.lateral_um / rng.sample_log_uniform(*settings.lateral_scale)
    lateral_positions_um = (
        (make_pixel_centres(width) - width / 2) * lateral_um * rng.choice([-1, 1])
    )
    lateral_positions_um = lateral_positions_um + rng.gauss(0, 1300) + rng.choice([0, 0, 0, 3000])
    offset_um = rng.choice([0.0, rng.gauss(0, 200), rng.uniform(-3000, 3000)])
    x_um = lateral_positions_um.clamp(-8900, 8900)
    y_um = torch.full_like(lateral_positions_um, offset_um)
    if rng.sample_bernoulli(0.15):
        x_um, y_um = y_um, x_um
    depth_um = height * axial_um
    default_bm_um = BM_DEPTH_FRACTION * depth_um + eye.detachment_um / 4
    mean_bm_um = min(default_bm_um, depth_um - eye.choroid_um - 150)
    view = View(
        x_um,
        y_um,
        height,
        axial_um,
        bm_depth_um=mean_bm_um + rng.triangular(-1.5, 1.5) * settings.shift * depth_um,
        tilt=rng.triangular(-1, 1) * settings.tilt * grid.axial_um / grid.lateral_um * 1.5,
        seed=rng.getrandbits(48),
    )
    scan = simulate_bscan(eye, sample_device(rng, eye), view)
    curves = torch.stack([scan.ilm, scan.bm, scan.csi])
    curves[1:, scan.disc] = torch.nan
    # A line slightly to the side of the fovea still shows most of the foveal pit.
    fovea = (
        compute_fovea_target(lateral_positions_um)
        * evaluate_gaussian(torch.tensor(offset_um), 220).item()
    )
    visible = torch.where(scan.disc, torch.nan, 1.0)
    crop = Crop(
        scan.image,
        curves,
        torch.ones_like(lateral_positions_um),
        (~scan.disc).float(),
        visible,
        fovea,
    )
    crop.erase(scan.ilm + scan.bm < 0)  # the mirrored retina overlaps the choroid
    return crop


def _add_mirror_artefact(crop: Crop, rng: RandomGenerator, axial_um: float) -> None:
    """Move the image's top edge into the tissue, and mirror the rows above it into the image."""
    height, known_rows = len(crop.image), crop.curves[1][crop.curves[1].isfinite()]
    if not len(known_rows):
        return
    row = (
        rng.uniform(float(known_rows.min()), float(known_rows.max()))
        + rng.uniform(-100, 350) / axial_um
    )
    top = min(max(round(row), 1), height - 16)
    background = float(crop.image[::8, ::8].quantile(0.15))
    below = functional.pad(crop.image[top:], (0, 0, 0, top), value=background)
    mirrored = functional.pad(crop.image[:top].flip(0), (0, 0, 0, height - top), value=0.0)
    crop.image = torch.maximum(below, mirrored)
    crop.curves = crop.curves - top
    mask_labels_below(crop, height - top, axial_um)
    crop.erase(crop.curves[0] + crop.curves[1] < 0)


def _truncate_near_csi(crop: Crop, rng: RandomGenerator, axial_um: float) -> None:
    """Shift the image down until it ends near the CSI, above zero or more rows of padding."""
    height, known_rows = len(crop.image), crop.curves[2][crop.curves[2].isfinite()]
    if not len(known_rows):
        return
    row = rng.choice(known_rows.tolist()) + rng.uniform(-220, 200) / axial_um
    padding = rng.randrange(_MAX_PADDING_ROWS)
    end = min(max(round(row), 16), height - padding)
    shift = height - padding - end
    background = float(crop.image[::8, ::8].quantile(0.1))
    crop.image = functional.pad(crop.image[:end], (0, 0, shift, padding), value=background)
    crop.curves = crop.curves + shift
    mask_labels_below(crop, height - padding, axial_um)


def _make_negative_sample(crop: Crop, rng: RandomGenerator) -> None:
    """Replace the image with one that is not an upright B-scan, and erase its labels."""
    height, width = crop.image.shape
    kind = rng.choice(["upside down", "upside down", "sideways", "clouds", "stripes"])
    if kind == "upside down":
        crop.image = crop.image.flip(0)
    else:
        noise_size = round(rng.sample_log_uniform(2, 200))
        source = {
            "sideways": crop.image.T,
            "clouds": torch.sigmoid(rng.sample_normal(noise_size, noise_size)),
            "stripes": torch.sigmoid(rng.sample_normal(noise_size, rng.randint(1, 3))),
        }[kind]
        image = functional.interpolate(source[None, None], (height, width), mode="bilinear")[0, 0]
        crop.image = image + rng.sample_log_uniform(0.003, 0.1) * rng.sample_normal(height, width)
    crop.erase(torch.ones_like(crop.retina, dtype=torch.bool))
