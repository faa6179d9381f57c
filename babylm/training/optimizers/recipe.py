"""What training asks of an `optimizer=` option, and what the built-in ones share."""

from dataclasses import dataclass
from typing import Any, Protocol

from torch import nn
from torch.optim import Optimizer

from babylm.errors import require


class OptimizerRecipe(Protocol):
    def build(self, model: nn.Module) -> Optimizer:
        """One optimizer for the whole model. Each group's `lr` is its peak, which the schedule scales."""


@dataclass(frozen=True)
class AdamSettings:
    lr: float
    betas: tuple[float, float] = (0.9, 0.98)
    eps: float = 1e-8
    weight_decay: float = 0.1

    def __post_init__(self) -> None:
        require(self.lr > 0, f"optimizer.lr={self.lr}: it should be above 0.")
        require(self.eps > 0, f"optimizer.eps={self.eps}: it should be above 0.")
        require(self.weight_decay >= 0, f"optimizer.weight_decay={self.weight_decay}: it should be 0 or more.")
        require(
            all(0 <= beta < 1 for beta in self.betas),
            f"optimizer.betas={list(self.betas)}: both should be at least 0 and below 1.",
        )


def trainable(model: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def decay_groups(parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
    """Matrices, then vectors (biases, the scales of norms), which do not decay."""
    groups: list[dict[str, Any]] = [
        {"name": "matrices", "params": [p for p in parameters if p.ndim >= 2]},
        {"name": "vectors", "params": [p for p in parameters if p.ndim < 2], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]
