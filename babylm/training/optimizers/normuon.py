"""NorMuon (Li et al. 2025): Muon with steps of even size for each output, Polar Express and cautious decay."""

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


def polar_express(matrices: Tensor) -> Tensor:
    return orthogonalise(matrices, _POLAR_EXPRESS, lambda norms: 1.02 * norms + 1e-6)


class NorMuonOptimizer(MuonOptimizer):
    def _step_alike(self, group: dict[str, Any], weights: list[Tensor], directions: Tensor) -> None:
        directions = directions.mT if group["transposed"] else directions
        (_, outputs, inputs), beta = directions.shape, group["row_beta"]
        plain = [QUINTIC] * group["iterations"]
        updates = polar_express(directions) if group["polar_express"] else orthogonalise(directions, plain)
        if beta is not None:
            states = [self.state[weight] for weight in weights]
            for state in states:
                if "row_moment" not in state:
                    state["row_moment"] = updates.new_zeros(outputs, 1)
            squares, moments = updates.square().mean(dim=2, keepdim=True), [state["row_moment"] for state in states]
            torch._foreach_lerp_(moments, squares.unbind(), 1 - beta)
            scales = 1 / (torch.stack(moments).sqrt() + 1e-10)
            # Back to the Frobenius norm that it had.
            before, after = (rows.sum(dim=1, keepdim=True) for rows in (squares, squares * scales * scales))
            updates = updates * (scales * (before / after.clamp(min=1e-30)).sqrt())
        updates = updates * max(1, outputs / inputs) ** 0.5
        updates = (updates.mT if group["transposed"] else updates).reshape(-1, *weights[0].shape)
        decayed = torch.stack(weights)
        if group["cautious"]:
            decayed *= updates * decayed >= 0
        torch._foreach_add_(weights, decayed.mul_(group["weight_decay"]).add_(updates).unbind(), alpha=-group["lr"])
