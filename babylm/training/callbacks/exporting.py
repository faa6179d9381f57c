"""Keeps a run exportable: at the challenge's word counts, and from any checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning

from babylm.models.export import write_export

_MILLION = 1_000_000
_MILESTONES = (*range(1, 10), *range(10, 100, 10), *range(100, 1001, 100))


class ExportCallback(lightning.Callback):
    """`final_words` is the limit of exposure if the run ends within a step of it, and otherwise 0."""

    def __init__(
        self, blueprint: dict[str, Any], facts: Callable[[], dict[str, Any]], milestones: Path | None, final_words: int
    ) -> None:
        self._blueprint, self._facts = blueprint, facts
        self._milestones, self._final_words = milestones, final_words

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, _outputs: Any, batch: Any, *_: Any) -> None:
        if self._milestones is None:
            return
        words = module.counters["words_seen"]
        reached = max(words, self._final_words) if trainer.global_step == module.total_steps else words
        for millions in _MILESTONES:
            if words - batch.words < millions * _MILLION <= reached:
                module.check_health()
                if trainer.is_global_zero:
                    with module.stopwatch.paused():
                        folder = self._milestones / f"chck_{millions}M"
                        write_export(folder, self._blueprint, module.exported_weights(), self._facts())

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        weights = module.exported_weights()
        checkpoint["export"] = {"blueprint": self._blueprint, "weights": weights, "facts": self._facts()}
