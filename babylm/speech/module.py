"""The LightningModule of joint speech and text training."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain

from lightning.fabric.utilities import move_data_to_device
from torch import Tensor
from torch.nn import functional as F

from babylm.speech.batch_plan import by_length
from babylm.speech.batches import Batch, collate
from babylm.speech.datamodule import StepBatches
from babylm.speech.loss import JointLoss, target_logits
from babylm.speech.preparation import SpeechData
from babylm.speech.scores import score
from babylm.speech.symbols import PAD
from babylm.speech.translator import Decoding, Translator
from babylm.training.module import Optimization, StepModule
from babylm.training.run import gather_from_ranks

_GREEDY = Decoding(beam=1)


class SpeechModule(StepModule):
    # Text leaves the speech layers idle, and speech without transcripts the text layers.
    has_unused_parameters = True

    def __init__(self, translator: Translator, loss: JointLoss, data: SpeechData, optimization: Optimization) -> None:
        super().__init__(translator.model, optimization)
        self._translator, self._joint_loss, self._data = translator, loss, data
        self._speech_share = 0.0

    def micro_losses(self, batch: StepBatches) -> Sequence[Callable[[], Tensor]]:
        self.counters["tokens"] += batch.tokens
        self._speech_share = batch.speech_share
        return [
            partial(self._scaled_loss, part, weight / batch.tokens)
            for part, weight in zip(batch.batches, batch.weights, strict=True)
        ]

    def _scaled_loss(self, batch: Batch, scale: float) -> Tensor:
        return scale * self._joint_loss(self._translator.model, batch, self.global_step)

    def step_metrics(self) -> dict[str, float]:
        return super().step_metrics() | {"train/speech_share": self._speech_share}

    def validate(self) -> dict[str, float]:
        """From speech alone: the plain cross-entropy per token, and the scores of greedy decoding."""
        batches = [
            (index, dataset.rows[chosen].tolist())
            for index, dataset in enumerate(self._data.valid)
            for chosen in by_length(dataset.widths[dataset.rows], _GREEDY.max_tokens, _GREEDY.batch_size)
        ]
        if not batches:
            return {}
        mine = [self._validate_batch(*batch) for batch in batches[self.global_rank :: self.trainer.world_size]]
        losses, counts, hypotheses, references = zip(
            *(result for results in gather_from_ranks(mine) for result in results), strict=True
        )
        scores = score([*chain(*hypotheses)], [*chain(*references)])
        return {"valid/loss": sum(losses) / sum(counts)} | {f"valid/{name}": scores[name] for name in scores}

    def _validate_batch(self, index: int, rows: list[int]) -> tuple[float, int, list[str], list[str]]:
        dataset, model = self._data.valid[index], self._translator.model
        batch = move_data_to_device(collate([dataset.example(row) for row in rows]), self.device)
        source, targets = (
            model.encode_speech(batch.features, batch.frames),
            batch.targets[batch.targets != PAD],
        )
        logits = target_logits(model, source, batch.previous, batch.targets)
        return (
            float(F.cross_entropy(logits, targets, reduction="sum")),
            len(targets),
            self._translator.search(source, batch.tags, _GREEDY),
            [self._data.references[index][row] for row in rows],
        )
