"""The commands `train`, `calibrate` and `demo`, and the OCT simulator. They import torch lazily."""

from collections.abc import Callable

from choroidkit import hookimpl
from choroidkit_training import commands


@hookimpl
def choroidkit_commands() -> list[Callable[..., None]]:
    return [commands.train, commands.calibrate, commands.demo]
