"""Validates before the first step and then on an interval of optimizer steps."""

from typing import Any

import lightning
import torch

from babylm.training.settings import Interval


class ValidationCallback(lightning.Callback):
    """Lightning's own loop cannot be made to run at the last step, nor before that step is logged and saved."""

    def __init__(self, interval: Interval) -> None:
        self._interval = interval

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.global_step == 0:
            self._validate(trainer, module)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if self._interval.is_due(trainer.global_step, module.total_steps):
            self._validate(trainer, module)

    def _validate(self, trainer: lightning.Trainer, module: Any) -> None:
        module.check_health()
        with module.stopwatch.paused(), torch.no_grad(), trainer.precision_plugin.forward_context():
            module.eval()
            module.pending_metrics |= module.validate()
            module.train()
