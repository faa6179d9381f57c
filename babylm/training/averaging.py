"""An average of the weights: a moving one, or the mean over the last steps."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """Does nothing without a `decay` or a `tail_start`, the number of steps that the mean leaves out."""

    def __init__(self, model: nn.Module, decay: float | None, tail_start: int | None = None) -> None:
        self._model, self._decay, self._tail_start = model, decay, tail_start
        # Empty while the live weights stand for the average.
        self.weights = [weight.clone() for weight in self._live()] if decay else []

    def _live(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self._model.parameters()]

    def update(self, steps_done: int) -> None:
        if self._decay:
            # The decay warms up, or a short run would export its initial weights.
            share = 1 - min(self._decay, steps_done / (steps_done + 9))
        elif self._tail_start is not None and steps_done > self._tail_start:
            share = 1 / (steps_done - self._tail_start)
        else:
            return
        live = self._live()
        self.weights = [weight.to(live[0].device) for weight in self.weights] or [weight.clone() for weight in live]
        torch._foreach_lerp_(self.weights, live, share)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the model hold the average for a while."""
        live = self._live() if self.weights else []
        saved = [weight.clone() for weight in live]
        try:
            for weight, average in zip(live, self.weights, strict=True):
                weight.copy_(average)
            yield
        finally:
            for weight, original in zip(live, saved, strict=True):
                weight.copy_(original)
