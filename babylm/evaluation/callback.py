"""Scores the model of a run, along the way and at its end."""

from typing import Any

import lightning

from babylm.evaluation.results import Evaluation
from babylm.evaluation.scorer import context_length
from babylm.evaluation.scoring import check_lengths, evaluate
from babylm.evaluation.tasks import Task
from babylm.models.export import materialise
from babylm.training.fitting import log_final
from babylm.training.module import gather_from_ranks
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval


class ScoringCallback(lightning.Callback):
    def __init__(self, tasks: list[Task], backend: str, interval: Interval, at_start: bool) -> None:
        self.tasks, self._backend, self._interval, self._at_start = tasks, backend, interval, at_start

    def check_lengths(self, module: Any) -> None:
        check_lengths(module.data.loaded_tokenizer, self.tasks, context_length(module.exported.pretrained))

    def on_train_start(self, trainer: Any, module: Any) -> None:
        if self.tasks and self._at_start and trainer.global_step == 0 and not trainer.fast_dev_run:
            module.figures |= _figures(self._evaluate(module))

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, *_: Any) -> None:
        step, total = trainer.global_step, module.total_steps
        if self.tasks and step < total and self._interval.is_due(step, total):
            module.check_health()
            module.record(_figures(self._evaluate(module)))

    def final_scores(self, module: Any, folder: RunFolder) -> dict[str, Any]:
        """Score the final model, log and store the result, and return its entries of the summary."""
        if not self.tasks:
            return {}
        evaluation = self._evaluate(module)
        log_final(module.trainer, folder, _figures(evaluation))
        if module.trainer.is_global_zero:
            evaluation.write(folder.evaluation)
        return {**_figures(evaluation), "evaluation": evaluation.provenance}

    def _evaluate(self, module: Any) -> Evaluation:
        with module.stopwatch.paused():
            return evaluate(
                materialise(module.blueprint | {"backend": self._backend}, module.exported_weights()),
                module.data.loaded_tokenizer,
                self._backend,
                self.tasks,
                shard=(module.global_rank, module.trainer.world_size),
                gather=gather_from_ranks,
            )


def _figures(evaluation: Evaluation) -> dict[str, float]:
    return {f"eval/{task}": score for task, score in evaluation.scores.items()}
