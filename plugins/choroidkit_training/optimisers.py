"""The optimisers and the learning-rate schedule."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from choroidkit_training.config import Schedule


class ConvMuon(torch.optim.Optimizer):
    """Muon (momentum with orthogonalised updates, which is sample-efficient) for convolutions.

    torch's Muon accepts only matrices, not convolution kernels.
    """

    def __init__(self, kernels: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        # Stack the kernels of each shape, because launch overhead dominates small GPU operations.
        kernels_by_shape = defaultdict(list)
        for kernel in (parameter for parameter in group["params"] if parameter.grad is not None):
            kernels_by_shape[kernel.shape].append(kernel)
        for shape, kernels in kernels_by_shape.items():
            updates = _to_orthogonal(
                torch.stack(list(map(self._update_momentum, kernels))).flatten(2)
            )
            # Scale the update to AdamW's magnitude, so that both use one learning rate.
            scale = 0.2 * max(updates.shape[1:]) ** 0.5
            for kernel, update in zip(kernels, updates.view(-1, *shape), strict=True):
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update, alpha=group["lr"] * scale)

    def _update_momentum(self, kernel: Tensor) -> Tensor:
        assert kernel.grad is not None
        state = self.state[kernel]
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
        return kernel.grad.lerp(state["momentum"].lerp_(kernel.grad, 0.07), 0.93)


def _to_orthogonal(matrices: Tensor) -> Tensor:
    """Apply five Newton-Schulz iterations, which bring every singular value near 1."""
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-8)
    for _ in range(5):
        gram = matrices.bmm(matrices.mT)
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        matrices = matrices.baddbmm(polynomial, matrices, beta=3.4445)
    return matrices


def build_optimisers(network: nn.Module, schedule: Schedule) -> list[torch.optim.Optimizer]:
    rate, decay = schedule.learning_rate, schedule.weight_decay
    if schedule.optimiser == "sgd":
        return [torch.optim.SGD(network.parameters(), rate, momentum=0.9, weight_decay=decay)]
    if schedule.optimiser == "adamw":
        return [torch.optim.AdamW(network.parameters(), rate, weight_decay=decay)]
    kernels: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for parameter in network.parameters():
        is_hidden_kernel = parameter.ndim > 2 and parameter.shape[0] > 12 and parameter.shape[1] > 1
        (kernels if is_hidden_kernel else other_parameters).append(parameter)
    return [
        ConvMuon(kernels, rate, decay),
        torch.optim.AdamW(other_parameters, rate, weight_decay=0.0),
    ]


def compute_learning_rate(schedule: Schedule, progress: float) -> float:
    """Return the learning rate at `progress`, the completed fraction of the run."""
    if schedule.drops:
        return schedule.learning_rate * 0.1 ** sum(progress >= drop for drop in schedule.drops)
    return schedule.learning_rate * min(0.05 + progress / 0.015, 1.0, (1 - progress) / 0.7)
