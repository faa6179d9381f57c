"""Chooses all tokens of a word together."""

import copy
from typing import Self

import torch
from torch import Tensor

from babylm.masking.noise import Noise
from babylm.masking.span import SpanMasker


class WholeWordMasker(SpanMasker):
    """A word is what stands between spaces, whatever the tokenizer. Without `word_starts`, each token is one."""

    _word_starts: Tensor | None = None

    def __init__(self) -> None:
        super().__init__(max_span_len=1)

    def for_rows(self, word_starts: Tensor) -> Self:
        bound = copy.copy(self)
        bound._word_starts = word_starts
        return bound

    def highest_share(self, rate: float) -> float:
        # Long words make a batch's share vary more than single tokens do.
        return min(1.0, 2 * rate)

    def _spans(self, maskable: Tensor, noise: Noise) -> Tensor:
        starts = torch.ones_like(maskable) if self._word_starts is None else self._word_starts
        return starts.cumsum(dim=1) - starts[:, :1].long()
