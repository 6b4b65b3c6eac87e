"""A complete training run: split, train, calibrate, save and evaluate."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from choroidkit import (
    Device,
    LabelledBScan,
    ManifestRow,
    Row,
    Runtime,
    UsageError,
    __version__,
    claim_folder,
    file_hash,
    score,
)
from choroidkit_estimators.networks import weights
from choroidkit_estimators.networks.devices import select_device
from choroidkit_estimators.networks.resunet.model import ResUNet
from choroidkit_estimators.networks.specs import AnySpec
from choroidkit_estimators.networks.weight_file import Header, get_shipped_weights_path
from choroidkit_estimators.neural import NETWORK_ESTIMATORS, NetworkOptions
from choroidkit_training.calibration import fit_calibration
from choroidkit_training.config import TrainingConfig
from choroidkit_training.dataset.splits import split_by_subject
from choroidkit_training.gain import WeightComparison
from choroidkit_training.scan_errors import measure_errors
from choroidkit_training.trainer import Trainer
from choroidkit_training.vessel_evaluation import compare_segmenters

logger = logging.getLogger("choroidkit.training")

_LOG_INTERVAL_S = 60.0
_REPORTED_STATISTICS = ("coverage", "mae", "mean_error", "dice", "interval_holds")


class TrainingResult(NamedTuple):
    weights_path: Path
    # The held-out statistics of the initial and the trained weights.
    metrics: list[Row]
    # None for the vessel network, which has no labels to be compared with.
    comparison: WeightComparison | None = None


def train_network(
    rows: Sequence[ManifestRow],
    config: TrainingConfig,
    initial_weights: Path | None,
    output_directory: Path,
    requested_device: Device,
    on_progress: Callable[[str, int, int], None],
) -> TrainingResult:
    """Train into `output_directory`, and evaluate on the held-out subjects.

    `initial_weights` overrides `config.start`. `on_progress` takes a stage name, the completed
    count and the total. An existing checkpoint in `output_directory` is resumed.
    """
    method, device = config.network.method, select_device(requested_device)
    weights_path = output_directory / f"{method}.safetensors"
    checkpoint = output_directory / f"{method}.checkpoint"
    initial_weights = initial_weights or (
        get_shipped_weights_path(method) if config.start == "shipped" else None
    )
    if weights_path.exists() and not checkpoint.exists():
        raise UsageError(f"{weights_path}: exists already; move it away or choose another --out")
    torch.manual_seed(config.seed)
    if initial_weights:
        network, header = _load_initial_network(initial_weights, config.network)
        config = config.model_copy(update={"network": header.network})
    else:
        network, header = weights.build_network(config.network), Header(network=config.network)
    if config.only and not initial_weights:
        raise UsageError('`only` needs trained weights: add start = "shipped", or give --weights')
    if config.only and not getattr(config.network, "csi_net", False):
        raise UsageError("`only` needs a resunet with two networks: csi_net = true under [network]")

    splits = split_by_subject(rows, config.seed)
    training_examples, calibration_examples, held_out = (
        [row.load() for row in split]
        for split in (splits.train, splits.calibration, splits.held_out)
    )
    claim_folder(output_directory, (weights_path.name, checkpoint.name), "train")
    logger.info(
        f"Training {method} on {device.type}: {len(training_examples)} B-scans, "
        f"{len(calibration_examples)} to calibrate, {len(held_out)} held out."
    )
    if checkpoint.exists():
        logger.info(f"Resuming from {checkpoint}.")
    else:
        logger.info(f"Starting from {initial_weights or 'random weights, which need a long run'}.")
        logger.info("A checkpoint is saved every minute, and the same command resumes from it.")
    provenance = {
        "choroidkit": __version__,
        "config": config.model_dump(mode="json"),
        "start": initial_weights and file_hash(initial_weights),
        "data": _hash_examples([*training_examples, *calibration_examples]),
        "b_scans": len(training_examples),
        "subjects": len({example.subject for example in training_examples}),
    }
    trainer = Trainer(network, config, training_examples, device)
    run_hash = hashlib.sha256(repr(provenance).encode()).hexdigest()
    trainer.run(
        checkpoint,
        run_hash,
        calibration_examples,
        _make_step_callback(trainer.step_count, on_progress),
    )

    provenance |= {"steps": trainer.step, "torch": str(torch.__version__)}
    header = header.model_copy(update={"provenance": provenance | {"calibrated": False}})
    weights.save_network(weights_path, trainer.averaged, header)
    runtime = Runtime(requested_device)
    if method == "learned":
        metrics = compare_segmenters(initial_weights, weights_path, held_out, runtime)
        return TrainingResult(weights_path, metrics)
    estimator_class = NETWORK_ESTIMATORS[method]
    estimator = estimator_class(NetworkOptions(weights=weights_path))
    include_degraded = config.augmentation.photometric and config.augmentation.faded_share > 0
    # Iterate twice, because the interval width determines which columns are measured.
    for _ in range(2):
        calibration = fit_calibration(
            estimator, header.calibration, calibration_examples, include_degraded, runtime
        )
        if calibration is None:
            logger.warning(
                "Too few scans were measured to calibrate the intervals: do not rely on them."
            )
            break
        header = header.model_copy(update={"calibration": calibration, "provenance": provenance})
        weights.save_network(weights_path, trainer.averaged, header)
    if not held_out:
        logger.warning("There is only one subject, so none could be held out for evaluation.")
        return TrainingResult(weights_path, [])
    estimators = [
        estimator_class(NetworkOptions(weights=path)) for path in (initial_weights, weights_path)
    ]
    metrics = _join_metrics(*(score(step, held_out, runtime) for step in estimators))
    before, after = (
        list(measure_errors(step, step.header.calibration, held_out, runtime))
        for step in estimators
    )
    return TrainingResult(weights_path, metrics, WeightComparison(before, after))


def _load_initial_network(path: Path, requested: AnySpec) -> tuple[weights.Network, Header]:
    """Load the network at `path`, and adapt it to the `requested` spec.

    It keeps the file's `grid` and `csi_net` unless `requested` sets them explicitly.
    """
    network, header = weights.load_network(path, requested.method)
    if _dump_architecture(header.network) != _dump_architecture(requested):
        raise UsageError(f"{path}: its network differs from the one in the training settings")
    unset_fields = {"grid", "csi_net"} - requested.model_fields_set
    inherited = {name: value for name, value in header.network if name in unset_fields}
    network.spec = spec = requested.model_copy(update=inherited)
    if isinstance(network, ResUNet) and not network.spec.csi_net:
        network.csi_net = None
    elif isinstance(network, ResUNet) and network.csi_net is None:
        network.add_csi_net()
    return network, header.model_copy(update={"network": spec})


def _dump_architecture(spec: AnySpec) -> dict[str, object]:
    """Return the settings that must be equal for two specs to accept the same weights."""
    return spec.model_dump(
        exclude={"window_focus": True, "csi_net": True, "grid": {"axial_um", "lateral_um"}}
    )


def _make_step_callback(
    step_count: int, on_progress: Callable[[str, int, int], None]
) -> Callable[[int, float], None]:
    losses: list[float] = []
    logged_at = time.monotonic()

    def on_step(step: int, loss: float) -> None:
        nonlocal logged_at
        on_progress("Training", step, step_count)
        losses.append(loss)
        if step == step_count or time.monotonic() - logged_at > _LOG_INTERVAL_S:
            logger.info(f"Step {step} of {step_count}: loss {sum(losses) / len(losses):.3f}")
            losses.clear()
            logged_at = time.monotonic()

    return on_step


def _hash_examples(examples: Sequence[LabelledBScan]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        for array in (example.image, example.ilm, example.bm, example.csi, example.present):
            digest.update(array.tobytes())
        geometry = example.scan.geometry
        scalars = example.weight, example.fovea_column, geometry.axial_um, geometry.lateral_um
        digest.update(repr(scalars).encode())
        if example.repeat_group:
            digest.update(repr((example.subject, example.repeat_group)).encode())
    return digest.hexdigest()


def _join_metrics(before: Sequence[Row], after: Sequence[Row]) -> list[Row]:
    """Join the metrics of the initial weights (the shipped ones if random) and the trained ones."""
    table: dict[tuple[object, object], Row] = {}
    for column, rows in (("before", before), ("after", after)):
        for row in rows:
            if row["statistic"] in _REPORTED_STATISTICS:
                key_columns = {name: row[name] for name in ("measure", "statistic")}
                empty_row = key_columns | {"before": None, "after": None}
                joined_row = table.setdefault((row["measure"], row["statistic"]), empty_row)
                joined_row[column] = row["value"]
    return list(table.values())
