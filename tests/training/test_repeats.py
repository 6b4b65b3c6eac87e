"""Training on pairs of repeat scans: grouping, the repeat loss and its settings."""

from pathlib import Path

import numpy as np
import pytest
import torch

import builders
import choroidkit
from choroidkit.testing import phantom
from choroidkit_estimators.networks.specs import ResUNetSpec
from choroidkit_training.augmentation.geometric import prepare_source
from choroidkit_training.config import Augmentation, Repeats, TrainingConfig
from choroidkit_training.dataset.crop_sampler import CropSampler
from choroidkit_training.dataset.data_loader import CropDataset, iter_batches
from choroidkit_training.dataset.pair_crop_sampler import PairCropSampler, find_repeat_groups
from choroidkit_training.losses import compute_resunet_loss

SPEC = ResUNetSpec()
CONFIG = """
network = { method = "resunet", widths = [16, 16], csi_net = true }
augmentation = { crop = [128, 64] }
schedule = { steps = 2, batch = 4 }
repeats = { fraction = 0.5 }
"""


def write_manifest(thicknesses_um, subjects, groups):
    lines = ["image,curves,subject,repeat_group,split,axial_um,lateral_um"]
    for index, thickness_um in enumerate(thicknesses_um):
        synthetic = phantom(thickness_um, shape=(320, 300), seed=index)
        builders.write_image(f"{index}.png", synthetic.pixels[0])
        np.savez(f"{index}.npz", bm=synthetic.truth.bm[0], csi=synthetic.truth.csi[0], fovea=150)
        lines.append(f"{index}.png,{index}.npz,{subjects[index]},{groups[index]},train,4,12")
    Path("manifest.csv").write_text("\n".join(lines))
    return Path("manifest.csv")


def load_examples(*arguments):
    return [row.load() for row in choroidkit.read_manifest(write_manifest(*arguments))]


def sample_pair_batch(thicknesses_um):
    """Return a batch of two dataset items, one mirrored, both with paired and unpaired crops."""
    sources = [
        prepare_source(example, SPEC.grid) for example in load_examples(thicknesses_um, "aa", "11")
    ]
    settings = Augmentation(crop=(256, 128), simulated_share=0, photometric=False, tilt=0.1)
    sampler = PairCropSampler(CropSampler(sources, [1, 1], settings, SPEC.grid), [[0, 1]], 0.7)
    [batch] = iter_batches(CropDataset(sampler, 7, 0), range(1), 2, torch.device("cpu"))
    return batch


def compute_pair_term(batch, csi_rows):
    """Return the repeat loss of a network that predicts `csi_rows` (crop, column)."""
    centres = torch.nn.functional.avg_pool1d(csi_rows, SPEC.stride).nan_to_num()[:, None, None]
    rows = torch.arange(batch[0].shape[1])[:, None] + 0.5
    log_probabilities = (-((rows - centres) ** 2) / 2).expand(-1, 3, -1, -1).log_softmax(2)
    outputs = log_probabilities, torch.zeros(len(log_probabilities), 4, log_probabilities.shape[-1])
    with_pairs, without_pairs = (
        compute_resunet_loss(lambda _: outputs, SPEC, batch, repeats)
        for repeats in (Repeats(loss_weight=1, tolerance_um=8), None)
    )
    return float(with_pairs - without_pairs)


def test_repeat_groups_do_not_span_subjects():
    examples = load_examples([200] * 6, "aabbcc", ["1", "1", "1", "2", "", ""])
    assert find_repeat_groups(examples) == [[0, 1]]


def test_repeat_loss_is_low_only_for_equal_source_thicknesses():
    equal, unequal = sample_pair_batch([250, 250]), sample_pair_batch([200, 300])
    assert compute_pair_term(equal, equal[1][:, 2]) < 1
    assert compute_pair_term(unequal, unequal[1][:, 2]) > 5


def test_repeat_loss_penalises_a_constant_output():
    batch = sample_pair_batch([250, 250])
    assert compute_pair_term(batch, batch[1][:, 1] + 50) > 2


@pytest.mark.parametrize(("groups", "expected_code"), [("11", 0), ("12", 2)])
def test_training_with_repeats_requires_a_repeat_group(cli, groups, expected_code):
    Path("config.toml").write_text(CONFIG)
    result = cli("train", write_manifest([200, 200], "aa", groups), "--config", "config.toml")
    assert result.exit_code == expected_code
    assert ("same repeat_group" in result.stderr) == bool(expected_code)


def test_repeats_are_rejected_for_other_networks(cli):
    Path("config.toml").write_text('network = { method = "direct" }\n[repeats]')
    result = cli("train", write_manifest([200, 200], "aa", "11"), "--config", "config.toml")
    assert result.exit_code == 2 and "needs network.method 'resunet'" in result.stderr


def test_unset_repeats_is_omitted_from_the_serialised_config():
    assert "repeats" not in TrainingConfig(network=SPEC).model_dump()
    assert TrainingConfig(network=SPEC, repeats=Repeats()).model_dump()["repeats"]["fraction"] > 0
