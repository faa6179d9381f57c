"""Scores the model of a run, along the way and at its end."""

from dataclasses import replace
from typing import Any

import lightning

from babylm.console import note
from babylm.evaluation.loading import LoadedModel, Location
from babylm.evaluation.measuring import evaluate_final
from babylm.evaluation.milestones import find_milestones
from babylm.evaluation.results import Evaluation
from babylm.evaluation.score_cache import ScoreCache
from babylm.evaluation.scorer import context_length
from babylm.evaluation.scoring import check_lengths
from babylm.evaluation.series import keep, score_milestones, too_few_for_aoa
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.tasks import Task
from babylm.evaluation.work import Bench
from babylm.hf.save import materialise
from babylm.training.fitting import log_final
from babylm.training.module import gather_from_ranks
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval


class ScoringCallback(lightning.Callback):
    def __init__(self, tasks: list[AnyTask], backend: str, interval: Interval, at_start: bool) -> None:
        self.tasks, self._backend, self._interval, self._at_start = tasks, backend, interval, at_start

    def check_lengths(self, module: Any) -> None:
        items = [task for task in self.tasks if isinstance(task, Task)]
        check_lengths(module.data.loaded_tokenizer, items, context_length(module.exported.pretrained))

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
        if module.trainer.is_global_zero:
            location = Location(folder.model, folder.path.resolve().name, "main")
            keep(ScoreCache(folder.scores), location, evaluation)
            evaluation = replace(evaluation, human=[*evaluation.human, *self._acquisition(module, location, folder)])
            log_final(module.trainer, folder, _figures(evaluation))
            evaluation.write(folder.evaluation)
        return {**_figures(evaluation), "evaluation": evaluation.provenance}

    def _acquisition(self, module: Any, location: Location, folder: RunFolder) -> list[Any]:
        if not (tasks := [task for task in self.tasks if task.kind == "aoa"]):
            return []
        milestones = find_milestones(location)
        if reason := too_few_for_aoa(len(milestones)):
            note(f"aoa is not scored: {reason}.")
            return []
        # The code in these exports is the code that has just run.
        bench = Bench(module.trainer.strategy.root_device, trust_remote_code=True)
        return score_milestones(milestones, tasks, location, self._backend, ScoreCache(folder.scores), bench)[1]

    def _evaluate(self, module: Any) -> Evaluation:
        with module.stopwatch.paused():
            model = materialise(module.blueprint | {"backend": self._backend}, module.exported_weights())
            loaded, shard = (
                LoadedModel(model, module.data.loaded_tokenizer, self._backend),
                (module.global_rank, module.trainer.world_size),
            )
            return evaluate_final(loaded, self.tasks, shard=shard, gather=gather_from_ranks)


def _figures(evaluation: Evaluation) -> dict[str, float]:
    return {f"eval/{task}": score for task, score in evaluation.scores.items()}
