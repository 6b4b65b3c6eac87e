"""Load training batches, which worker processes sample while the network trains."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from choroidkit import Runtime
from choroidkit_training.dataset.crop_sampler import CropSampler
from choroidkit_training.dataset.vessel_crop_sampler import VesselCropSampler
from choroidkit_training.simulation.rng import RandomGenerator

# Tensors with the crops on their first axis and the columns on their last.
Batch = tuple[Tensor, ...]
# Steps between uses of the same crop: enough that the repeat acts almost like a new sample.
_STEPS_BETWEEN_USES = 64
_MAX_WORKERS = 16


@dataclass
class CropDataset(Dataset[Batch]):
    """Items of `crop_count` crops, seeded by index: identical in any process or resumed run."""

    sampler: CropSampler | VesselCropSampler
    crop_count: int
    seed: int | str

    def __getitem__(self, index: int) -> Batch:
        return self.sampler.sample_batch(self.crop_count, RandomGenerator(f"{self.seed} {index}"))


def iter_batches(
    dataset: CropDataset, steps: range, use_count: int, device: torch.device
) -> Iterator[Batch]:
    """Yield a batch of `use_count` items for each step. Every second use of an item is mirrored."""
    lookahead = (use_count - 1) * _STEPS_BETWEEN_USES
    worker_count = min(max(Runtime().threads - 1, 1), _MAX_WORKERS)
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=range(steps.start, steps.stop + lookahead),
        num_workers=1 if device.type == "cpu" else worker_count,
        pin_memory=device.type == "cuda",
    )
    replay_buffer: deque[list[Tensor]] = deque(maxlen=lookahead + 1)
    for item in loader:
        # Copy on a CPU too, because a tensor from another process keeps a file descriptor open.
        replay_buffer.append(
            [tensor.to(device, non_blocking=loader.pin_memory, copy=True) for tensor in item]
        )
        if len(replay_buffer) > lookahead:
            items = [replay_buffer[use * _STEPS_BETWEEN_USES] for use in range(use_count)]
            yield tuple(
                torch.cat([*tensors[::2], *(tensor.flip(-1) for tensor in tensors[1::2])])
                for tensors in zip(*items, strict=True)
            )
