"""Draws a fixed number of tokens from each row, rare ones more often."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from babylm.masking.base import Masker, Rate
from babylm.masking.noise import Noise


class SmoothedMasker(Masker):
    def __init__(self, smoothing: NonNegativeFloat = 0.7) -> None:
        self._smoothing = smoothing

    def setup(self, counts: Tensor, rate: float) -> None:
        self.log_weights = -self._smoothing * counts.clamp(min=1).float().log()

    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor:
        # Each token waits an exponential time at the rate of its weight. The first to arrive are a draw
        # without replacement.
        log_wait = (-torch.log1p(-noise("choice"))).log() - self.log_weights[tokens]
        order = log_wait.masked_fill(~maskable, torch.inf).argsort(dim=1, stable=True)
        wanted = rate * maskable.sum(dim=1, keepdim=True)
        # A row's own rate has to hold on average, since a loss may be divided by it.
        wanted = (
            (wanted + noise("rounding")[:, :1]).floor() if isinstance(rate, Tensor) else wanted.round().clamp(min=1)
        )
        early = torch.arange(tokens.shape[1], device=tokens.device) < wanted
        return maskable & torch.empty_like(early).scatter_(1, order, early)
