"""Saves last.ckpt on an interval, and pauses the run at a signal or a time limit."""

import math
import signal
import time
from itertools import compress
from typing import Any

import lightning
import torch
import torch.distributed as distributed

from babylm.console import as_argument, note
from babylm.errors import require
from babylm.process import STOP_SIGNALS, handle_stop_signals, precedence
from babylm.training.module import StepModule
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval


class Pause(BaseException):
    """Leaves `fit` after saving. `should_stop` would validate once more, and so change the run."""

    def __init__(self, signal: int) -> None:
        self.signal = signal  # 0 at the time limit


class SavingCallback(lightning.Callback):
    """It acts between two steps, when every callback's state is final; ModelCheckpoint saves before validation.

    `seconds` limits this attempt. Lightning's Timer counts earlier ones too, so a run could never be continued.
    """

    def __init__(self, folder: RunFolder, interval: Interval, seconds: float | None = None) -> None:
        self._folder, self._interval, self._seconds = folder, interval, seconds
        self._signal = 0
        self._host_group: Any = None

    def setup(self, trainer: lightning.Trainer, module: StepModule, stage: str) -> None:
        self._data_fingerprint = module.facts()["data_fingerprint"]

    def on_train_start(self, trainer: lightning.Trainer, module: StepModule) -> None:
        self._first_step = trainer.global_step
        self._deadline = time.monotonic() + (math.inf if self._seconds is None else self._seconds)
        if trainer.world_size > 1:
            # Ranks agree on stopping over the hosts, so that a GPU need not be waited for.
            self._host_group = distributed.new_group(backend="gloo")
        handle_stop_signals(self._remember)  # in place of Lightning's handler, which exits with status 0

    def on_sanity_check_start(self, trainer: lightning.Trainer, module: StepModule) -> None:
        handle_stop_signals(self._remember)

    def _remember(self, number: int, _frame: Any) -> None:
        self._signal = max(self._signal, number, key=precedence)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C stops at once

    def on_train_batch_start(self, trainer: lightning.Trainer, module: StepModule, *_: Any) -> None:
        if trainer.global_step > self._first_step:
            due = self._interval.is_due(trainer.global_step, module.total_steps)
            self._save(trainer, module, due, time.monotonic() > self._deadline)

    def on_train_end(self, trainer: lightning.Trainer, module: StepModule) -> None:
        self._save(trainer, module, due=True, is_late=False)

    def _save(self, trainer: lightning.Trainer, module: StepModule, due: bool, is_late: bool) -> None:
        # A flag for each signal, so that all ranks hear of all.
        reasons = torch.tensor([is_late, *(self._signal == each for each in STOP_SIGNALS)], dtype=torch.int64)
        if self._host_group is not None:
            distributed.all_reduce(reasons, distributed.ReduceOp.MAX, group=self._host_group)
        is_late, *heard = reasons.tolist()
        number = int(max([0, *compress(STOP_SIGNALS, heard)], key=precedence))
        if due or number or is_late:
            module.check_health()
            with module.stopwatch.paused():
                if trainer.is_global_zero:
                    self._folder.sync_metrics()
                trainer.save_checkpoint(self._folder.checkpoint, weights_only=False)
        if number or is_late:
            note(
                f"Stopped by {signal.Signals(number).name if number else 'trainer.max_time'} and saved at step "
                f"{trainer.global_step}. To continue, run the same command with "
                f"{as_argument('run_dir', self._folder.path)}"
            )
            raise Pause(max(number, self._signal, key=precedence))  # the notice may have come while saving

    def state_dict(self) -> dict[str, Any]:
        return {"data_fingerprint": self._data_fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["data_fingerprint"] == self._data_fingerprint,
            f"the data has changed since {self._folder.path} was started (fingerprint "
            f"{state_dict['data_fingerprint']} -> {self._data_fingerprint}). Restore it, or choose another run_dir.",
        )
