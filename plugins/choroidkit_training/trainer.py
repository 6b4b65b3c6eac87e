"""The training loop, with checkpoints from which an interrupted run resumes exactly."""

import copy
import json
import math
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from choroidkit import ChoroidkitError, LabelledBScan, write_atomically
from choroidkit_estimators.networks.resunet.model import ResUNet
from choroidkit_estimators.networks.specs import DirectSpec, VesselSpec
from choroidkit_estimators.networks.weights import Network
from choroidkit_training.augmentation.geometric import prepare_source
from choroidkit_training.config import Repeats, TrainingConfig
from choroidkit_training.dataset.crop_sampler import CropSampler
from choroidkit_training.dataset.data_loader import Batch, CropDataset, iter_batches
from choroidkit_training.dataset.pair_crop_sampler import PairCropSampler, find_repeat_groups
from choroidkit_training.dataset.vessel_crop_sampler import VesselCropSampler
from choroidkit_training.losses import (
    compute_csi_net_loss,
    compute_direct_loss,
    compute_resunet_loss,
    compute_vessel_loss,
)
from choroidkit_training.optimisers import build_optimisers, compute_learning_rate
from choroidkit_training.simulation.rng import RandomGenerator

_CHECKPOINT_INTERVAL_S = 60.0


class Trainer:
    """Trains `network`. The result is `averaged`, the exponential moving average of its weights."""

    def __init__(
        self,
        network: Network,
        config: TrainingConfig,
        examples: Sequence[LabelledBScan],
        device: torch.device,
    ) -> None:
        self.config, self.device = config, device
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(self.network).eval()
        self.ema_tensors = _list_float_tensors(self.averaged), _list_float_tensors(self.network)
        self.optimisers = build_optimisers(self.network, config.schedule)
        self.compile_cached = cache(torch.compile) if config.schedule.compile else None
        patches_per_crop = config.patches_per_crop if isinstance(config.network, DirectSpec) else 1
        crop_count = math.ceil(config.schedule.batch / patches_per_crop / config.schedule.uses)
        sampler = self._build_sampler(examples)
        if config.repeats and isinstance(sampler, CropSampler):
            sampler = PairCropSampler(
                sampler, find_repeat_groups(examples), config.repeats.fraction
            )
        self.dataset = CropDataset(sampler, crop_count, config.seed)
        self.steps_per_epoch = math.ceil(len(examples) / (crop_count * config.schedule.uses))
        epochs = config.schedule.epochs
        self.step_count = epochs * self.steps_per_epoch if epochs else config.schedule.steps
        self.step = 0
        self.best_loss, self.best_step = math.inf, 0

    def run(
        self,
        checkpoint: Path,
        run_hash: str,
        validation_examples: Sequence[LabelledBScan],
        on_step: Callable[[int, float], None],
    ) -> None:
        """Train until the last step or an early stop on the loss of `validation_examples`.

        `run_hash` identifies the settings and data, and must match that of an existing
        `checkpoint`. `on_step` takes the step number and its loss.
        """
        if checkpoint.exists():
            self._load_checkpoint(checkpoint, run_hash)
        schedule, validation_dataset = self.config.schedule, None
        if schedule.patience and validation_examples:
            validation_dataset = CropDataset(
                self._build_sampler(validation_examples), self.dataset.crop_count, "watch"
            )
        saved_at = time.monotonic()
        for batch in iter_batches(
            self.dataset, range(self.step, self.step_count), schedule.uses, self.device
        ):
            if self._should_stop_early():
                break
            loss = self._train_step(batch)
            if validation_dataset and self.step % self.steps_per_epoch == 0:
                self._validate(validation_dataset)
            if time.monotonic() - saved_at > _CHECKPOINT_INTERVAL_S:
                self._save_checkpoint(checkpoint, run_hash)
                saved_at = time.monotonic()
            on_step(self.step, loss)
        self._save_checkpoint(checkpoint, run_hash)

    def _build_sampler(self, examples: Sequence[LabelledBScan]) -> CropSampler | VesselCropSampler:
        if isinstance(self.config.network, VesselSpec):
            return VesselCropSampler(examples, self.config.augmentation, self.config.network)
        grid = self.config.network.grid
        sources = [prepare_source(example, grid) for example in examples]
        weights = [example.weight for example in examples]
        return CropSampler(sources, weights, self.config.augmentation, grid)

    def _compute_loss(
        self, network: Network, batch: Batch, repeats: Repeats | None = None
    ) -> Tensor:
        spec, forward = self.config.network, partial(self._run_forward, network)
        if isinstance(spec, VesselSpec):
            return compute_vessel_loss(forward, batch)
        if isinstance(spec, DirectSpec):
            rng = RandomGenerator(f"{self.config.seed} {self.step} patches")
            return compute_direct_loss(forward, spec, batch, self.config.patches_per_crop, rng)
        assert isinstance(network, ResUNet)
        if network.csi_net is None or self.config.only == "first_net":
            return compute_resunet_loss(forward, spec, batch, repeats)
        loss = compute_csi_net_loss(
            partial(self._run_forward, network.csi_net), spec, batch, repeats
        )
        if self.config.only:
            return loss
        return loss + compute_resunet_loss(forward, spec, batch, repeats)

    def _run_forward(self, network: nn.Module, images: Tensor) -> Any:
        forward = self.compile_cached(network) if self.compile_cached else network
        use_bfloat16 = self.config.schedule.precision == "bfloat16"
        with torch.autocast(self.device.type, torch.bfloat16, enabled=use_bfloat16):
            return forward(images.contiguous(memory_format=torch.channels_last))

    def _train_step(self, batch: Batch) -> float:
        schedule = self.config.schedule
        self.network.train().zero_grad()
        loss = self._compute_loss(self.network, batch, self.config.repeats)
        if not loss.isfinite():
            raise ChoroidkitError(f"training diverged at step {self.step}: lower learning_rate")
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 5.0)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = compute_learning_rate(
                schedule, self.step / self.step_count
            )
            optimiser.step()
        self.step += 1
        decay = min(schedule.average, self.step / (self.step + 9))
        get_ema_multi_avg_fn(decay)(*self.ema_tensors, None)
        return loss.item()

    @torch.no_grad()
    def _validate(self, dataset: CropDataset) -> None:
        batches = iter_batches(dataset, range(len(dataset.sampler.sources)), 1, self.device)
        loss = sum(self._compute_loss(self.averaged, batch).item() for batch in batches)
        if loss < self.best_loss:
            self.best_loss, self.best_step = loss, self.step

    def _should_stop_early(self) -> bool:
        patience = self.config.schedule.patience
        epochs_since_best = (self.step - self.best_step) / self.steps_per_epoch
        return patience is not None and self.best_step > 0 and epochs_since_best >= patience

    def _save_checkpoint(self, path: Path, run_hash: str) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"averaged/{name}": value for name, value in self.averaged.state_dict().items()}
        for index, optimiser in enumerate(self.optimisers):
            for parameter, state in optimiser.state_dict()["state"].items():
                tensors |= {f"{index}/{parameter}/{name}": value for name, value in state.items()}
        progress = json.dumps([self.step, self.best_loss, self.best_step])
        cpu_tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
        metadata = {"identity": run_hash, "progress": progress}
        write_atomically(path, safetensors.torch.save(cpu_tensors, metadata))

    def _load_checkpoint(self, path: Path, run_hash: str) -> None:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
        if metadata["identity"] != run_hash:
            raise ChoroidkitError(
                f"{path}: made with other settings or data; delete it or choose another --out"
            )
        tensors = safetensors.torch.load(path.read_bytes())

        def select_tensors(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): value
                for name, value in tensors.items()
                if name.startswith(prefix)
            }

        self.network.load_state_dict(select_tensors("network/"))
        self.averaged.load_state_dict(select_tensors("averaged/"))
        for index, optimiser in enumerate(self.optimisers):
            optimiser_state = optimiser.state_dict()
            optimiser_state["state"] = {
                parameter: select_tensors(f"{index}/{parameter}/")
                for parameter in optimiser_state["param_groups"][0]["params"]
            }
            optimiser.load_state_dict(optimiser_state)
        self.step, self.best_loss, self.best_step = json.loads(metadata["progress"])


def _list_float_tensors(network: Network) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]
