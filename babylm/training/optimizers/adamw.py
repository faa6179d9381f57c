"""AdamW (Loshchilov and Hutter 2019), and the base of the optimizers that build on its fused kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from babylm.training.optimizers.recipe import AdamSettings, decay_groups, trainable


@dataclass(frozen=True)
class AdamW(AdamSettings):
    def build(self, model: nn.Module) -> Optimizer:
        return FusedAdamW(decay_groups(trainable(model)), self)


class FusedAdamW(Optimizer):
    """Unlike `torch.optim.AdamW(fused=True)`, it lets float16 gradients be unscaled before clipping."""

    def __init__(self, groups: list[dict[str, Any]], settings: AdamSettings) -> None:
        defaults = {name: getattr(settings, name) for name in ("lr", "betas", "eps", "weight_decay")}
        # "fused" makes load_state_dict put the step counts on the device, where the kernel reads them.
        super().__init__(groups, {**defaults, "fused": True})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                if weights := [weight for weight in group["params"] if weight.grad is not None]:
                    self._update(group, weights)
        return loss

    def _update(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        self._adam(group, weights, onto=weights, lr=group["lr"], weight_decay=group["weight_decay"])

    def _adam(
        self, group: dict[str, Any], weights: list[Tensor], onto: list[Tensor], lr: float, weight_decay: float
    ) -> None:
        """Advance the moments of `weights`, and apply the resulting step to `onto`."""
        states = [self.state[weight] for weight in weights]
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=weight.device)
                state["exp_avg"] = torch.zeros_like(weight)
                state["exp_avg_sq"] = torch.zeros_like(weight)
        adamw(
            onto,
            gradients(weights),
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            eps=group["eps"],
            lr=lr,
            weight_decay=weight_decay,
        )


def gradients(weights: list[Tensor]) -> list[Tensor]:
    return [weight.grad for weight in weights if weight.grad is not None]
