"""Accuracy with ties and weights, and its interval."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Accuracy:
    """A score and its 95% interval, in percent."""

    score: float
    low: float
    high: float
    items: int
    ties: int


def winners(log_probs: Sequence[float]) -> list[int]:
    best = max(log_probs)
    return [index for index, value in enumerate(log_probs) if value == best]


def credit(log_probs: Sequence[float]) -> float:
    """The chance that the first candidate wins when a tie is broken at random."""
    best = winners(log_probs)
    return 1 / len(best) if best[0] == 0 else 0.0


def accuracy(log_probs: Sequence[Sequence[float]], weights: Sequence[float]) -> Accuracy:
    """The weighted mean credit, with Wilson's interval at Kish's effective number of items."""
    total = math.fsum(weights)
    share = math.fsum(credit(item) * weight for item, weight in zip(log_probs, weights, strict=True)) / total
    spread = _Z**2 * math.fsum(weight**2 for weight in weights) / total**2
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    ties = sum(len(winners(item)) > 1 for item in log_probs)
    low, high = max(0.0, centre - half), min(1.0, centre + half)
    return Accuracy(100 * share, 100 * low, 100 * high, len(log_probs), ties)
