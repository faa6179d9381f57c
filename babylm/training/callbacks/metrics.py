"""Writes each logged step once, to metrics.jsonl and to the tracker."""

from typing import Any

import lightning

from babylm.console import note
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval
from babylm.training.tracking import Tracker


class MetricsCallback(lightning.Callback):
    def __init__(self, folder: RunFolder, tracker: Tracker, interval: Interval) -> None:
        self._folder, self._tracker, self._interval = folder, tracker, interval
        self.latest: dict[str, float] = {}
        self.seconds = 0.0
        self._tokens = 0

    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        step = trainer.global_step
        if trainer.is_global_zero:
            # What was logged after the checkpoint is about to happen again.
            kept = [row for row in self._folder.read_metrics() if row["step"] <= step] if step else []
            self._folder.rewrite_metrics(kept)
        if module.pending_metrics:
            self._write(trainer, module, {})
        self._tokens = module.counters["tokens"]
        module.stopwatch.start(self.seconds)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        if module.pending_metrics or self._interval.is_due(trainer.global_step, module.total_steps):
            module.check_health()
            seconds, tokens = module.stopwatch.seconds, module.counters["tokens"]
            speed = (tokens - self._tokens) / (seconds - self.seconds)
            self.seconds, self._tokens = seconds, tokens
            self._write(trainer, module, module.step_metrics() | {"train/tokens_per_s": speed})

    def _write(self, trainer: lightning.Trainer, module: Any, metrics: dict[str, float]) -> None:
        counters = {name: count for name, count in module.counters.items() if name != "tokens"}
        row = {"step": trainer.global_step, **counters, **metrics, **module.pending_metrics}
        if module.pending_metrics:
            figures = "  ".join(f"{name} {value:.3f}" for name, value in module.pending_metrics.items())
            note(f"step {trainer.global_step}/{module.total_steps}  {figures}")
        module.pending_metrics = {}
        self.latest |= row
        if trainer.is_global_zero:
            self._folder.append_metrics(row)
            self._tracker.log(row)

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.latest, self.seconds = state_dict["latest"], state_dict["seconds"]
