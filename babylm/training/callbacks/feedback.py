"""Feeds the model's accuracy back to an adaptive masker."""

from collections.abc import Callable
from typing import Any

import lightning
import torch

from babylm.masking.adaptive import AdaptiveMasker
from babylm.training.tracking import Tracker

_LISTED_TOKENS = 20


class FeedbackCallback(lightning.Callback):
    def __init__(self, masker: AdaptiveMasker, tracker: Tracker, decode: Callable[[list[int]], str]) -> None:
        self._masker, self._tracker, self._decode = masker, tracker, decode

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        for outcome in module.outcomes:
            self._masker.observe(outcome)
        step = trainer.global_step
        if step % self._masker.update_interval == 0:
            self._masker.tally = module.sum_over_ranks(self._masker.tally)
            self._masker.update(module.method.rates.at(step, module.total_steps))
            if trainer.is_global_zero:
                self._show(step, torch.tensor(module.data.prepared.train.counts))

    def _show(self, step: int, counts: torch.Tensor) -> None:
        seen, table = counts.nonzero().flatten(), self._masker.table.cpu()
        self._tracker.log_histogram(step, "amlm/weights", table[seen].tolist())
        ranked = seen[table[seen].argsort(descending=True, stable=True)].tolist()
        rows = [
            {"kind": kind, "token": self._decode([token]), "weight": float(table[token]), "count": int(counts[token])}
            for kind, tokens in [("hardest", ranked), ("easiest", ranked[::-1])]
            for token in tokens[:_LISTED_TOKENS]
        ]
        self._tracker.log_table(step, "amlm/tokens", rows)

    def on_save_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint["masker"] = self._masker.state_dict() | {"tally": module.sum_over_ranks(self._masker.tally)}

    def on_load_checkpoint(self, trainer: lightning.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        self._masker.load_state_dict(checkpoint["masker"])
        # The saved tally is the sum over all ranks, so only one takes it over.
        if not trainer.is_global_zero:
            self._masker.tally.zero_()
