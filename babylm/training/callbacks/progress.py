"""The progress bar of training."""

from typing import Any

import lightning

from babylm.console import progress_bar
from babylm.training.callbacks.metrics import MetricsCallback


class ProgressCallback(lightning.Callback):
    def __init__(self, metrics: MetricsCallback) -> None:
        self._metrics = metrics
        self._bar = progress_bar()

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self._task = self._bar.add_task("Training", total=module.total_steps, completed=trainer.global_step)
        self._bar.start()

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        loss = self._metrics.latest.get("train/loss")
        description = "Training" if loss is None else f"Training, loss {loss:.3f}"
        self._bar.update(self._task, completed=trainer.global_step, description=description)

    def on_train_end(self, *_: Any) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
