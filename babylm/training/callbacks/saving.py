"""Saves last.ckpt on an interval, and when a signal asks the run to stop."""

import signal
import threading
from typing import Any

import lightning
import torch
import torch.distributed as distributed

from babylm.console import note
from babylm.errors import require
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval


class SavingCallback(lightning.Callback):
    def __init__(self, folder: RunFolder, interval: Interval, data_fingerprint: str) -> None:
        self._folder, self._interval, self._data_fingerprint = folder, interval, data_fingerprint
        self._signal = 0
        self._host_group: Any = None

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        if trainer.world_size > 1:
            # Ranks agree on stopping over the hosts, so that a GPU need not be waited for.
            self._host_group = distributed.new_group(backend="gloo")
        # This replaces Lightning's handler, which exits with status 0. It restores the originals itself.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._remember)
            signal.signal(signal.SIGINT, self._remember)

    def _remember(self, number: int, _frame: Any) -> None:
        self._signal = number
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)  # a second Ctrl-C stops at once

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        stop = self._signal_on_any_rank()
        if stop or self._interval.is_due(trainer.global_step, module.total_steps):
            module.check_health()
            with module.stopwatch.paused():
                if trainer.is_global_zero:
                    self._folder.sync_metrics()
                trainer.save_checkpoint(self._folder.checkpoint, weights_only=False)
        if stop:
            note(
                f"Stopped by {signal.Signals(stop).name} and saved at step {trainer.global_step}. "
                f"To continue, run the same command with run_dir={self._folder.path}"
            )
            raise SystemExit(128 + stop)

    def _signal_on_any_rank(self) -> int:
        if self._host_group is None:
            return self._signal
        number = torch.tensor(int(self._signal))
        distributed.all_reduce(number, distributed.ReduceOp.MAX, group=self._host_group)
        return int(number)

    def state_dict(self) -> dict[str, Any]:
        return {"data_fingerprint": self._data_fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require(
            state_dict["data_fingerprint"] == self._data_fingerprint,
            f"the data has changed since {self._folder.path} was started (fingerprint "
            f"{state_dict['data_fingerprint']} -> {self._data_fingerprint}). Restore it, or choose another run_dir.",
        )
