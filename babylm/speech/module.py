"""The LightningModule of joint speech and text training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from lightning.fabric.utilities import move_data_to_device
from torch import Tensor
from torch.nn import functional as F

from babylm.cache import fingerprint
from babylm.errors import require
from babylm.speech.batch_plan import by_length
from babylm.speech.batches import Batch, collate
from babylm.speech.datamodule import StepBatches
from babylm.speech.model import Encoded, JointModel
from babylm.speech.preparation import SpeechData
from babylm.speech.scores import score
from babylm.speech.translator import Decoding, Translator
from babylm.speech.vocabulary import PAD
from babylm.training.health import Guessing
from babylm.training.module import StepModule
from babylm.training.settings import Optimization
from babylm.training.step import Share

# The joint loss: speech, its transcript through the text encoder, and parallel text.


def target_logits(model: JointModel, source: Encoded, previous: Tensor, targets: Tensor) -> Tensor:
    """Logits [tokens, vocabulary] at the targets that are not padding, row after row."""
    return model.logits(model.decode(source, previous)[targets != PAD]).float()


@dataclass(frozen=True)
class JointLoss:
    label_smoothing: float = 0.1
    guide_alpha: float = 0.0
    guide_after_steps: int = 0
    text_input_cost_ratio: float = 1.0

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            require(value >= 0, f"{key}={value}: it cannot be negative.")
        require(self.label_smoothing < 1, f"label_smoothing={self.label_smoothing}: it must be below 1.")
        require(self.guide_alpha <= 1, f"guide_alpha={self.guide_alpha}: it is at most 1.")

    def __call__(self, model: JointModel, batch: Batch, step: int) -> Tensor:
        """The sum over the batch's target tokens, when `step` updates are done."""
        previous, targets = batch.previous, batch.targets
        if batch.features is None or batch.frames is None:
            logits = target_logits(model, model.encode_text(batch.sources), previous, targets)
            return self.text_input_cost_ratio * self._smoothed(logits, targets).sum()

        heard = target_logits(model, model.encode_speech(batch.features, batch.frames), previous, targets)
        speech_losses = self._smoothed(heard, targets)
        has_text = (batch.sources != PAD).any(dim=1)
        if not has_text.any():
            return speech_losses.sum()
        source = model.encode_text(batch.sources[has_text])
        read = target_logits(model, source, previous[has_text], targets[has_text])
        loss = speech_losses.sum() + self._smoothed(read, targets[has_text]).sum()
        if self.guide_alpha and step >= self.guide_after_steps:
            guided = has_text[:, None].expand_as(targets)[targets != PAD]
            guide = F.cross_entropy(heard[guided], read.detach().softmax(-1), reduction="sum")
            loss = loss + self.guide_alpha * (guide - speech_losses[guided].sum())
        return loss

    def _smoothed(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets[targets != PAD], reduction="none", label_smoothing=self.label_smoothing)


_GREEDY = Decoding(beam=1)
METRICS = ("valid/loss", "valid/wer", "valid/bleu", "valid/chrf")


def validation_batches(data: SpeechData) -> list[tuple[int, list[int]]]:
    """The number of a manifest, and some of its rows."""
    return [
        (index, dataset.rows[chosen].tolist())
        for index, dataset in enumerate(data.valid)
        for chosen in by_length(dataset.widths[dataset.rows], _GREEDY.max_tokens, _GREEDY.batch_size)
    ]


class SpeechModule(StepModule):
    def __init__(
        self, translator: Translator, loss: JointLoss, data: SpeechData, optimization: Optimization, total_steps: int
    ) -> None:
        super().__init__(translator.model, optimization, total_steps)
        self.translator, self._joint_loss, self._data = translator, loss, data
        self.fingerprint, self._speech_share = data.fingerprint, 0.0

    def setup(self, stage: str) -> None:
        if not validation_batches(self._data):
            self.trainer.limit_val_batches = 0

    def micro_batches(self, batch: StepBatches) -> Sequence[tuple[Batch, float]]:
        self.counters["tokens"] += batch.tokens
        self._speech_share = batch.speech_share
        return [(part, weight / batch.tokens) for part, weight in zip(batch.batches, batch.weights, strict=True)]

    def share(self, micro_batch: tuple[Batch, float]) -> Share:
        batch, scale = micro_batch
        return Share(scale * self._joint_loss(self.translator.model, batch, self.global_step))

    def step_metrics(self) -> dict[str, float]:
        return super().step_metrics() | {"train/speech_share": self._speech_share}

    def guessing(self) -> dict[str, Guessing]:
        # The head is the embedding, so a new model is sure of its input token, and far worse than guessing.
        uniform = Guessing(math.log(len(self._data.target.symbols)), holds_from=200)
        return {"valid/loss" if self._data.valid else "train/loss": uniform}

    def facts(self) -> dict[str, Any]:
        left_out = self._data.left_out
        return {
            "task": "speech",
            "parameters": sum(parameter.numel() for parameter in self.model.parameters()),
            "data_fingerprint": self._data.fingerprint,
            "valid_fingerprint": fingerprint(
                [part.features.folder.name for part in self._data.valid if part.features is not None],
                self._data.references,
            ),
            "left_out": left_out,
            "warnings": [f"left out: {number:,} ({reason})" for reason, number in left_out.items()],
        }

    def validation_metrics(self, measured: list[tuple[float, int, list[str], list[str]]]) -> dict[str, float]:
        """From speech alone: the plain cross-entropy per token, and the scores of greedy decoding."""
        losses, counts, hypotheses, references = zip(*measured, strict=True)
        scores = score([*chain(*hypotheses)], [*chain(*references)])
        return {"valid/loss": sum(losses) / sum(counts)} | {f"valid/{name}": scores[name] for name in scores}

    def measure(self, batch: Any) -> tuple[float, int, list[str], list[str]]:
        index, rows = batch
        dataset, model = self._data.valid[index], self.translator.model
        batch = move_data_to_device(collate([dataset.example(row) for row in rows]), self.device)
        source, targets = (
            model.encode_speech(batch.features, batch.frames),
            batch.targets[batch.targets != PAD],
        )
        logits = target_logits(model, source, batch.previous, batch.targets)
        return (
            float(F.cross_entropy(logits, targets, reduction="sum")),
            len(targets),
            self.translator.search(source, batch.tags, _GREEDY),
            [self._data.references[index][row] for row in rows],
        )
