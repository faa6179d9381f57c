"""Muon (Jordan et al. 2024): orthogonalised momentum for the hidden matrices, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.optim import Optimizer

from babylm.console import caution
from babylm.errors import require
from babylm.training.optimizers.adamw import FusedAdamW, gradients
from babylm.training.optimizers.recipe import AdamSettings, decay_groups, trainable

QUINTIC = (3.4445, -4.7750, 2.0315)
_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MultiheadAttention)


@dataclass(frozen=True)
class Muon(AdamSettings):
    adamw_lr: float = 6e-3
    momentum: float = 0.95
    newton_schulz_steps: int = 5
    embedding_lr: PositiveFloat | None = None
    head_lr: PositiveFloat | None = None
    vector_lr: PositiveFloat | None = None
    adamw_weight_decay: NonNegativeFloat | None = None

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
        return MuonOptimizer(self.groups(model, {}), self)

    def groups(self, model: nn.Module, of_hidden: dict[str, Any]) -> list[dict[str, Any]]:
        hidden = _hidden_matrices(model)
        parameters = trainable(model)
        shared = {"momentum": self.momentum, "iterations": self.newton_schulz_steps, **of_hidden}
        groups = [
            {**shared, "name": "hidden" + "_transposed" * transposed, "params": weights, "transposed": transposed}
            for transposed in (False, True)
            if (weights := [p for p in parameters if hidden.get(p) is transposed])
        ]
        rest = [p for p in parameters if p not in hidden]
        decay = {} if self.adamw_weight_decay is None else {"weight_decay": self.adamw_weight_decay}
        tables: set[Any] = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
        heads = {head.weight for head in _heads(model) if head is not None} - tables
        for name, kind, rate in [("embedding", tables, self.embedding_lr), ("head", heads, self.head_lr)]:
            if rate is not None:
                chosen, rest = [p for p in rest if p in kind], [p for p in rest if p not in kind]
                groups += [{"name": name, "params": chosen, "lr": rate, **decay}] if chosen else []
                if not chosen:
                    caution(f"optimizer.{name}_lr has no effect: the model has no {name} matrix of its own.")
        rates = {"matrices": self.adamw_lr, "vectors": self.vector_lr or self.adamw_lr}
        return [*groups, *({**decay, **group, "lr": rates[group["name"]]} for group in decay_groups(rest))]


def _hidden_matrices(model: nn.Module) -> dict[Tensor, bool]:
    """The weights that map features to features, each with whether it is stored as [inputs, outputs]."""
    modules = list(model.modules())
    heads = _heads(model)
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


def _heads(model: nn.Module) -> set[Any]:
    getters = (getattr(module, "get_output_embeddings", None) for module in model.modules())
    return {get() for get in getters if callable(get)}


class MuonOptimizer(FusedAdamW):
    _bfloat16 = False

    def speed_up(self, compile: Callable[..., Any], bfloat16: bool) -> None:
        self._bfloat16 = bfloat16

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

        by_shape: dict[torch.Size, list[int]] = defaultdict(list)
        for index, weight in enumerate(weights):
            by_shape[weight.shape].append(index)
        for indices in by_shape.values():
            directions = torch.stack([ahead[index] for index in indices]).flatten(2)
            self._step_alike(group, [weights[index] for index in indices], directions)

    def _step_alike(self, group: dict[str, Any], weights: list[Tensor], directions: Tensor) -> None:
        """Move weights of one shape together. `directions` is [count, rows, columns]."""
        outputs, inputs = directions.shape[:0:-1] if group["transposed"] else directions.shape[1:]
        updates = orthogonalise(directions, [QUINTIC] * group["iterations"], self._bfloat16).to(directions.dtype)
        rate = self._rate(group)
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        steps = updates * (rate * max(1, outputs / inputs) ** 0.5)
        torch._foreach_sub_(weights, steps.reshape(-1, *weights[0].shape).unbind())


def orthogonalise(
    matrices: Tensor,
    quintics: Sequence[tuple[float, float, float]],
    bfloat16: bool = False,
    divisor: Callable[[Tensor], Tensor] = lambda norms: norms.clamp(min=1e-7),
) -> Tensor:
    """Push the singular values of [count, rows, columns] towards 1, by Newton-Schulz iteration.

    bfloat16 is accurate enough, but fast only where the hardware has it. A GPU that does always uses it.
    """
    bfloat16 = torch.cuda.get_device_capability(matrices.device)[0] >= 8 if matrices.is_cuda else bfloat16
    x = torch.empty_like(matrices, dtype=torch.bfloat16 if bfloat16 else torch.float32)
    torch.div(matrices, divisor(matrices.norm(dim=(1, 2), keepdim=True)), out=x)
    is_tall = x.shape[1] > x.shape[2]
    for a, b, c in quintics:
        gram = x.mT @ x if is_tall else x @ x.mT
        terms = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, terms, beta=a) if is_tall else torch.baddbmm(x, terms, x, beta=a)
    return x
