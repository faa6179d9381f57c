"""Two fast forms of cross-entropy: one for a compiler, and one for bfloat16 on a CPU without it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from babylm.models.tensors import States

_CACHED_LOGITS = 2**18


def head_and_loss(head: Callable[[States], Tensor], states: States, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each position's cross-entropy, its log-sum-exp, and whether no logit is above the target's.

    Compiled as one, these keep no float32 copy of the logits. A position without a target has a meaningless loss.
    """
    logits = head(states).float()
    largest = logits.detach().amax(dim=1)
    log_sums = (logits - largest[:, None]).exp().sum(dim=1).log() + largest
    # The gradient of a gather would be a pass of its own.
    is_target = torch.arange(logits.shape[1], device=logits.device, dtype=torch.int32) == targets[:, None].int()
    wanted = torch.where(is_target, logits, 0).sum(dim=1)
    return log_sums - wanted, log_sums, wanted.detach() >= largest


class SummedCrossEntropy(torch.autograd.Function):
    """Takes a few rows at a time, so that their float32 copies stay in the cache. All targets [n] are real."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> Tensor:
        rows, ctx.gradient = max(1, _CACHED_LOGITS // logits.shape[1]), torch.empty_like(logits)
        losses = []
        for part, wanted, gradient in zip(
            *(x.split(rows) for x in (logits, targets[:, None], ctx.gradient)), strict=True
        ):
            part = part.float()
            shares = part.softmax(dim=1)
            # From the largest share, since the target's own may round to zero.
            losses.append(part.amax(dim=1) - shares.amax(dim=1).log() - part.gather(1, wanted)[:, 0])
            gradient.copy_(shares.scatter_(1, wanted, shares.gather(1, wanted) - 1))
        return torch.cat(losses).sum()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor, None]:
        gradient = ctx.gradient.mul_(float(scale))
        del ctx.gradient
        return gradient, None
