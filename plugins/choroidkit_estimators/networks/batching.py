"""Run a network over a scan's frames in batches, on a CPU or a GPU."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from choroidkit import Runtime, Scan
from choroidkit_estimators.networks.devices import lock_gpu, run_with_batch_halving
from choroidkit_estimators.white_padding import remove_white_padding

Result = TypeVar("Result")
# Batch sizes are fixed, because floating-point rounding can depend on a batch's composition.
_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 32


def map_batches(
    scan: Scan,
    device: torch.device,
    runtime: Runtime,
    predict: Callable[[Tensor], Sequence[Result]],
) -> list[Result]:
    """Return one result per frame, from `predict` on 8-bit (frame, row, column) batches.

    On a CPU each thread runs its own batches, which scales better than intra-op parallelism and
    gives identical results for any core count. On a GPU the threads prefetch frames and run one
    batch at a time.
    """
    batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else _GPU_BATCH_SIZE
    frame_count = len(scan.frames)

    def run_batch(start: int) -> Sequence[Result]:
        indices = range(start, min(frame_count, start + batch_size))
        frames = [remove_white_padding(scan.frames[index]) for index in indices]
        pixels = torch.from_numpy(np.stack(frames))
        if device.type == "cpu":
            return predict(pixels)
        with lock_gpu(device):
            return run_with_batch_halving(lambda chunk: predict(chunk.to(device)), pixels)

    batches = map_in_threads(run_batch, range(0, frame_count, batch_size), runtime)
    return [result for batch in batches for result in batch]


def map_in_threads(
    function: Callable[[int], Result], items: Sequence[int], runtime: Runtime
) -> list[Result]:
    """Call `runtime.map` in inference mode, with torch limited to one thread per item."""

    def run_item(item: int) -> Result:
        torch.set_num_threads(1)
        with torch.inference_mode():
            return function(item)

    thread_count = torch.get_num_threads()
    try:
        return runtime.map(run_item, items)
    finally:
        torch.set_num_threads(thread_count)
