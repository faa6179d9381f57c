"""The joint loss: speech, its transcript through the text encoder, and parallel text."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional as F

from babylm.errors import require
from babylm.speech.batches import Batch
from babylm.speech.model import Encoded, JointModel
from babylm.speech.symbols import PAD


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
