"""Hands each logged step to the loggers as one row, and keeps it in metrics.jsonl."""

from typing import Any

import lightning

from babylm.console import note
from babylm.training.run_folder import RunFolder
from babylm.training.tracking import Tracker


class RowCollector(Tracker):
    """The logger of every run: it hears what any callback logs during a step."""

    def __init__(self) -> None:
        self.row: dict[str, Any] = {}

    def log(self, row: dict[str, Any]) -> None:
        self.row |= {name: value for name, value in row.items() if type(value) in (int, float) and name != "epoch"}


class MetricsCallback(lightning.Callback):
    """It acts between two steps, when validation and all other callbacks are done with the first."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.collector = folder, RowCollector()
        self.latest: dict[str, float] = {}
        self.seconds = 0.0

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        step = trainer.global_step
        if trainer.is_global_zero:
            # What was logged after the checkpoint is about to happen again.
            kept = [row for row in self._folder.read_metrics() if row["step"] <= step] if step else []
            self._folder.rewrite_metrics(kept)
        self._first_step = step
        module.stopwatch.start(self.seconds)

    def on_train_batch_start(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        step, figures, module.figures = trainer.global_step, module.figures, {}
        if figures:
            figures = {name: count for name, count in module.counters.items() if name != "tokens"} | figures
            self.seconds = module.stopwatch.seconds
            for logger in trainer.loggers:
                logger.log_metrics(figures, step)
                logger.save()
        if measured := [f"{name} {figures[name]:.3f}" for name in figures if name.startswith(("valid/", "eval/"))]:
            note(f"step {step}/{module.total_steps}  {'  '.join(measured)}")
        if figures or (self.collector.row and step > self._first_step):
            row = {"step": step, **figures, **self.collector.row} | {"step": step}
            self.collector.row = {}
            stale = ("train/",) if "train/lr" in row else ()  # a step without targets has no loss
            self.latest = {name: value for name, value in self.latest.items() if not name.startswith(stale)} | row
            if trainer.is_global_zero:
                self._folder.append_metrics(row)

    def on_train_end(self, trainer: lightning.Trainer, module: Any) -> None:
        self.on_train_batch_start(trainer, module)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest, self.seconds = state_dict["latest"], state_dict["seconds"]
