"""Measures the model on an interval of optimizer steps: validation, and evaluation along the way."""

from collections.abc import Callable
from typing import Any

import lightning
import torch


class MeasuringCallback(lightning.Callback):
    """Lightning's validation loop cannot be made to run at the last step, before that step is logged and saved."""

    def __init__(self, measure: Callable[[], dict[str, float]], is_due: Callable[[int], bool]) -> None:
        self._measure, self._is_due = measure, is_due

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.global_step == 0:
            self.on_train_batch_end(trainer, module)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if self._is_due(trainer.global_step):
            module.check_health()
            with module.stopwatch.paused(), torch.no_grad():
                module.eval()
                module.pending_metrics |= self._measure()
                module.train()
