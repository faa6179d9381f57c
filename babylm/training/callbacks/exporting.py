"""Keeps a run exportable: at the challenge's word counts, from any checkpoint, and at its end."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning

from babylm.files import atomic_folder
from babylm.hf.milestones import MilestoneWriter
from babylm.hf.save import write_export
from babylm.training.pretraining import PretrainingModule
from babylm.training.run_folder import RunFolder

_MILLION = 1_000_000
_MILESTONES = (*range(1, 10), *range(10, 100, 10), *range(100, 1001, 100))


def export_model(module: PretrainingModule, folder: Path, facts: dict[str, Any]) -> None:
    """Write the weights that users get, compared with the live model while it holds them."""
    if module.trainer.is_global_zero:
        with module.average.applied():
            write_export(folder, module.blueprint, module.exported.pretrained.state_dict(), facts, module.exported)


class ExportCallback(lightning.Callback):
    def __init__(self, folder: RunFolder, config: dict[str, Any]) -> None:
        self._folder, self._config, self._writer = folder, config, MilestoneWriter()

    def on_train_start(self, trainer: lightning.Trainer, module: PretrainingModule) -> None:
        for inherited in module.inheritance.milestones if trainer.is_global_zero else ():
            if not (own := self._folder.milestones / inherited.name).exists():
                with atomic_folder(own) as draft:
                    shutil.copytree(inherited, draft, dirs_exist_ok=True)

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: PretrainingModule, _outputs: Any, batch: Any, *_: Any
    ) -> None:
        words, budget = module.counters["words_seen"], module.data.budget
        # The last step of a run that the limit of exposure has shortened stands for that limit.
        at_limit = trainer.global_step == module.total_steps < module.planned_steps
        reached = (budget.max_words_seen or 0) - module.inheritance.ancillary_words if at_limit else words
        for millions in _MILESTONES if budget.milestones else ():
            if words - batch.words < millions * _MILLION <= reached:
                module.check_health()
                with module.stopwatch.paused(), module.average.applied():
                    if trainer.is_global_zero:
                        folder, facts = self._folder.milestones / f"chck_{millions}M", {"config": self._config}
                        self._writer.write(folder, module.blueprint, module.exported, module.facts() | facts)

    def on_train_end(self, *_: Any) -> None:
        self._writer.wait()

    def on_exception(self, *_: Any) -> None:
        with suppress(Exception):  # the run is already ending with an error, which may be this one
            self._writer.wait()

    def on_save_checkpoint(
        self, trainer: lightning.Trainer, module: PretrainingModule, checkpoint: dict[str, Any]
    ) -> None:
        self._writer.wait()  # a run that continues from here will not pass the earlier milestones again
        facts = module.facts() | {"config": self._config}
        checkpoint["export"] = {"blueprint": module.blueprint, "weights": module.exported_weights(), "facts": facts}
