"""Says early how long the run will take."""

import statistics
from itertools import pairwise
from typing import Any

import lightning

from babylm.console import duration, note

# The first steps also compile and fill caches.
_WARM_STEPS, _ENOUGH_STEPS, _ENOUGH_SECONDS = 2, 30, 5


class ForecastCallback(lightning.Callback):
    def __init__(self) -> None:
        self._ends: list[float] | None = []

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if self._ends is None:
            return
        self._ends.append(module.stopwatch.seconds)
        steps = [end - start for start, end in pairwise(self._ends[_WARM_STEPS - 1 :])]
        if len(steps) >= _ENOUGH_STEPS or sum(steps) >= _ENOUGH_SECONDS:
            left = statistics.median(steps) * (module.total_steps - trainer.global_step)
            total = duration(self._ends[-1] + left)
            note(f"At this speed, training takes {total} in all, without validating and scoring.")
            self._ends = None
