"""Feeds the model's accuracy back to an adaptive masker."""

from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import WandbLogger

from babylm.console import warn
from babylm.data.datamodule import TextDataModule
from babylm.training.pretraining import PretrainingModule
from babylm.training.tracking import Tracker

_LISTED_TOKENS = 20


class FeedbackCallback(lightning.Callback):
    """It does nothing for a module without an adaptive masker."""

    def on_train_batch_end(self, trainer: lightning.Trainer, module: PretrainingModule, *_: Any) -> None:
        if not (masker := module.adaptive_masker):
            return
        for outcome in module.last_step.outcomes:
            masker.observe(outcome)
        if trainer.global_step % masker.update_interval == 0:
            masker.tally = module.sum_over_ranks(masker.tally)
            masker.update(module.rates.at(trainer.global_step, module.total_steps))
            if trainer.is_global_zero:
                _show(trainer, masker.table.cpu(), module.data)

    def on_save_checkpoint(
        self, trainer: lightning.Trainer, module: PretrainingModule, checkpoint: dict[str, Any]
    ) -> None:
        if masker := module.adaptive_masker:
            checkpoint["masker"] = masker.state_dict() | {"tally": module.sum_over_ranks(masker.tally)}

    def on_load_checkpoint(
        self, trainer: lightning.Trainer, module: PretrainingModule, checkpoint: dict[str, Any]
    ) -> None:
        if masker := module.adaptive_masker:
            masker.load_state_dict(checkpoint["masker"])
            # The saved tally is the sum over all ranks, so only one takes it over.
            if not trainer.is_global_zero:
                masker.tally.zero_()


def _show(trainer: lightning.Trainer, table: torch.Tensor, data: TextDataModule) -> None:
    step, counts, decode = trainer.global_step, data.prepared.train.counts, data.loaded_tokenizer.decode
    seen = torch.tensor(counts).nonzero().flatten()
    ranked = seen[table[seen].argsort(descending=True, stable=True)].tolist()
    rows = [
        {"kind": kind, "token": decode([token]), "weight": float(table[token]), "count": int(counts[token])}
        for kind, tokens in [("hardest", ranked), ("easiest", ranked[::-1])]
        for token in tokens[:_LISTED_TOKENS]
    ]
    for logger in trainer.loggers:
        if isinstance(logger, Tracker):
            logger.log_histogram(step, "amlm/weights", table[seen].tolist())
            logger.log_table(step, "amlm/tokens", rows)
        elif isinstance(logger, WandbLogger):
            import wandb

            try:
                logger.log_metrics({"amlm/weights": wandb.Histogram(table[seen].tolist())}, step)
                logger.log_table("amlm/tokens", list(rows[0]), [list(row.values()) for row in rows], step=step)
            except Exception as error:
                warn(f"W&B did not take AMLM's weights at step {step} ({error}); the curves go on.")
