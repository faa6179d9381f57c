"""The interface of a masking strategy."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from babylm.masking.noise import Noise


class Masker(ABC):
    """Chooses the positions to predict. It sees all rows of a step, on the training device."""

    def setup(self, counts: Tensor, rate: float) -> None:  # noqa: B027
        """Called before the first step, with each token's count in the training text and the first rate."""

    def for_rows(self, word_starts: Tensor) -> "Masker":
        """The masker to use on a step in which words begin at `word_starts`, bool [rows, length]."""
        return self

    @abstractmethod
    def choose(self, tokens: Tensor, maskable: Tensor, rate: float, noise: Noise) -> Tensor:
        """Return the positions to predict, bool [rows, length].

        tokens: int64 [rows, length].
        maskable: bool [rows, length], false at special tokens and padding.
        rate: the share of maskable tokens that this step should choose.
        """

    def corruption_noise(self, maskable: Tensor, noise: Noise) -> Tensor:
        """The number in [0, 1) that decides between mask, random token and no change at each position."""
        return noise("corruption")

    def highest_share(self, rate: float) -> float:
        """The highest share of a batch that it chooses on average. A compiled step has room for that many."""
        return rate


def rescale(weights: Tensor, maskable: Tensor, rate: float) -> Tensor:
    """Probabilities in proportion to `weights`, with the mean `rate` over each row's maskable tokens."""
    weights = weights * maskable
    total = weights.sum(dim=1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny ** 0.5)
    return (weights * (rate * maskable.sum(dim=1, keepdim=True) / total)).clamp(max=0.95)
