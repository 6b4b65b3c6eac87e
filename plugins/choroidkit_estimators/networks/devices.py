"""Select the device that runs a network, and recover from GPU failures."""

import getpass
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from threading import Lock
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from choroidkit import Device, UsageError

Result = TypeVar("Result")
CPU = torch.device("cpu")
_gpu_lock = Lock()


def select_device(requested: Device) -> torch.device:
    return _resolve_device(requested)[0]


def run_on_device(
    requested: Device, function: Callable[[torch.device], Result]
) -> tuple[Result, str]:
    """Return `function(device)` and the device's description. Retry on the CPU after GPU OOM."""
    device, description = _resolve_device(requested)
    try:
        return function(device), description
    except torch.OutOfMemoryError:
        pass  # leaving the handler frees the failed attempt's tensors
    return function(CPU), "cpu (the GPU had too little free memory)"


@contextmanager
def lock_gpu(device: torch.device) -> Iterator[None]:
    """Give one batch exclusive use of the GPU, across threads and worker processes."""
    if device == CPU:
        yield
    elif multiprocessing.parent_process() is None:
        with _gpu_lock:
            yield
    else:
        from filelock import FileLock

        lock_path = Path(tempfile.gettempdir(), f"choroidkit-gpu-{getpass.getuser()}.lock")
        with _gpu_lock, FileLock(lock_path).acquire(poll_interval=0.002):
            try:
                yield
            finally:
                torch.cuda.empty_cache()  # release the memory for the next worker


def run_with_batch_halving(
    function: Callable[[Tensor], Sequence[Result]], frames: Tensor
) -> list[Result]:
    """Return `function(frames)`, halving the batch recursively while the GPU is out of memory."""
    try:
        return list(function(frames))
    except torch.OutOfMemoryError:
        if len(frames) == 1:
            raise
    return [result for half in frames.chunk(2) for result in run_with_batch_halving(function, half)]


def _resolve_device(requested: Device) -> tuple[torch.device, str]:
    """Return the device and its description, which gives the cause of any fallback to the CPU."""
    # Apple's GPU lacks some operations in some versions of torch, so it is used only on request.
    name = requested if requested != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU, name
    if not (torch.cuda.is_available() if name == "cuda" else torch.backends.mps.is_available()):
        raise UsageError(
            f"--device {name}: PyTorch {torch.__version__} finds no such GPU here; use --device cpu"
        )
    if (error_text := _test_device(name)) is None:
        return torch.device(name), name
    if requested == "auto":
        return CPU, f"cpu (the GPU is listed, but cannot be used: {error_text})"
    raise UsageError(f"--device {name}: the GPU cannot be used ({error_text}); use --device cpu")


@cache
def _test_device(name: str) -> str | None:
    """Run a test convolution on the device `name`. Return the error text, or None on success.

    A listed GPU can be too old for this PyTorch build, in exclusive use, or out of memory.
    """
    torch.backends.cudnn.allow_tf32 = False  # TF32 keeps too few digits to match the CPU
    try:
        ones = torch.ones(1, 1, 8, 8, device=name)
        functional.conv2d(ones, ones).item()
    except Exception as error:  # drivers raise many exception types
        return (str(error).strip() or type(error).__name__).splitlines()[0]
    return None
