"""The `train` command: fine-tuning, resumption, augmentation, splits and shipped weights."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import builders
import choroidkit
from choroidkit.testing import phantom
from choroidkit_estimators.networks import weights
from choroidkit_estimators.networks.specs import Grid
from choroidkit_estimators.networks.weight_file import get_shipped_weights_path, read_header
from choroidkit_training import trainer
from choroidkit_training.augmentation.geometric import prepare_source, sample_warped_crop
from choroidkit_training.config import (
    PRESETS,
    Augmentation,
    TrainingConfig,
    load_config,
)
from choroidkit_training.dataset.crop_sampler import CropSampler
from choroidkit_training.dataset.data_loader import CropDataset, iter_batches
from choroidkit_training.dataset.splits import split_by_subject
from choroidkit_training.simulation.rng import RandomGenerator

PROJECT_ROOT = Path(__file__).parents[2]
TINY_CONFIG = """
network = { method = "resunet", widths = [16, 16] }
augmentation = { crop = [128, 64] }
schedule = { steps = 6, batch = 2 }
"""
QUICK_CONFIG = """
start = "shipped"
network = { method = "resunet" }
schedule = { steps = 50, batch = 3, learning_rate = 0.002 }

[augmentation]
crop = [224, 96]
simulated_share = 0
choroid_stretch = [1, 1]
photometric = false
shift = 0.05
"""


def write_manifest(extra_um=0, scan_count=10):
    lines = ["image,mask,subject,axial_um,lateral_um"]
    for index in range(scan_count):
        synthetic = phantom(180 + 15 * index, shape=(320, 300), seed=index)
        mask = choroidkit.mask_between(
            synthetic.truth.bm[0], synthetic.truth.csi[0] + extra_um / 4, 320
        )
        builders.write_image(f"{index}.png", synthetic.pixels[0])
        builders.write_image(f"m{index}.png", mask * np.uint8(7))
        lines.append(f"{index}.png,m{index}.png,{index // 2},4,12")
    Path("manifest.csv").write_text("\n".join(lines))
    return Path("manifest.csv")


def test_fine_tuning_on_offset_labels_lowers_held_out_error(cli):
    Path("quick.toml").write_text(QUICK_CONFIG)
    result = cli.json("train", write_manifest(extra_um=24), "--config", "quick.toml")
    assert "1 subject(s) are too few" in result.stderr
    rows = result.rows
    [error] = [row for row in rows if (row["measure"], row["statistic"]) == ("thickness_um", "mae")]
    assert error["before"] > 15 and error["after"] < error["before"] / 2
    [row] = cli.json(
        "estimate",
        "0.png",
        *builders.SCALE_FLAGS,
        "--weights",
        "choroidkit-training/resunet.safetensors",
    ).rows
    assert row["thickness_um"] == pytest.approx(204, abs=10)
    mismatch_outcome = cli(
        "estimate",
        "0.png",
        "--method",
        "direct",
        "--weights",
        "choroidkit-training/resunet.safetensors",
    )
    assert mismatch_outcome.exit_code == 2 and "are for resunet" in mismatch_outcome.stderr


@pytest.mark.parametrize(("scan_count", "is_calibrated"), [(2, False), (10, True)])
def test_methods_text_reports_custom_weights_hash_and_calibration(cli, scan_count, is_calibrated):
    Path("quick.toml").write_text(QUICK_CONFIG)
    cli("train", write_manifest(scan_count=scan_count), "--config", "quick.toml", "--steps", 1)
    weights_path = Path("choroidkit-training/resunet.safetensors")
    cli("estimate", "0.png", *builders.SCALE_FLAGS, "--weights", weights_path)
    text = Path("choroidkit-out/methods.md").read_text()
    assert hashlib.sha256(weights_path.read_bytes()).hexdigest()[:12] in text
    assert ("scaled to hold" in text, "not calibrated" in text) == (
        is_calibrated,
        not is_calibrated,
    )


@pytest.mark.parametrize("use_count", [1, 2])
def test_interrupted_run_resumes_to_identical_weights(cli, monkeypatch, use_count):
    Path("tiny.toml").write_text(TINY_CONFIG.replace("batch = 2", f"batch = 2, uses = {use_count}"))
    arguments = ("train", write_manifest(scan_count=2), "--config", "tiny.toml", "--out")
    assert cli(*arguments, "uninterrupted").exit_code == 0
    train_step, steps_taken = trainer.Trainer._train_step, []

    def interrupt_fourth_step(self, *batch):
        steps_taken.append(self.step)
        if len(steps_taken) == 4:
            raise KeyboardInterrupt
        return train_step(self, *batch)

    monkeypatch.setattr(trainer, "_CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(trainer.Trainer, "_train_step", interrupt_fourth_step)
    interrupted, restarted = cli(*arguments, "stopped"), cli(*arguments, "stopped")
    assert (
        interrupted.exit_code != 0
        and "random weights" in interrupted.stderr
        and "Resuming" in restarted.stderr
    )
    assert restarted.exit_code == 0 and steps_taken == [0, 1, 2, 3, 3, 4, 5]
    uninterrupted, resumed = (
        safetensors.numpy.load_file(f"{name}/resunet.safetensors")
        for name in ("uninterrupted", "stopped")
    )
    assert all(np.array_equal(uninterrupted[name], resumed[name]) for name in uninterrupted)
    assert "other settings" in cli(*arguments, "stopped", "--seed", 5).stderr


def test_fine_tuning_inherits_grid_of_initial_weights_unless_overridden(cli):
    def train_and_read_lateral_um(name, grid, *flags):
        Path("tiny.toml").write_text(TINY_CONFIG.replace("[16, 16]", f"[16, 16]{grid}"))
        assert (
            cli("train", "manifest.csv", "--config", "tiny.toml", "--out", name, *flags).exit_code
            == 0
        )
        return read_header(Path(name, "resunet.safetensors"), "resunet").network.grid.lateral_um

    write_manifest(scan_count=2)
    weights_flags = ("--weights", "first/resunet.safetensors")
    assert train_and_read_lateral_um("first", ", grid.lateral_um = 30") == 30
    assert train_and_read_lateral_um("second", "", *weights_flags) == 30
    assert train_and_read_lateral_um("third", ", grid.lateral_um = 20", *weights_flags) == 20


def test_csi_net_can_be_added_and_trained_separately_or_jointly(cli):
    def train_network(name, only, network, *flags):
        config_text = TINY_CONFIG.replace("[16, 16]", f"[16, 16]{network}") + (
            f"only = '{only}'" if only else ""
        )
        Path("tiny.toml").write_text(config_text)
        return cli("train", "manifest.csv", "--config", "tiny.toml", "--out", name, *flags)

    def find_changed_networks(before, after):
        old, new = (
            safetensors.numpy.load_file(f"{directory}/resunet.safetensors")
            for directory in (before, after)
        )
        differing = [name for name in new if not np.array_equal(old.get(name), new[name])]
        return {"csi_net" if name.startswith("csi_net.") else "first" for name in differing}

    write_manifest(scan_count=2)
    assert train_network("alone", None, "").exit_code == 0
    untrained = train_network("untrained", "csi_net", ", csi_net = true")
    assert untrained.exit_code == 2 and "needs trained weights" in untrained.stderr
    weights_flags = ("--weights", "alone/resunet.safetensors")
    rejected = train_network("none", "csi_net", "", *weights_flags)
    assert rejected.exit_code == 2 and "csi_net = true" in rejected.stderr
    assert train_network("added", "csi_net", ", csi_net = true", *weights_flags).exit_code == 0
    assert find_changed_networks("alone", "added") == {"csi_net"}
    assert train_network("both", None, "", "--weights", "added/resunet.safetensors").exit_code == 0
    assert find_changed_networks("added", "both") == {"first", "csi_net"}
    assert (
        train_network("first", "first_net", "", "--weights", "added/resunet.safetensors").exit_code
        == 0
    )
    assert find_changed_networks("added", "first") == {"first"}


def test_bm_row_in_crop_is_independent_of_thickness():
    def sample_bm_rows(thickness_um):
        builders.write_image("a.png", phantom(thickness_um).mask[0] * np.uint8(200))
        Path("manifest.csv").write_text("image,mask,axial_um,lateral_um\na.png,a.png,4,12\n")
        example = choroidkit.read_manifest(Path("manifest.csv"))[0].load()
        source = prepare_source(example, Grid())
        crops = (
            sample_warped_crop(source, Augmentation(), Grid(), RandomGenerator(seed))
            for seed in range(8)
        )
        return [float(crop.curves[1].nanmedian()) for crop in crops]

    assert sample_bm_rows(100) == pytest.approx(sample_bm_rows(450), abs=2)


def test_truncated_crop_keeps_labels_aligned_and_marks_outside_csi_invisible():
    builders.write_image("a.png", phantom(200).mask[0] * np.uint8(200))
    Path("manifest.csv").write_text("image,mask,axial_um,lateral_um\na.png,a.png,4,12\n")
    source = prepare_source(choroidkit.read_manifest(Path("manifest.csv"))[0].load(), Grid())
    disabled = dict.fromkeys(("simulated", "impostor", "folded", "inverted"), 0)
    probabilities = {
        f"{name}_share": probability for name, probability in (disabled | {"cut_off": 1}).items()
    }
    sampler = CropSampler([source], [1], Augmentation(photometric=False, **probabilities), Grid())
    rng = RandomGenerator(0)
    crops = [sampler.sample_crop(rng) for _ in range(12)]
    errors_px = np.concatenate(
        [
            choroidkit.edges_of(crop.image.numpy() > 0.4)[1] - crop.curves[2].numpy()
            for crop in crops
        ]
    )
    visible = np.concatenate([crop.visible for crop in crops])
    assert np.nanquantile(np.abs(errors_px[visible == 1]), 0.95) < 1
    assert (visible == 0).mean() > 0.2 and np.nanmedian(errors_px[visible == 0]) < -5


def test_reused_crop_is_flipped_with_its_labels():
    settings = Augmentation(crop=(128, 64), simulated_share=1)
    dataset = CropDataset(CropSampler([], [], settings, Grid()), crop_count=1, seed=0)
    batches = list(iter_batches(dataset, range(70), use_count=2, device=torch.device("cpu")))
    assert len(batches) == 70 and len({float(images[0].sum()) for images, *_ in batches}) == 70
    for earlier, later in zip(batches[0], batches[64], strict=True):
        np.testing.assert_array_equal(earlier[1].flip(-1), later[0])


def test_no_subject_is_in_two_splits():
    splits = split_by_subject(choroidkit.read_manifest(write_manifest()), seed=0)
    subject_sets = [
        {row.subject for row in split}
        for split in (splits.train, splits.calibration, splits.held_out)
    ]
    assert [len(subjects) for subjects in subject_sets] == [3, 1, 1] and len(
        set.union(*subject_sets)
    ) == 5
    Path("leaky.csv").write_text(
        "image,mask,subject,split\n0.png,m0.png,a,train\n1.png,m1.png,a,val\n"
    )
    with pytest.raises(choroidkit.UsageError, match="row 3: subject 'a' is in two splits"):
        choroidkit.read_manifest(Path("leaky.csv"))


def test_warped_labels_align_with_warped_image():
    synthetic = phantom(lambda x, y: 200 + 30 * np.sin(2 * x), tilt_deg=3)
    builders.write_image("a.png", synthetic.mask[0] * np.uint8(200))
    Path("manifest.csv").write_text("image,mask,axial_um,lateral_um\na.png,a.png,4,12\n")
    source = prepare_source(choroidkit.read_manifest(Path("manifest.csv"))[0].load(), Grid())
    for seed in range(8):
        crop = sample_warped_crop(source, Augmentation(), Grid(), RandomGenerator(seed))
        image_edges = np.array(choroidkit.edges_of(crop.image.numpy() > 100 / 255))
        assert np.nanmedian(np.abs(image_edges - crop.curves[1:].numpy())) < 0.6


@pytest.mark.parametrize("preset", ["paper", "paper-200x50", "paper-200x100", "paper-400x400"])
def test_direct_paper_presets_train_for_one_step(cli, preset):
    assert (
        cli(
            "train",
            write_manifest(scan_count=2),
            "--method",
            "direct",
            "--preset",
            preset,
            "--steps",
            1,
        ).exit_code
        == 0
    )
    header = read_header(Path("choroidkit-training/direct.safetensors"), "direct")
    assert "{}x{}".format(*header.network.patch) == (preset[6:] or "200x200")
    assert header.provenance["config"]["schedule"]["optimiser"] == "sgd"


def test_resunet_paper_preset_has_published_parameter_count():
    with torch.device("meta"):
        network = weights.build_network(
            load_config("resunet", "paper", None, False, None, None).network
        )
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(
        43.6e6, rel=0.05
    )


def test_vessel_network_trains_without_vessel_labels(cli):
    outcome = cli.json("train", write_manifest(scan_count=6), "--method", "learned", "--steps", 3)
    assert "--learned-weights" in outcome.stderr and outcome.rows[0]["after"] > 0.7
    arguments = ("quantify", "0.png", *builders.SCALE_FLAGS, "--vessels")
    shipped_fraction = cli.json(*arguments).rows[0]["vessel_fraction"]
    trained_row = cli.json(
        *arguments, "--learned-weights", "choroidkit-training/learned.safetensors"
    ).rows[0]
    assert (
        shipped_fraction
        != trained_row["vessel_fraction"]
        == pytest.approx(shipped_fraction, abs=0.1)
    )


@pytest.mark.parametrize("method", ["resunet", "direct", "learned"])
def test_shipped_weights_are_under_5_mb_and_match_a_committed_config(method):
    header = read_header(get_shipped_weights_path(method), method)
    configs = [
        load_config(method, None, path, False, None, None)
        for path in (PROJECT_ROOT / "training").glob(f"{method}*.toml")
    ]
    assert TrainingConfig.model_validate(header.provenance["config"]) in configs
    adapt_config = load_config(method, None, PRESETS / f"{method}-adapt.toml", False, None, None)
    excluded_fields = {"grid", "csi_net"}
    assert adapt_config.network.model_dump(exclude=excluded_fields) == header.network.model_dump(
        exclude=excluded_fields
    )
    assert get_shipped_weights_path(method).stat().st_size <= 5e6
