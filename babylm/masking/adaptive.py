"""What the maskers that follow the model's mistakes share."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor

from babylm.masking.base import Masker, Rate, rescale
from babylm.masking.noise import Noise


class Outcome(NamedTuple):
    """How the model did at some positions. All are [n]."""

    tokens: Tensor  # the tokens to predict
    was_masked: Tensor  # false where a position was scored for another reason, such as a causal row
    showed_mask: Tensor  # false where the input had a random token or the token itself
    correct: Tensor
    loss: Tensor


class AdaptiveMasker(Masker):
    """Keeps a table of weights over the vocabulary, and rebuilds it from a tally of outcomes.

    The tally is in whole numbers, so that its sum does not depend on how rows fall on ranks and micro-batches.
    """

    def __init__(self, amlm_update_interval: PositiveInt = 200, rescale: bool = True) -> None:
        self.update_interval = amlm_update_interval
        self._rescale = rescale

    def setup(self, counts: Tensor, rate: float) -> None:
        self.table = torch.full(counts.shape, rate, device=counts.device)
        self.tally = counts.new_zeros((2, len(counts)))
        self.updates = 0

    def choose(self, tokens: Tensor, maskable: Tensor, rate: Rate, noise: Noise) -> Tensor:
        weights, keeps_rate = self.table[tokens], self._rescale or isinstance(rate, Tensor)
        return maskable & (noise("choice") < (rescale(weights, maskable, rate) if keeps_rate else weights))

    def highest_share(self, rate: float) -> float:
        return rate if self._rescale else 1.0

    def observe(self, outcome: Outcome) -> None:
        for row, values in zip(self.tally, self.measure(outcome), strict=True):
            row.index_add_(0, outcome.tokens, values.long())

    def update(self, rate: float) -> None:
        """Rebuild the table from the tally, which the caller has summed over the ranks, and empty the tally."""
        sums, totals = self.tally.float()
        self.table = self.next_table(sums, totals, rate)
        self.tally.zero_()
        self.updates += 1

    def measure(self, outcome: Outcome) -> tuple[Tensor, Tensor]:
        """What each position adds to its token's sum, and to its number of observations."""
        return outcome.correct & outcome.was_masked, outcome.was_masked

    @abstractmethod
    def next_table(self, sums: Tensor, totals: Tensor, rate: float) -> Tensor: ...

    def state_dict(self) -> dict[str, Any]:
        return {"table": self.table, "tally": self.tally, "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.table.copy_(state["table"])
        self.tally.copy_(state["tally"])
        self.updates = state["updates"]


def smoothed_accuracy(correct: Tensor, totals: Tensor) -> Tensor:
    """A half for a token that was never predicted."""
    return (correct + 0.5) / (totals + 1)
