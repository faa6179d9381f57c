"""Scores the model of a run, along the way and at its end."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import lightning

from babylm.console import note
from babylm.evaluation.aoa import AoaResult
from babylm.evaluation.jobs import Job, Worker, acquisition_of, backends_of, run_jobs, too_few_for_aoa
from babylm.evaluation.loading import Location
from babylm.evaluation.milestones import find_milestones
from babylm.evaluation.passes import context_length
from babylm.evaluation.results import Conventions, Evaluation
from babylm.evaluation.score_store import ScoreStore
from babylm.evaluation.scoring import check_lengths, evaluate
from babylm.evaluation.suite import AnyTask
from babylm.evaluation.tasks import Task
from babylm.hf.save import materialise
from babylm.training.callbacks.metrics import MetricsCallback
from babylm.training.module import gather_from_ranks
from babylm.training.pretraining import PretrainingModule
from babylm.training.run_folder import RunFolder
from babylm.training.settings import Interval


class ScoringCallback(lightning.Callback):
    def __init__(self, tasks: list[AnyTask], backend: str, interval: Interval, at_start: bool, is_told: bool) -> None:
        self._is_told = is_told
        self.tasks, self._backend, self._interval, self._at_start = tasks, backend, interval, at_start

    def check_lengths(self, module: PretrainingModule) -> None:
        items = [task for task in self.tasks if isinstance(task, Task)]
        check_lengths(module.data.loaded_tokenizer, items, context_length(module.exported.pretrained))

    def on_train_start(self, trainer: Any, module: PretrainingModule) -> None:
        if self.tasks and self._at_start and trainer.global_step == 0 and not trainer.fast_dev_run:
            self._score_on_the_way(module)

    def on_train_batch_end(self, trainer: lightning.Trainer, module: PretrainingModule, *_: Any) -> None:
        step, total = trainer.global_step, module.total_steps
        if self.tasks and step < total and self._interval.is_due(step, total):
            module.check_health()
            self._score_on_the_way(module)

    def _score_on_the_way(self, module: PretrainingModule) -> None:
        module.record(_metrics(evaluation := self._evaluate(module)))
        if module.trainer.is_global_zero:
            location = Location(
                RunFolder(Path(module.trainer.default_root_dir)).model, "", f"step {module.global_step}"
            )
            ScoreStore().add_evaluation(location, evaluation, module.counters["words_seen"], by_training=True)

    def final_scores(self, module: PretrainingModule, folder: RunFolder) -> dict[str, Any]:
        """Score the final model, log and store the result, and return its entries of the summary."""
        if not self.tasks:
            return {}
        evaluation, trainer = self._evaluate(module), module.trainer
        if trainer.is_global_zero:
            location, store = Location(folder.model, folder.path.resolve().name, "main"), ScoreStore()
            for task, result in evaluation.measured:
                backend = evaluation.word_backend if task.is_of_words else self._backend
                store.once(
                    location,
                    Job(location, task, backend or "", evaluation.conventions).key,
                    partial(lambda found: found, result),
                )
            evaluation = replace(evaluation, human=[*evaluation.human, *self._acquisition(module, location, store)])
            store.add_evaluation(location, evaluation, module.counters["words_seen"], by_training=True)
            evaluation.write(folder.evaluation)
            module.record(_metrics(evaluation))
            MetricsCallback.of(trainer).publish(trainer, module)
            for logger in trainer.loggers:
                logger.finalize("success")
        return {**_metrics(evaluation), "evaluation": evaluation.provenance}

    def _acquisition(self, module: PretrainingModule, location: Location, store: ScoreStore) -> list[AoaResult]:
        if not (tasks := [task for task in self.tasks if task.kind == "aoa"]):
            return []
        milestones = find_milestones(location)
        if reason := too_few_for_aoa(len(milestones)):
            note(f"aoa is not scored: {reason}.")
            return []
        own = backends_of(milestones, location, self._backend)
        # The code in these exports is the code that has just run.
        worker = Worker(module.trainer.strategy.root_device, trust_remote_code=True)
        return acquisition_of(run_jobs([Job(each.location, tasks[0], own[each]) for each in own], store, worker))

    def _evaluate(self, module: PretrainingModule) -> Evaluation:
        """Words and regions are read left to right, if the model learns that and the user has chosen no backend."""
        by_word = "causal" if "causal" in module.objective.attention and not self._is_told else self._backend
        tokenizer, shard = module.data.loaded_tokenizer, (module.global_rank, module.trainer.world_size)
        rule = module.objective.scorer
        measured, conventions = [], Conventions(rule="" if isinstance(rule, str) or self._is_told else str(rule))
        with module.stopwatch.paused():
            for backend in dict.fromkeys([self._backend, by_word]):
                if tasks := [t for t in self.tasks if (by_word if t.is_of_words else self._backend) == backend]:
                    model = materialise(module.blueprint | {"backend": backend}, module.exported_weights())
                    measured += evaluate(
                        model, tokenizer, backend, tasks, shard=shard, gather=gather_from_ranks, conventions=conventions
                    ).measured
        return Evaluation.of(self._backend, measured, word_backend=by_word, conventions=conventions)


def _metrics(evaluation: Evaluation) -> dict[str, float]:
    return {f"eval/{task}": score for task, score in evaluation.scores.items()}
