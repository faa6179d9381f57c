"""The LightningModule of joint speech and text training."""

import math
from collections.abc import Sequence
from itertools import chain
from typing import Any

from lightning.fabric.utilities import move_data_to_device
from torch.nn import functional as F

from babylm.cache import fingerprint
from babylm.speech.batch_plan import by_length
from babylm.speech.batches import Batch, collate
from babylm.speech.datamodule import StepBatches
from babylm.speech.loss import JointLoss, target_logits
from babylm.speech.preparation import SpeechData
from babylm.speech.scores import score
from babylm.speech.symbols import PAD
from babylm.speech.translator import Decoding, Translator
from babylm.training.health import Guessing
from babylm.training.module import StepModule
from babylm.training.settings import Optimization
from babylm.training.step import Share

_GREEDY = Decoding(beam=1)
FIGURES = ("valid/loss", "valid/wer", "valid/bleu", "valid/chrf")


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

    def step_figures(self) -> dict[str, float]:
        return super().step_figures() | {"train/speech_share": self._speech_share}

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

    def validation_figures(self, measured: list[tuple[float, int, list[str], list[str]]]) -> dict[str, float]:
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
