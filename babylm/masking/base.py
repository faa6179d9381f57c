"""The interface of a masking strategy."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import torch
from torch import Tensor

from babylm.masking.noise import Noise

Rate = float | Tensor
Choice = tuple[Tensor, Mapping[str, Tensor]]


class Masker(ABC):
    """Chooses the positions to predict. It sees all rows of a step, on the training device."""

    def setup(self, counts: Tensor, rate: float) -> None:  # noqa: B027
        """Called before the first step, with each token's count in the training text and the first rate."""

    def for_rows(self, word_starts: Tensor) -> "Masker":
        """The masker to use on a step in which words begin at `word_starts`, bool [rows, length]."""
        return self

    @abstractmethod
    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor | Choice:
        """Return the positions to predict, bool [rows, length], or those and tensors to attach by name.

        tokens: int64 [rows, length].
        maskable: bool [rows, length], false at special tokens and padding.
        rate: the share of maskable tokens that this step should choose. From some objectives, each row's: [rows, 1].
        """

    def corruption_noise(self, maskable: Tensor, noise: Noise) -> Tensor:
        """The number in [0, 1) that decides between mask, random token and no change at each position."""
        return noise("corruption")

    def highest_share(self, rate: float) -> float:
        """The highest share of a batch that it chooses on average. A compiled step has room for that many."""
        return rate


def rescale(weights: Tensor, maskable: Tensor, rate: Rate) -> Tensor:
    """Probabilities in proportion to `weights`, with the mean `rate` over each row's maskable tokens."""
    weights = weights * maskable
    if isinstance(rate, Tensor):
        # These reach 1, where a cap would lower the mean. So above their own mean, the chances to be spared shrink.
        shares = weights / weights.amax(dim=1, keepdim=True).clamp(min=1e-30)
        mean = (shares.sum(dim=1, keepdim=True) / maskable.sum(dim=1, keepdim=True).clamp(min=1)).clamp(min=1e-30)
        return maskable * torch.where(rate <= mean, shares * rate / mean, 1 - (1 - shares) * (1 - rate) / (1 - mean))
    total = weights.sum(dim=1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny ** 0.5)
    return (weights * (rate * maskable.sum(dim=1, keepdim=True) / total)).clamp(max=0.95)
