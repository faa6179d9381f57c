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
    """Unlike `torch.optim.AdamW(fused=True)`, it lets float16 gradients be unscaled before clipping.

    `update` reads the rates from tensors, so that it can be recorded once and replayed under any schedule.
    """

    def __init__(self, groups: list[dict[str, Any]], settings: AdamSettings) -> None:
        defaults = {name: getattr(settings, name) for name in ("lr", "betas", "eps", "weight_decay")}
        # "fused" makes load_state_dict put the step counts on the device, where the kernel reads them.
        super().__init__(groups, {**defaults, "fused": True})
        self._rates: dict[Tensor, Tensor] = {}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        self.load_rates()
        self.update()
        return loss

    def load_rates(self) -> None:
        """Copy each group's `lr`, which schedulers and monitors know as a number, to its tensor."""
        for group in self.param_groups:
            if group["params"]:
                self._rate(group).fill_(group["lr"])

    def _rate(self, group: dict[str, Any]) -> Tensor:
        # By its first weight, because loading a state replaces the group.
        first = group["params"][0]
        if first not in self._rates:
            self._rates[first] = torch.zeros((), dtype=torch.float32, device=first.device)
        return self._rates[first]

    @torch.no_grad()
    def update(self) -> None:
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                self._update(group, weights)

    def speed_up(self, compile: Callable[..., Any], bfloat16: bool) -> None:
        """Called in a compiled run, with the function that compiles and whether its products are in bfloat16."""

    def _update(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        self._adam(group, weights, onto=weights, lr=self._rate(group), weight_decay=group["weight_decay"])

    def _adam(
        self, group: dict[str, Any], weights: list[Tensor], onto: list[Tensor], lr: float | Tensor, weight_decay: float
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
