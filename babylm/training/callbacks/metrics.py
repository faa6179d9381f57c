"""Hands each logged step to the loggers as one row. One of them keeps metrics.jsonl."""

from typing import Any

import lightning

from babylm.console import note
from babylm.training.module import StepModule
from babylm.training.run_folder import RunFolder
from babylm.training.tracking import Tracker


class MetricsFile(Tracker):
    """The logger of every run. All that it hears of a step, also from a user's `self.log`, becomes one line."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._last_step = folder, -1
        self.heard: dict[str, Any] = {}

    def log(self, row: dict[str, Any]) -> None:
        self.heard |= {name: value for name, value in row.items() if type(value) in (int, float) and name != "epoch"}

    def go_back_to(self, step: int) -> None:
        """What was logged after a checkpoint is about to happen again."""
        kept = [row for row in self._folder.read_metrics() if row["step"] <= step] if step else []
        self._folder.rewrite_metrics(kept)
        self._last_step = kept[-1]["step"] if kept else -1

    def write(self, row: dict[str, Any]) -> None:
        if row["step"] == self._last_step:
            *earlier, last = self._folder.read_metrics()
            self._folder.rewrite_metrics([*earlier, last | row])
        else:
            self._folder.append_metrics(row)
        self._last_step = row["step"]


class MetricsCallback(lightning.Callback):
    """It acts between two steps, when validation and all other callbacks are done with the first."""

    def __init__(self, folder: RunFolder) -> None:
        self.file = MetricsFile(folder)
        self.latest: dict[str, float] = {}
        self.seconds = 0.0

    @staticmethod
    def of(trainer: lightning.Trainer) -> "MetricsCallback":
        return next(each for each in trainer.callbacks if isinstance(each, MetricsCallback))  # type: ignore[attr-defined]

    def on_train_start(self, trainer: lightning.Trainer, module: StepModule) -> None:
        if trainer.is_global_zero:
            self.file.go_back_to(trainer.global_step)
        self._first_step = trainer.global_step
        module.stopwatch.start(self.seconds)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: StepModule, *_: Any) -> None:
        self.publish(trainer, module)

    def on_train_end(self, trainer: lightning.Trainer, module: StepModule) -> None:
        self.publish(trainer, module)

    def publish(self, trainer: lightning.Trainer, module: StepModule) -> None:
        """Log what the module has recorded since the last call."""
        step, metrics, module.row = trainer.global_step, module.row, {}
        if metrics:
            metrics = {name: count for name, count in module.counters.items() if name != "tokens"} | metrics
            self.seconds = module.stopwatch.seconds
            for logger in trainer.loggers:
                logger.log_metrics(metrics, step)
                logger.save()
        measured = [f"{name} {metrics[name]:.3f}" for name in metrics if name.startswith(("valid/", "eval/"))]
        if measured and not trainer.state.finished:
            note(f"step {step}/{module.total_steps}  {'  '.join(measured)}")
        if metrics or (self.file.heard and step > self._first_step):
            row = {"step": step, **metrics, **self.file.heard} | {"step": step}
            self.file.heard = {}
            stale = ("train/",) if "train/lr" in row else ()  # a step without targets has no loss
            self.latest = {name: value for name, value in self.latest.items() if not name.startswith(stale)} | row
            if trainer.is_global_zero:
                self.file.write(row)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest, self.seconds = state_dict["latest"], state_dict["seconds"]
