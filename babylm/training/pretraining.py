"""The LightningModule of text pretraining: a masker, an objective and a model."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from babylm.data.batch import Batch
from babylm.data.datamodule import TextDataModule
from babylm.masking.adaptive import AdaptiveMasker, Outcome
from babylm.masking.base import Masker
from babylm.masking.corruption import Corruption
from babylm.masking.noise import Noise
from babylm.masking.schedule import RateSchedule
from babylm.masking.standard import StandardMasker
from babylm.objectives.base import NO_TARGET, Examples, Objective, Scoring, Step, shift_left
from babylm.training.averaging import WeightAverage
from babylm.training.module import Optimization, StepModule

_VALIDATION_RATE = 0.15


@dataclass(frozen=True)
class Method:
    """What is learnt, and how."""

    objective: Objective
    masker: Masker
    rates: RateSchedule
    z_loss: float = 0.0
    ema_decay: float | None = None

    @property
    def is_adaptive(self) -> bool:
        return self.objective.uses_masking and isinstance(self.masker, AdaptiveMasker)


class PretrainingModule(StepModule):
    def __init__(self, model: nn.Module, method: Method, data: TextDataModule, optimization: Optimization) -> None:
        super().__init__(model, optimization)
        self.method, self.data = method, data
        self.average = WeightAverage(model, method.ema_decay)
        self.counters["words_seen"] = 0
        # Of this rank's rows in the last step, for the feedback callback.
        self.outcomes: list[Outcome] = []

    def setup(self, stage: str) -> None:
        self.prepare_masking(self.trainer.strategy.root_device)

    def prepare_masking(self, device: torch.device) -> None:
        method, prepared = self.method, self.data.prepared
        self._corruption = Corruption(prepared.vocabulary, device)
        self._weights = torch.tensor(method.objective.weights, device=device)
        self._scoring = Scoring(method.z_loss, method.is_adaptive, static_shapes=device.type == "cuda")
        method.masker.setup(torch.tensor(prepared.train.counts, device=device), method.rates.mask_ratio)

    def micro_losses(self, batch: Batch) -> Sequence[Callable[[], tuple[Tensor, Tensor]]]:
        self._rate = self.method.rates.at(batch.number, self.total_steps)
        step = self._step(batch, self.method.masker, self._rate, self.optimization.seed)
        self._examples = self.method.objective.examples(step)
        self.counters["tokens"] += batch.real_tokens
        self.counters["words_seen"] += batch.words
        self.outcomes = []
        # Every rank has the whole step, so it knows the counts without asking the others.
        counts = self._examples.counts().clamp(min=1)
        rank, ranks, rows = self.global_rank, self.trainer.world_size, len(batch.tokens)
        share = self._examples.rows(rank * rows // ranks, (rank + 1) * rows // ranks)
        return [partial(self._micro_loss, part, counts) for part in self._micro_batches(share)]

    def _micro_loss(self, examples: Examples, counts: Tensor) -> tuple[Tensor, Tensor]:
        result = self.method.objective.loss(self.model, examples, self._scoring)
        if result.outcome is not None:
            self.outcomes.append(result.outcome)
        return (result.losses * self._weights / counts).sum(), result.penalty / counts[0]

    def _step(self, batch: Batch, masker: Masker, rate: float, key: int | str) -> Step:
        noise = Noise(batch.tokens, key, batch.number)
        tokens, attention_mask = batch.tokens, batch.attention_mask
        return Step(tokens, attention_mask, batch.number, self.total_steps, rate, noise, masker, self._corruption)

    def _micro_batches(self, examples: Examples) -> Iterator[Examples]:
        settings, (rows, length) = self.data.batches, examples.inputs.shape
        size = settings.micro_batch_size or rows
        if settings.micro_batch_size and settings.seq_len_schedule:
            size = size * settings.max_seq_len // length  # shorter rows fit the same memory in larger numbers
        return (examples.rows(start, start + size) for start in range(0, rows, size))

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        assert batch.number == self.global_step
        super().training_step(batch, batch_idx)
        self.average.update(self.global_step)

    def step_metrics(self) -> dict[str, float]:
        metrics, examples = super().step_metrics(), self._examples
        if self.method.objective.uses_masking:
            metrics["mask/target"] = self._rate
        if examples.was_masked is not None and examples.maskable is not None and examples.maskable.any():
            metrics["mask/realised"] = float(examples.was_masked.sum() / examples.maskable.sum())
        if self.method.is_adaptive and isinstance(masker := self.method.masker, AdaptiveMasker):
            metrics |= {"amlm/updates": masker.updates, "amlm/spread": float(masker.table.max() / masker.table.min())}
        return metrics

    def validate(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        with self.average.applied():
            for validator in self.method.objective.validators():
                sums, counts = self.sum_over_ranks(self._validation_sums(validator)).tolist()
                means = zip(validator.metrics, sums, counts, strict=True)
                metrics |= {name: total / count for name, total, count in means if count}
        return metrics

    def _validation_sums(self, validator: Objective) -> Tensor:
        """This rank's summed losses, and what to divide them by."""
        sums = torch.zeros((2, len(validator.metrics)), dtype=torch.float64)
        for batch in self.data.validation_batches(self.global_rank, self.trainer.world_size):
            batch = self.transfer_batch_to_device(batch, self.device, 0)
            # The same masks for every strategy and every seed.
            examples = validator.examples(self._step(batch, StandardMasker(), _VALIDATION_RATE, "validation"))
            for part in self._micro_batches(examples):
                sums[0] += validator.loss(self.model, part, Scoring()).losses.cpu()
            if validator.metrics == ("valid/bits_per_byte",):
                assert batch.widths is not None
                widths = shift_left(batch.widths, 1, 0)[examples.targets != NO_TARGET]
                sums[1] += math.log(2) * int(widths.sum())
            else:
                sums[1] += examples.counts().cpu()
        return sums.to(self.device) if self.device.type == "cuda" else sums

    def exported_weights(self) -> dict[str, Tensor]:
        """A copy of the weights that users get: the averaged ones, if they are averaged."""
        with self.average.applied():
            weights = self.method.objective.exported(self.model).pretrained.state_dict()
            # Without an average these are the live tensors, which a checkpoint then stores only once.
            return {name: weight.clone() for name, weight in weights.items()} if self.method.ema_decay else weights

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["average"] = self.average.weights

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.average.weights = checkpoint["average"]
