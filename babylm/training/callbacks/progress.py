"""The progress bar of training, and an early word on how long it will take."""

import statistics
from itertools import pairwise
from typing import Any

import lightning

from babylm.console import duration, note, progress_bar
from babylm.training.callbacks.metrics import MetricsCallback
from babylm.training.module import StepModule

# The progress bar of training.


class ProgressCallback(lightning.Callback):
    def __init__(self, metrics: MetricsCallback) -> None:
        self._metrics = metrics
        self._bar = progress_bar()

    def on_train_start(self, trainer: lightning.Trainer, module: StepModule) -> None:
        self._task = self._bar.add_task("Training", total=module.total_steps, completed=trainer.global_step)
        self._bar.start()

    def on_train_batch_end(self, trainer: lightning.Trainer, module: StepModule, *_: Any) -> None:
        loss = self._metrics.latest.get("train/loss")
        description = "Training" if loss is None else f"Training, loss {loss:.3f}"
        self._bar.update(self._task, completed=trainer.global_step, description=description)

    def on_train_end(self, *_: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()


# Says early how long the run will take.

# The first steps also compile and fill caches.
_WARM_STEPS, _ENOUGH_STEPS, _ENOUGH_SECONDS = 2, 30, 5


class ForecastCallback(lightning.Callback):
    def __init__(self) -> None:
        self._ends: list[float] | None = []

    def on_train_batch_end(self, trainer: lightning.Trainer, module: StepModule, *_: Any) -> None:
        if self._ends is None:
            return
        self._ends.append(module.stopwatch.seconds)
        steps = [end - start for start, end in pairwise(self._ends[_WARM_STEPS - 1 :])]
        if len(steps) >= _ENOUGH_STEPS or sum(steps) >= _ENOUGH_SECONDS:
            left = statistics.median(steps) * (module.total_steps - trainer.global_step)
            total = duration(self._ends[-1] + left)
            note(f"At this speed, training takes {total} in all, without validating and scoring.")
            self._ends = None
