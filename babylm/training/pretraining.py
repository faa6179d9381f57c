"""The LightningModule of text pretraining: a masker, an objective and a model."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from babylm.corpus.sketch import sketch_of, united
from babylm.data.datamodule import TextDataModule
from babylm.data.loading import Batch
from babylm.hf.recorded import record_of
from babylm.hf.save import blueprint, require_faithful
from babylm.hf.stages import Stage
from babylm.masking.adaptive import AdaptiveMasker
from babylm.masking.base import Masker, Rate
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.masking.schedule import RateSchedule
from babylm.masking.standard import StandardMasker
from babylm.models.base import Architecture, LanguageModel, isolating
from babylm.models.cpu import has_bfloat16
from babylm.objectives.base import (
    NO_TARGET,
    Examples,
    Objective,
    Scoring,
    ScoringRule,
    Step,
    backend_of,
    build_model,
    examples_of,
    shift_left,
)
from babylm.objectives.prediction import head_and_loss
from babylm.objectives.shapes import arranged, padded
from babylm.objectives.validation import of_language, validators
from babylm.seeds import derive_seed
from babylm.tokenization.folder import whole_vocabulary
from babylm.training.averaging import WeightAverage
from babylm.training.compiling import Compiler, gains_on_cpu
from babylm.training.cuda_graph import CudaRecorder, RecordedStep, obstacle, say_eager
from babylm.training.health import Guessing
from babylm.training.inheritance import Inheritance
from babylm.training.module import StepModule
from babylm.training.optimizers.adamw import FusedAdamW
from babylm.training.settings import Optimization
from babylm.training.step import Share, StepResult

_VALIDATION_RATE = 0.15


class PretrainingModule(StepModule):
    """Making one prepares `data`, whose vocabulary the model needs."""

    def __init__(
        self,
        data: TextDataModule,
        architecture: Architecture,
        objective: Objective,
        masker: Masker,
        rates: RateSchedule,
        optimization: Optimization,
        z_loss: float = 0.0,
        ema_decay: float | None = None,
        tail_average: float | None = None,
        inheritance: Inheritance | None = None,
    ) -> None:
        inheritance = inheritance or Inheritance(Stage(str(optimization.seed), 0))
        spent = inheritance.words_seen + inheritance.ancillary_words
        self.planned_steps, steps = data.run_length(optimization.max_steps, optimization.max_epochs, spent)
        torch.manual_seed(derive_seed(optimization.seed, "initial weights"))
        vocabulary = whole_vocabulary(data.prepared.tokenizer_folder, data.prepared.train.counts.tolist())
        model, own = build_model(objective, architecture, vocabulary, data.batches.max_seq_len)
        for part in model.modules():
            if isinstance(part, LanguageModel):
                part.start_from_counts(torch.tensor(data.prepared.train.counts))
        if inheritance.start:
            inheritance.start(objective.exported(model))
        super().__init__(model, optimization, steps)
        self.inheritance = replace(inheritance, start=None)  # which holds the parent
        self.objective_parameters = own
        self.data, self.objective, self.masker, self.rates = data, objective, masker, rates
        tail_start = None if tail_average is None else steps - max(1, round(tail_average * steps))
        self.average = WeightAverage(model, ema_decay, tail_start)
        config = self.exported.pretrained.config
        lengths = (data.batches.max_seq_len, inheritance.trained_length, getattr(config, "trained_length", None))
        config.trained_length = max(filter(None, lengths))
        # A parent's config may have brought its own.
        for key in ("babylm_transform", "babylm_scorer"):
            vars(config).pop(key, None)
        if isinstance(objective.scorer, ScoringRule):
            config.babylm_scorer = record_of(objective.scorer)
        if data.language:
            config.babylm_transform = data.language.record
        self.blueprint = blueprint(self.exported, data.prepared.tokenizer_folder, backend_of(objective))
        made_up = (
            [sketch_of(texts, data.cache_root)] if data.filtered and (texts := data.filtered.further_texts) else []
        )
        self.blueprint["sketch"] = united(data.seen_text, *made_up).astype("<u8").tobytes().hex()
        self.blueprint["counts"] = data.prepared.train.counts.tolist()
        require_faithful(self.blueprint, self.exported)
        self.counters["words_seen"] = inheritance.words_seen
        self._recorded: RecordedStep | None = None
        self._marker = data.isolating_marker
        self._masking: dict[str, Any] = {}
        self._z_loss, self._validators, self.compiler = (
            z_loss,
            validators(objective) if data.validates else [],
            Compiler(),
        )

    @property
    def exported(self) -> LanguageModel:
        return self.objective.exported(self.model)

    @property
    def adaptive_masker(self) -> AdaptiveMasker | None:
        return self.masker if self.objective.uses_masking and isinstance(self.masker, AdaptiveMasker) else None

    def trained(self) -> nn.Module:
        has_own = list(self.objective_parameters.parameters())
        return nn.ModuleList([self.model, self.objective_parameters]) if has_own else self.model

    def setup(self, stage: str) -> None:
        device, prepared, compile = self.trainer.strategy.root_device, self.data.prepared, self.optimization.compile
        self._corruption = Corruption(prepared.vocabulary, device)
        self._weights = torch.tensor(self.objective.weights, device=device)
        if teachers := self.inheritance.teachers:
            teachers.setup(device, self._marker)
        self.masker.setup(torch.tensor(prepared.train.counts, device=device), self.rates.mask_ratio)
        # Documents that go through a network one by one have shapes of all kinds.
        networks = (part for part in self.model.modules() if isinstance(part, LanguageModel))
        few_shapes = self._marker is None or all(network.masks_documents for network in networks)
        if compile == "auto":
            tokens = self.total_steps * self.data.batches.tokens_per_step
            gains = device.type == "cuda" or (device.type == "cpu" and gains_on_cpu(self.model, tokens))
            compile = gains and few_shapes and self.data.packing.fills_rows
        if compile:
            self.compiler.start(self.model, self.data.cache_root, few_shapes)
        self._fixes_shapes = bool(compile) and few_shapes
        compiled = self.compiler.compiled(head_and_loss) if self._fixes_shapes else None
        self._scoring = Scoring(self._z_loss, self.adaptive_masker is not None, teachers, compiled)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.compiler.works and isinstance(optimizer := self.bare_step.optimizer, FusedAdamW):
            optimizer.speed_up(self.compiler.compiled, self.trainer.precision == "bf16-mixed" and has_bfloat16())
        if self._fixes_shapes and self.device.type == "cuda":
            self.record_steps(CudaRecorder())

    def record_steps(self, recorder: Any) -> None:
        teachers = self.inheritance.teachers
        networks = [self.trained(), *(teacher.model for teacher in (teachers.members if teachers else ()))]
        if reason := obstacle(self.trainer, networks, self.objective):
            say_eager(reason)
        else:
            self._recorded = RecordedStep(self.bare_step, self.trained(), recorder)

    def on_train_end(self) -> None:
        if self._recorded:
            self._recorded.release()  # scoring needs the memory

    @property
    def replays_steps(self) -> bool:
        return self._recorded is not None and self._recorded.works

    def micro_batches(self, batch: Batch) -> Sequence[tuple[Examples, Tensor]]:
        """Each with the counts of the whole step. Masking happens here, outside what is compiled or recorded."""
        assert batch.number == self.global_step
        if self._recorded:
            self._recorded.look_around()  # while the device is still busy with the last step
        rate = self.rates.at(batch.number, self.total_steps)
        step = self._step(batch, self.masker, rate, self.optimization.seed)
        self._examples, self._rates = examples_of(self.objective, step), step.rates_used
        if step.rates_used:
            self._masking = {"by": "masker", "shares": list(self.objective.corruption)}
            self._masking["rates"] = "by row" if isinstance(step.rates_used[0], Tensor) else "scheduled"
        elif self._examples.was_masked is not None:
            self._masking = self._masking or {"by": "objective"}
        self.counters["tokens"] += batch.real_tokens
        self.counters["words_seen"] += batch.words
        self._data_metrics = batch.metrics or {}
        # Every rank has the whole step, so it knows the counts without asking the others.
        counts = self._examples.counts()
        self.has_targets, counts = counts[0] > 0, counts.clamp(min=1)
        rank, ranks, rows = self.global_rank, self.trainer.world_size, len(batch.tokens)
        share = self._examples.rows(rank * rows // ranks, (rank + 1) * rows // ranks)
        if self._fixes_shapes and not self.data.packing.fills_rows:
            share = padded(share, self.data.batches.max_seq_len)
        parts = list(self._cut(share))
        return [(part, counts) for part in (arranged(parts) if self._fixes_shapes else parts)]

    def share(self, micro_batch: tuple[Examples, Tensor]) -> Share:
        examples, counts = micro_batch
        with self._isolating():
            result = self.compiler.run(self.objective.loss, self.model, examples, self._scoring)
        terms = {name: term / counts[0] for name, term in (result.terms or {}).items()}
        return Share((result.losses * self._weights / counts).sum(), result.penalty / counts[0], terms, result.outcome)

    def take_step(self, micro_batches: Sequence[Any]) -> StepResult:
        graph = self._recorded.prepare(micro_batches) if self._recorded else None
        if graph is None:
            return super().take_step(micro_batches)
        # There are no gradients outside the graph, so this only loads the rates, and lets Lightning count a step.
        self.optimizers().step()  # type: ignore[union-attr]
        graph.replay()
        return graph.result

    def _isolating(self) -> AbstractContextManager[None]:
        return nullcontext() if self._marker is None else isolating(self.model, self._marker)

    def _step(self, batch: Batch, masker: Masker, rate: float, key: int | str) -> Step:
        noise = Noise(batch.tokens, key, batch.number)
        step = (batch.tokens, batch.attention_mask, batch.number, self.total_steps, rate, noise, masker)
        highest_rate = max(self.rates.mask_ratio, self.rates.mask_ratio_end)
        return Step(*step, self._corruption, batch.documents, batch.word_starts, highest_rate)

    def _cut(self, examples: Examples) -> Iterator[Examples]:
        settings, (rows, length) = self.data.batches, examples.inputs.shape
        size = settings.micro_batch_size or rows
        if settings.micro_batch_size and settings.seq_len_schedule:
            size = size * settings.max_seq_len // length  # shorter rows fit the same memory in larger numbers
        return (examples.rows(start, start + size) for start in range(0, rows, size))

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss = super().training_step(batch, batch_idx)
        self.average.update(self.global_step)
        return loss

    def step_metrics(self) -> dict[str, float]:
        metrics, examples = super().step_metrics() | dict(self._data_metrics), self._examples
        if self.has_targets:
            metrics |= {
                f"train/{name}": float(self.sum_over_ranks(term)) for name, term in self.last_step.terms.items()
            }
        if self._rates:
            metrics["mask/target"] = _mean_rate(self._rates[0], examples)
        elif self._masking.get("rates") == "scheduled":  # a hybrid's causal step
            metrics["mask/target"] = self.rates.at(self.global_step - 1, self.total_steps)
        if examples.was_masked is not None and examples.maskable is not None and examples.maskable.any():
            metrics["mask/realised"] = float(examples.was_masked.sum() / examples.maskable.sum())
        if masker := self.adaptive_masker:
            metrics |= {"amlm/updates": masker.updates, "amlm/spread": float(masker.table.max() / masker.table.min())}
        return metrics

    def on_validation_epoch_start(self) -> None:
        super().on_validation_epoch_start()
        self._validating.enter_context(self.average.applied())

    def measure(self, batch: Batch) -> list[tuple[str, float, float]]:
        """Each metric's summed loss, and what to divide it by."""
        measured = []
        for objective, names, part, is_own in self._validators:
            masker, rate = (self.masker, self.rates.mask_ratio) if is_own else (StandardMasker(), _VALIDATION_RATE)
            # The same draws for every seed and every step.
            examples = examples_of(objective, self._step(batch, masker, rate, "validation"))
            with self._isolating():
                parts = self._cut(examples)
                losses = [objective.loss(part(self.model), rows, Scoring()).losses for rows in parts]
            counts = examples.counts().tolist()
            if names == ("valid/bits_per_byte",):
                assert batch.widths is not None
                counts = [math.log(2) * int(shift_left(batch.widths, 1, 0)[examples.targets != NO_TARGET].sum())]
            sums = torch.stack(losses).cpu().double().sum(dim=0).tolist()
            found = zip(names, sums, counts, strict=True)
            measured += [(of_language(name, batch.language), total, count) for name, total, count in found if name]
        return measured

    def validation_metrics(self, measured: list[list[tuple[str, float, float]]]) -> dict[str, float]:
        sums: dict[str, tuple[float, float]] = {}
        for name, total, count in (entry for batch in measured for entry in batch):
            before = sums.get(name, (0.0, 0.0))
            sums[name] = (before[0] + total, before[1] + count)
        return {name: total / count for name, (total, count) in sums.items() if count}

    def guessing(self) -> dict[str, Guessing]:
        entropy = self.data.facts()["unigram_entropy"]
        nats = Guessing(math.log(self.data.prepared.vocabulary.size), entropy)
        rows, sample = self.data.validation_sample
        factor = rows.lengths[sample].sum() / max(1, rows.read(rows.store.widths, sample).sum()) / math.log(2)
        bits = Guessing(float(nats.uniform * factor), float(entropy * factor))
        return {"valid/masked_loss": nats, "valid/bits_per_byte": bits}

    def exported_weights(self) -> dict[str, Tensor]:
        """The weights that users get: the averaged ones, if they are averaged."""
        with self.average.applied():
            weights = self.exported.pretrained.state_dict()
            # Without an average these are the live tensors, which a checkpoint then stores only once.
            return {name: weight.clone() for name, weight in weights.items()} if self.average.weights else weights

    def facts(self) -> dict[str, Any]:
        return {
            "task": "text",
            "steps": self.global_step,
            "words_seen": self.counters["words_seen"],
            "parameters": sum(parameter.numel() for parameter in self.exported.parameters()),
            "masking": self._masking,
            **self.inheritance.facts(self.counters["words_seen"], self.data.facts()),
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["average"] = self.average.weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.average.weights = checkpoint["average"]
        self._masking = checkpoint["export"]["facts"].get("masking", {})
        # An earlier release counted a teacher's words as the student's, if the parent was a milestone of the teacher.
        if lineage := checkpoint["export"]["facts"].get("lineage"):
            self.counters["words_seen"] = self.inheritance.words_seen + lineage[-1]["words_seen"]


def _mean_rate(rate: Rate, examples: Examples) -> float:
    """Rows count by their maskable tokens, as they do in mask/realised."""
    if not isinstance(rate, Tensor):
        return rate
    maskable = torch.ones_like(rate) if examples.maskable is None else examples.maskable
    return float((rate * maskable).sum() / maskable.sum().clamp(min=1))
