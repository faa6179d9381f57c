"""An exponential moving average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class WeightAverage:
    """Does nothing if `decay` is None."""

    def __init__(self, model: nn.Module, decay: float | None) -> None:
        self._model, self._decay = model, decay
        self.weights = [weight.clone() for weight in self._live()] if decay else []

    def _live(self) -> list[Tensor]:
        return [parameter.detach() for parameter in self._model.parameters()]

    def update(self, steps_done: int) -> None:
        if self._decay:
            live = self._live()
            self.weights = [weight.to(live[0].device) for weight in self.weights]
            # The decay warms up, or a short run would export its initial weights.
            torch._foreach_lerp_(self.weights, live, 1 - min(self._decay, steps_done / (steps_done + 9)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Let the model hold the average for a while."""
        live = self._live() if self._decay else []
        saved = [weight.clone() for weight in live]
        try:
            for weight, average in zip(live, self.weights, strict=True):
                weight.copy_(average)
            yield
        finally:
            for weight, original in zip(live, saved, strict=True):
                weight.copy_(original)
