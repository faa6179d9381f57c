"""Muon (Jordan et al. 2024): orthogonalised momentum for the hidden matrices, AdamW for the rest."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from babylm.errors import require
from babylm.training.optimizers.adamw import FusedAdamW, gradients
from babylm.training.optimizers.recipe import AdamSettings, decay_groups, trainable

_QUINTIC = (3.4445, -4.7750, 2.0315)
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)


@dataclass(frozen=True)
class Muon(AdamSettings):
    adamw_lr: float = 6e-3
    momentum: float = 0.95
    newton_schulz_steps: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.adamw_lr > 0, f"optimizer.adamw_lr={self.adamw_lr}: it should be above 0.")
        require(
            0 <= self.momentum < 1,
            f"optimizer.momentum={self.momentum}: it should be at least 0 and below 1.",
        )
        require(
            self.newton_schulz_steps >= 1,
            f"optimizer.newton_schulz_steps={self.newton_schulz_steps}: it should be 1 or more.",
        )

    def build(self, model: nn.Module) -> Optimizer:
        hidden = _hidden_matrices(model)
        parameters = trainable(model)
        shared = {"momentum": self.momentum, "iterations": self.newton_schulz_steps}
        groups = [
            {**shared, "name": "hidden" + "_transposed" * transposed, "params": weights, "transposed": transposed}
            for transposed in (False, True)
            if (weights := [p for p in parameters if hidden.get(p) is transposed])
        ]
        rest = decay_groups([p for p in parameters if p not in hidden])
        return MuonOptimizer([*groups, *({**group, "lr": self.adamw_lr} for group in rest)], self)


def _hidden_matrices(model: nn.Module) -> dict[Tensor, bool]:
    """The weights that map features to features, each with whether it is stored as [inputs, outputs]."""
    modules = list(model.modules())
    heads = {module.get_output_embeddings() for module in modules if _has_head(module)}  # type: ignore[operator]
    hidden: dict[Tensor, bool] = {}
    others: set[Tensor] = set()
    for module in modules:
        # GPT-2's linear layer, known by name so that transformers need not be imported.
        transposed = type(module).__name__ == "Conv1D"
        is_layer = (transposed or isinstance(module, _LAYERS)) and module not in heads
        for weight in module.parameters(recurse=False):
            # One or two outputs make a classifier.
            if is_layer and weight.ndim >= 2 and weight.shape[transposed] > 2:
                hidden[weight] = transposed
            else:
                others.add(weight)
    return {weight: transposed for weight, transposed in hidden.items() if weight not in others}


def _has_head(module: nn.Module) -> bool:
    return callable(getattr(module, "get_output_embeddings", None))


class MuonOptimizer(FusedAdamW):
    def _update(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        if "iterations" not in group:
            super()._update(group, weights)
            return
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients(weights), 1 - group["momentum"])
        ahead = torch._foreach_lerp(gradients(weights), momenta, group["momentum"])  # Nesterov
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])

        by_shape: dict[torch.Size, list[int]] = defaultdict(list)
        for index, weight in enumerate(weights):
            by_shape[weight.shape].append(index)
        for shape, indices in by_shape.items():
            matrices = torch.stack([ahead[index] for index in indices]).flatten(2)
            outputs, inputs = matrices.shape[:0:-1] if group["transposed"] else matrices.shape[1:]
            updates = _orthogonalise(matrices, group["iterations"]).reshape(-1, *shape).contiguous()
            rate = group["lr"] * max(1, outputs / inputs) ** 0.5
            torch._foreach_add_([weights[index] for index in indices], updates.unbind(), alpha=-rate)


def _orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Push the singular values of [count, rows, columns] towards 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT, iterations).mT
    a, b, c = _QUINTIC
    # bfloat16 is accurate enough, but fast only where the hardware has it.
    native_bfloat16 = matrices.is_cuda and torch.cuda.get_device_capability(matrices.device)[0] >= 8
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    x = x.to(torch.bfloat16 if native_bfloat16 else torch.float32)
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.to(matrices.dtype)
