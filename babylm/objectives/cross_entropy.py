"""Cross-entropy of bfloat16 logits on a CPU, a few rows at a time, so that their float32 copies stay in its cache."""

from typing import Any

import torch
from torch import Tensor

_CACHED_LOGITS = 2**18


class SummedCrossEntropy(torch.autograd.Function):
    """Logits [n, vocabulary] and targets [n], all of them real."""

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
