"""NorMuon (Li et al. 2025): Muon with steps of even size for each output, Polar Express and cautious decay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from babylm.errors import require
from babylm.training.optimizers.muon import QUINTIC, Muon, MuonOptimizer, orthogonalise

# Amsel et al. 2025: one quintic for each of five iterations.
_POLAR_EXPRESS = (
    (8.156555, -22.483293, 15.878770),
    (4.042930, -2.808917, 0.500018),
    (3.891668, -2.772484, 0.506065),
    (3.285754, -2.368129, 0.464490),
    (2.346541, -1.709783, 0.423236),
)


@dataclass(frozen=True)
class NorMuon(Muon):
    polar_express: bool = True
    cautious: bool = True
    row_beta: float | None = 0.95

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= (self.row_beta or 0) < 1, f"optimizer.row_beta={self.row_beta}: it lies from 0 to under 1.")
        require(
            not self.polar_express or self.newton_schulz_steps == len(_POLAR_EXPRESS),
            "optimizer.newton_schulz_steps applies only with optimizer.polar_express=false.",
        )

    def build(self, model: nn.Module) -> Optimizer:
        own = {"polar_express": self.polar_express, "cautious": self.cautious, "row_beta": self.row_beta}
        return NorMuonOptimizer(self.groups(model, own), self)


def polar_express(matrices: Tensor, bfloat16: bool = False) -> Tensor:
    return orthogonalise(matrices, _POLAR_EXPRESS, bfloat16, lambda norms: 1.02 * norms + 1e-6)


def _steps(
    updates: Tensor, weights: Tensor, moments: Tensor | None, rates: Tensor, beta: float, cautious: bool
) -> Tensor:
    """What to take from `weights`, [count, outputs, inputs]. It advances the `moments` of the rows.

    rates: that of the orthogonal `updates`, and that of the decay.
    """
    updates = updates.to(weights.dtype)
    if moments is not None:
        squares = updates.square().mean(dim=2, keepdim=True)
        scales = 1 / (moments.lerp_(squares, 1 - beta).sqrt() + 1e-10)
        # Back to the Frobenius norm that it had.
        before, after = (rows.sum(dim=1, keepdim=True) for rows in (squares, squares * scales * scales))
        updates = updates * (scales * (before / after.clamp(min=1e-30)).sqrt())
    decayed = weights * (updates * weights >= 0) if cautious else weights
    return updates * rates[0] + decayed * rates[1]


class NorMuonOptimizer(MuonOptimizer):
    _steps: Callable[..., Tensor] = staticmethod(_steps)

    def speed_up(self, compile: Callable[..., Any], bfloat16: bool) -> None:
        super().speed_up(compile, bfloat16)
        self._steps = compile(_steps)

    def _step_alike(self, group: dict[str, Any], weights: list[Tensor], directions: Tensor) -> None:
        stacked = torch.stack(weights).flatten(2)
        directions, stacked = (directions.mT, stacked.mT) if group["transposed"] else (directions, stacked)
        (_, outputs, inputs), beta, rate = directions.shape, group["row_beta"], self._rate(group)
        if group["polar_express"]:
            updates = polar_express(directions, self._bfloat16)
        else:
            updates = orthogonalise(directions, [QUINTIC] * group["iterations"], self._bfloat16)
        states = [self.state[weight] for weight in weights] if beta is not None else []
        for state in states:
            if "row_moment" not in state:
                state["row_moment"] = directions.new_zeros(outputs, 1)
        own = [state["row_moment"] for state in states]
        moments = torch.stack(own) if own else None
        rates = torch.stack([rate * max(1, outputs / inputs) ** 0.5, rate * group["weight_decay"]])
        steps = self._steps(updates, stacked, moments, rates, beta or 0.0, group["cautious"])
        if moments is not None:
            torch._foreach_copy_(own, moments.unbind())
        steps = (steps.mT if group["transposed"] else steps).reshape(-1, *weights[0].shape)
        torch._foreach_sub_(weights, steps.unbind())
