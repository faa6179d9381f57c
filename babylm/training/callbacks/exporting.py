"""Keeps a run exportable: at the challenge's word counts, from any checkpoint, and at its end."""

import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import lightning

from babylm.console import caution
from babylm.data.loading import Batch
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


def _reached(module: PretrainingModule, batch: Batch) -> list[str]:
    """The milestones of the step that has just ended. The challenge's are named in millions, others by the word."""
    words, budget, step = module.counters["words_seen"], module.data.budget, module.global_step
    if budget.milestones == "log":
        # By steps, so that seeds, whose steps have slightly different words, get the same milestones.
        return [f"chck_{words}"] * (step.bit_count() == 1)
    # If the limit of exposure ends a run just short of a milestone, the last step is saved as that milestone.
    at_limit = step == module.total_steps < module.planned_steps
    reached = (budget.max_words_seen or 0) - module.inheritance.ancillary_words if at_limit else words
    counts = [millions * _MILLION for millions in _MILESTONES] if budget.milestones is True else budget.milestones or []
    passed = [count for count in counts if words - batch.words < count <= reached]
    return list(
        dict.fromkeys(f"chck_{words}" if count % _MILLION else f"chck_{count // _MILLION}M" for count in passed)
    )


class ExportCallback(lightning.Callback):
    def __init__(self, folder: RunFolder, config: dict[str, Any]) -> None:
        self._folder, self._config, self._writer = folder, config, MilestoneWriter()

    def on_train_start(self, trainer: lightning.Trainer, module: PretrainingModule) -> None:
        for inherited in module.inheritance.milestones if trainer.is_global_zero else ():
            if not (own := self._folder.milestones / inherited.name).exists():
                with atomic_folder(own) as draft:
                    shutil.copytree(inherited, draft, dirs_exist_ok=True)
        asked = module.data.budget.milestones
        if trainer.global_step == 0 and (asked == "log" or (isinstance(asked, list) and 0 in asked)):
            self._export(module, f"chck_{module.counters['words_seen']}")

    def on_train_batch_end(
        self, trainer: lightning.Trainer, module: PretrainingModule, _outputs: Any, batch: Batch, *_: Any
    ) -> None:
        for name in _reached(module, batch):
            module.check_health()
            self._export(module, name)

    def _export(self, module: PretrainingModule, name: str) -> None:
        with module.stopwatch.paused(), module.average.applied():
            if module.trainer.is_global_zero:
                facts = module.facts() | {"config": self._config}
                self._writer.write(self._folder.milestones / name, module.blueprint, module.exported, facts)

    def on_train_end(self, trainer: lightning.Trainer, module: PretrainingModule) -> None:
        self._writer.wait()
        asked, words = module.data.budget.milestones, module.counters["words_seen"]
        if isinstance(asked, list) and (beyond := [f"{count:,}" for count in asked if count > words]):
            caution(f"budget.milestones: the run ends at {words:,} words, and so has none at {', '.join(beyond)}.")

    def on_exception(self, *_: Any) -> None:
        with suppress(Exception):  # the run is already ending with an error, which may be this one
            self._writer.wait()

    def on_save_checkpoint(
        self, trainer: lightning.Trainer, module: PretrainingModule, checkpoint: dict[str, Any]
    ) -> None:
        self._writer.wait()  # a run that continues from here will not pass the earlier milestones again
        facts = module.facts() | {"config": self._config}
        checkpoint["export"] = {"blueprint": module.blueprint, "weights": module.exported_weights(), "facts": facts}
