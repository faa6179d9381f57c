"""LAMB (You et al. 2020): Adam's step, rescaled for each matrix to the size of that matrix."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from babylm.training.optimizers.adamw import FusedAdamW
from babylm.training.optimizers.recipe import AdamSettings, decay_groups, trainable


@dataclass(frozen=True)
class Lamb(AdamSettings):
    def build(self, model: nn.Module) -> Optimizer:
        return LambOptimizer(decay_groups(trainable(model)), self)


class LambOptimizer(FusedAdamW):
    def _update(self, group: dict[str, Any], weights: list[Tensor]) -> None:
        if group["name"] == "vectors":
            super()._update(group, weights)
            return
        # A step of Adam at rate 1, taken from the decay term, leaves the whole update in one pass.
        updates = list(torch._foreach_mul(weights, -group["weight_decay"]))
        self._adam(group, weights, onto=updates, lr=1.0, weight_decay=0.0)
        weight_norms = torch.stack(torch._foreach_norm(weights))
        update_norms = torch.stack(torch._foreach_norm(updates))
        trust = torch.where((weight_norms > 0) & (update_norms > 0), weight_norms / update_norms, 1.0)
        torch._foreach_addcmul_(weights, updates, (trust * self._rate(group)).unbind())
