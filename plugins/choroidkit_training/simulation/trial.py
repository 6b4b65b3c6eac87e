"""A small simulated two-arm trial: line scans of both eyes at three visits, with known changes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch

from choroidkit import Pixels
from choroidkit_training.simulation.anatomy import Eye
from choroidkit_training.simulation.imaging import Device, View, simulate_bscan
from choroidkit_training.simulation.rng import RandomGenerator

ROWS, COLUMNS, AXIAL_UM, LATERAL_UM = 496, 640, 3.9, 11.5
SUBJECTS_PER_ARM = 6
# Each arm's mean change at each visit, in um.
MEAN_CHANGES_UM = {"control": (0, -5, -10), "treated": (0, 12, 18)}
VISITS = ("baseline", "month 6", "month 12")


@dataclass(frozen=True)
class TrialScan:
    subject: str
    arm: str
    age: int
    eye: str
    visit: str
    change_um: float
    pixels: Pixels


def simulate_trial() -> Iterator[TrialScan]:
    """Yield each eye's scans in visit order, with two at baseline."""
    for subject_index in range(2 * SUBJECTS_PER_ARM):
        rng = RandomGenerator(f"trial {subject_index}")
        arm = list(MEAN_CHANGES_UM)[subject_index % 2]
        age, thickness_um = rng.randint(8, 14), rng.gauss(290, 45)
        subject_effect_um = rng.gauss(0, 4)
        for side, disc_direction in (("right", 1), ("left", -1)):
            eye = Eye(rng.getrandbits(40), thickness_um + rng.gauss(0, 15))
            for visit in (0, 0, 1, 2):
                change_um = MEAN_CHANGES_UM[arm][visit] + (visit > 0) * (
                    subject_effect_um + rng.gauss(0, 2)
                )
                lateral_um = (torch.arange(COLUMNS) + 0.5 - COLUMNS / 2) * LATERAL_UM
                x_um = lateral_um * disc_direction + rng.uniform(-200, 200)
                tilt, seed = rng.uniform(-0.04, 0.04), rng.getrandbits(40)
                view = View(x_um, torch.zeros_like(x_um), ROWS, AXIAL_UM, 850.0, tilt, seed)
                scan = simulate_bscan(replace(eye, change_um=change_um), Device(), view)
                pixels = scan.pixels.numpy()
                yield TrialScan(
                    f"S{subject_index + 1:02d}", arm, age, side, VISITS[visit], change_um, pixels
                )
