"""Text pretraining as a job: builds its parts from the config and runs them in order."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

import lightning
import numpy as np
import torch
from pydantic import Field, NonNegativeFloat

from babylm.cache import fingerprint
from babylm.cli.compatibility import choose_backend, idle_settings, require_fitting_model
from babylm.cli.conclusion import print_conclusion
from babylm.cli.data import build_data_module
from babylm.config.building import build, checked, convert, target_of
from babylm.console import note, warn
from babylm.errors import require
from babylm.evaluation.results import Evaluation
from babylm.evaluation.scorer import context_length
from babylm.evaluation.scoring import check_lengths, evaluate
from babylm.evaluation.tasks import Task, load_tasks, select_tasks
from babylm.masking.adaptive import AdaptiveMasker
from babylm.masking.schedule import RateSchedule
from babylm.models.base import LanguageModel
from babylm.models.export import blueprint, materialise, write_card, write_export
from babylm.seeds import derive_seed
from babylm.tokenization.loading import load_tokenizer
from babylm.tokenization.vocabulary import Vocabulary
from babylm.training.callbacks.exporting import ExportCallback
from babylm.training.callbacks.feedback import FeedbackCallback
from babylm.training.callbacks.measuring import MeasuringCallback
from babylm.training.pretraining import Method, PretrainingModule
from babylm.training.run import Run, gather_from_ranks
from babylm.training.settings import Interval

_TOY_VOCABULARY = Vocabulary(size=8, bos_id=1, eos_id=2, pad_id=3, mask_id=4, special_ids=(0, 1, 2, 3, 4))


@dataclass(frozen=True)
class _EvaluationSettings(Interval):
    tasks: list[str] | None = None
    backend: str | None = None


def _build_method(config: dict[str, Any]) -> Method:
    masking = dict(config["masking"])
    rates = {field.name: masking.pop(field.name) for field in fields(RateSchedule)}
    masker = target_of(masking, "masking")
    if masking["amlm_update_interval"] is None or not (isinstance(masker, type) and issubclass(masker, AdaptiveMasker)):
        del masking["amlm_update_interval"]
    return Method(
        objective=build(config["objective"], "objective"),
        masker=build(masking, "masking"),
        rates=checked(RateSchedule, rates, "masking"),
        z_loss=convert(config["z_loss"], NonNegativeFloat, "z_loss"),
        ema_decay=convert(config["ema_decay"], Annotated[float, Field(gt=0, lt=1)] | None, "ema_decay"),
    )


class PretrainingJob:
    def __init__(self, config: dict[str, Any], run: Run) -> None:
        self._config, self.run = config, run
        self._method = _build_method(config)
        self._architecture = build(config["model"], "model")
        require_fitting_model(self._method.objective, self._architecture, config["choices"])
        self._evaluation = checked(_EvaluationSettings, config["evaluation"], "evaluation")
        self._backend = choose_backend(self._evaluation.backend, self._method.objective, config["choices"])
        self.data = build_data_module(config)
        # Some mistakes in a model's settings only show when it is built, and the tokenizer may take minutes.
        self._method.objective.build(self._architecture, _TOY_VOCABULARY, self.data.batches.max_seq_len)
        rows, ranks = self.data.batches.batch_size, run.placement.world_size
        require(rows >= ranks, f"data.batch_size={rows} gives no row to some of the {ranks} devices.")

    def prepare(self) -> None:
        data, trainer = self.data, self.run.trainer
        eval_data = convert(self._config["eval_data"], str | None, "eval_data") or data.corpus.eval_data
        encoding = convert(self._config["eval_encoding"], str | None, "eval_encoding")
        self._tasks: list[Task] = load_tasks(eval_data, data.cache_root, encoding=encoding) if eval_data else []
        if self._tasks and self._evaluation.tasks is not None:
            self._tasks = select_tasks(self._tasks, self._evaluation.tasks)
        steps_per_epoch = data.order.steps_per_epoch
        self._steps = trainer.max_steps or max(1, round((trainer.max_epochs or 0) * steps_per_epoch))
        self._planned_steps = self._steps
        if limit := data.budget.max_words_seen:
            self._steps = data.order.steps_within(limit, self._steps)
            require(self._steps, f"budget.max_words_seen={limit} is less than the words of one step.")
        _ = data.validation_sample
        self.tokenizer = load_tokenizer(data.prepared.tokenizer_folder)
        self.warnings = idle_settings(self._config, self._method, self.data, self._steps, bool(self._tasks))
        self.module = self._build_module()
        check_lengths(self.tokenizer, self._tasks, context_length(self._exported.pretrained))

    def train(self) -> dict[str, Any]:
        module = self.module
        self._announce()
        summary = self.run.fit(module, self.data, self.data.prepared.fingerprint, self.callbacks())
        summary |= self._facts()
        if self.run.is_first_rank:
            # Before the evaluation, which may be long: the model is there whatever becomes of it.
            facts = summary | {"config": self._config}
            write_export(self.run.folder.model, self._blueprint, module.exported_weights(), facts)
        if self._tasks:
            evaluation = self._evaluate()
            self.run.log_final(_scores(evaluation))
            summary |= _scores(evaluation) | {"evaluation": evaluation.provenance}
            if self.run.is_first_rank:
                evaluation.write(self.run.folder.evaluation)
                write_card(self.run.folder.model, summary | {"config": self._config})
        return summary

    def conclude(self, summary: dict[str, Any]) -> None:
        print_conclusion(self.run.folder, self._config, summary)

    def _build_module(self) -> PretrainingModule:
        objective, prepared, run = self._method.objective, self.data.prepared, self.run
        torch.manual_seed(derive_seed(run.seed, "initial weights"))
        model = objective.build(self._architecture, prepared.vocabulary, self.data.batches.max_seq_len)
        self._exported = objective.exported(model)
        self._blueprint = blueprint(self._exported, prepared.tokenizer_folder, objective.scorer)
        worth_compiling = run.placement.accelerator == "cuda" and self.data.packing.fills_rows
        if worth_compiling if run.trainer.compile == "auto" else run.trainer.compile:
            for part in model.modules():
                if isinstance(part, LanguageModel):
                    part.compile_body()
        return PretrainingModule(model, self._method, self.data, run.optimization(self._steps))

    def callbacks(self) -> list[lightning.Callback]:
        budget, masker = self.data.budget, self._method.masker
        callbacks: list[lightning.Callback] = []
        if self._method.is_adaptive and isinstance(masker, AdaptiveMasker):
            callbacks.append(FeedbackCallback(masker, self.run.tracker, self.tokenizer.decode))
        if self._tasks:
            callbacks.append(MeasuringCallback(lambda: _scores(self._evaluate()), self._is_evaluation_due))
        milestones = self.run.folder.milestones if budget.milestones else None
        final_words = (budget.max_words_seen or 0) if self._steps < self._planned_steps else 0
        export = ExportCallback(
            self._blueprint, lambda: self._facts() | {"config": self._config}, milestones, final_words
        )
        return [*callbacks, export]

    def _is_evaluation_due(self, steps_done: int) -> bool:
        if steps_done == 0:
            # The demo shows where it started from; on real tasks that would only cost time.
            return self._config["eval_data"] is None
        return steps_done < self._steps and self._evaluation.is_due(steps_done, self._steps)

    def _evaluate(self) -> Evaluation:
        placement = self.run.placement
        return evaluate(
            materialise(self._blueprint | {"backend": self._backend}, self.module.exported_weights()),
            self.tokenizer,
            self._backend,
            self._tasks,
            shard=(placement.rank, placement.world_size),
            gather=gather_from_ranks,
        )

    def _facts(self) -> dict[str, Any]:
        prepared, module = self.data.prepared, self.module
        return {
            "task": "text",
            "steps": module.global_step,
            "words_seen": module.counters["words_seen"],
            "parameters": sum(parameter.numel() for parameter in self._exported.parameters()),
            "corpus_words": sum(source.words for source in prepared.train.sources),
            "unigram_entropy": _entropy(prepared.train.counts),
            "data_fingerprint": prepared.fingerprint,
            "text_fingerprint": prepared.text_fingerprint,
            "valid_fingerprint": fingerprint(*(source.fingerprint for source in self.data.corpus.valid)),
            "tokenizer_fingerprint": prepared.tokenizer_fingerprint,
            "warnings": self.warnings,
        }

    def _announce(self) -> None:
        order, store, facts = self.data.order, self.data.prepared.train, self._facts()
        note(
            f"Text: {facts['corpus_words']:,} words, {len(store.tokens):,} tokens of "
            f"{self.data.prepared.vocabulary.size:,} types, {len(order.rows):,} rows ({order.rows.losses})."
        )
        shortened = ", shortened to fit budget.max_words_seen" if self._steps < self._planned_steps else ""
        note(
            f"Training {facts['parameters']:,} parameters for {self._steps:,} steps "
            f"({self._steps / order.steps_per_epoch:.2g} epochs{shortened}) in {self.run.folder.path}"
        )
        for sentence in self.warnings:
            warn(sentence)


def _scores(evaluation: Evaluation) -> dict[str, float]:
    return {f"eval/{task}": score for task, score in evaluation.scores.items()}


def _entropy(counts: np.ndarray) -> float:
    shares = counts[counts > 0] / counts.sum()
    return float(-(shares * np.log(shares)).sum())
