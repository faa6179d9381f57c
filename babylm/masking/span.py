"""Chooses runs of neighbouring tokens."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from babylm.masking.base import Masker, Rate
from babylm.masking.noise import Noise


class SpanMasker(Masker):
    def __init__(self, max_span_len: PositiveInt = 3) -> None:
        self._max_span_len = max_span_len

    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor:
        spans = self._spans(maskable, noise)
        order = noise("span order").argsort(dim=1, stable=True)
        sizes = torch.zeros_like(spans).scatter_add_(1, spans, maskable.long()).gather(1, order)
        # The span that crosses the share is taken with the probability that keeps the mean rate exact;
        # always taking it would mask half of a short sentence.
        needed = sizes.cumsum(dim=1) - sizes * noise("last span")
        taken = needed <= rate * maskable.sum(dim=1, keepdim=True)
        return maskable & torch.empty_like(taken).scatter_(1, order, taken).gather(1, spans)

    def corruption_noise(self, maskable: Tensor, noise: Noise) -> Tensor:
        return noise("corruption").gather(1, self._spans(maskable, noise))

    def _spans(self, maskable: Tensor, noise: Noise) -> Tensor:
        """The number of the span that each maskable token is in."""
        ends = ((noise("span length") * self._max_span_len).long() + 1).cumsum(dim=1)
        return torch.searchsorted(ends, maskable.cumsum(dim=1))
