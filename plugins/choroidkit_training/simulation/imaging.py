"""A simulated OCT device: attenuation, noise floor, blur, log compression and speckle."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from choroidkit_training.simulation.anatomy import Eye, compute_layers
from choroidkit_training.simulation.rng import (
    RandomGenerator,
    evaluate_gaussian,
    make_pixel_centres,
)
from choroidkit_training.simulation.tissue import (
    DB_TO_LOG,
    EMPTY_DB,
    blur_image,
    render_choroid_db,
    render_retina_db,
)
from choroidkit_training.simulation.vessels import Vessels, compute_vessel_section


@dataclass(frozen=True)
class Device:
    """The defaults give a clear, averaged swept-source scan."""

    floor_db: float = -36.0
    choroid_loss_db_per_mm: float = 14.0
    sclera_loss_db_per_mm: float = 45.0
    roll_off_db_per_mm: float = 1.0
    speckle_db: float = 1.6
    black_db: float = -3.0  # relative to the floor
    white_db: float = 2.0
    blur: float = 0.2


@dataclass(frozen=True)
class View:
    """The geometry of one B-scan: `x_um` and `y_um` are its A-scans' fundus coordinates.

    `seed` seeds the speckle, and `section` seeds the tissue texture.
    """

    x_um: Tensor
    y_um: Tensor
    rows: int
    axial_um: float
    bm_depth_um: float  # the median depth of Bruch's membrane in the image
    tilt: float = 0.0
    seed: int = 0
    section: int = 0
    # Flatten along BM so that few rows contain the whole choroid, and crop instead of folding.
    flat: bool = False


@dataclass(frozen=True)
class SimulatedBScan:
    """An image (row, column) from 0 to 1, with the true boundaries in rows and true masks."""

    image: Tensor
    ilm: Tensor
    bm: Tensor
    csi: Tensor
    disc: Tensor
    lumen: Tensor
    vessels: Vessels

    @property
    def pixels(self) -> Tensor:
        return (self.image * 255).round().to(torch.uint8)


def sample_device(rng: RandomGenerator, eye: Eye) -> Device:
    uniform = rng.uniform
    # In 70% of devices, limit the attenuation so that the signal reaches this eye's CSI.
    max_loss_db_per_mm = 60.0 if rng.sample_bernoulli(0.3) else min(60.0, 12_000 / eye.choroid_um)
    return Device(
        floor_db=uniform(-42, -23),
        choroid_loss_db_per_mm=uniform(0.2, 1) * max_loss_db_per_mm,
        sclera_loss_db_per_mm=rng.sample_log_uniform(14, 110),
        roll_off_db_per_mm=uniform(-2, 5),
        speckle_db=rng.sample_log_uniform(0.6, 5.0),
        black_db=uniform(-9, 2),
        white_db=uniform(-3, 6),
        blur=uniform(0.03, 0.33),
    )


def simulate_bscan(eye: Eye, device: Device, view: View) -> SimulatedBScan:
    layers = compute_layers(eye, view.x_um, view.y_um)
    rng = RandomGenerator(f"{eye.seed} light")
    noise_rng = RandomGenerator(view.seed)
    uniform = rng.uniform
    dx, dy = view.x_um[-1] - view.x_um[0], view.y_um[-1] - view.y_um[0]
    lateral_um = view.x_um if abs(dx) >= abs(dy) else view.y_um
    shift = view.tilt * (lateral_um - lateral_um.mean()) - view.flat * layers.bm
    shift = shift + view.bm_depth_um - (layers.bm + shift).median()

    # Tissue above the top of the image is mirrored into it (the complex conjugate artefact).
    folded_rows = min(
        view.rows, max(0, math.ceil(-float((layers.ilm + shift).min()) / view.axial_um))
    )
    folded_rows = 0 if view.flat else folded_rows
    rows = make_pixel_centres(view.rows + folded_rows)[:, None] - folded_rows
    row_depth_um = rows * view.axial_um
    depth = row_depth_um - shift
    under_bm = ((depth - layers.bm) / view.axial_um + 0.5).clamp_(0, 1)
    vessel_section = compute_vessel_section(eye, view.x_um, view.y_um, layers.csi - layers.bm)
    choroid_level, lumen = render_choroid_db(
        eye, layers, vessel_section, depth, lateral_um, view.section
    )
    reflectivity_db = torch.lerp(
        render_retina_db(eye, layers, depth, lateral_um), choroid_level, under_bm
    )
    if float(layers.disc.max()) > 0.01:
        nerve = uniform(-9, -2) + 2.5 * rng.sample_field(view.x_um, view.y_um, 70)
        nerve = nerve - uniform(8, 35) / 1000 * (depth - layers.ilm)
        reflectivity_db = torch.lerp(
            reflectivity_db, torch.where(depth > layers.ilm, nerve, EMPTY_DB), layers.disc
        )

    pigment_loss = uniform(0, 4) * (1 - 2 * layers.atrophy)
    lesion_loss = (layers.bm - layers.rpe_end) * uniform(0, 0.012) + layers.oedema * uniform(0, 3)
    sclera_path_um = (depth - layers.csi).clamp_(min=0)
    choroid_density = under_bm * (1.3 - 0.6 * lumen) * (sclera_path_um == 0)
    choroid_path_um = choroid_density.cumsum(0) * view.axial_um
    loss = choroid_path_um * (device.choroid_loss_db_per_mm / 1000)
    loss += under_bm * (pigment_loss + lesion_loss)
    loss += sclera_path_um * (device.sclera_loss_db_per_mm / 1000)
    loss *= 1 - layers.disc
    shadows = (rng.sample_field(view.x_um, view.y_um, 60) - uniform(1.5, 2.4)).clamp(0, 0.5)
    shadows = (
        shadows * uniform(6, 24) * (1 - evaluate_gaussian(torch.hypot(view.x_um, view.y_um), 600))
    )
    loss += shadows * (depth > layers.nerve_fibre_end + 40)
    loss += (row_depth_um.abs() - view.bm_depth_um) * (device.roll_off_db_per_mm / 1000)
    loss += uniform(0, 1.5) * rng.sample_field(view.x_um, view.y_um, 1500)

    power = ((reflectivity_db - loss).clamp_(min=-80) * DB_TO_LOG).exp_()
    if folded_rows:
        power[folded_rows : 2 * folded_rows] += power[:folded_rows].flip(0)
    noise_floor = math.exp(device.floor_db * DB_TO_LOG)
    power = blur_image(power[folded_rows:], device.blur, device.blur) + noise_floor
    speckle = blur_image(noise_rng.sample_normal(*power.shape), device.blur / 2, device.blur / 4)
    decibels = power.log_() / DB_TO_LOG + 1.3 * device.speckle_db * speckle
    black_db = device.floor_db + device.black_db
    image = ((decibels - black_db) / (device.white_db - black_db)).clamp_(0, 1)
    ilm, bm, csi = (
        (curve + shift) / view.axial_um for curve in (layers.ilm, layers.bm, layers.csi)
    )
    disc = layers.disc > 0.5
    is_choroid = (under_bm > 0.5) & (sclera_path_um == 0) & ~disc
    return SimulatedBScan(
        image, ilm, bm, csi, disc, ((lumen > 0.5) & is_choroid)[folded_rows:], vessel_section
    )
