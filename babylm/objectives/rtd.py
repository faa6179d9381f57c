"""Replaced token detection, as in ELECTRA: a generator fills the masks, and the model spots its tokens."""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from babylm.models.base import BIDIRECTIONAL, Architecture, LanguageModel
from babylm.objectives.base import NO_TARGET, Examples, Objective, Result, Scoring, Step
from babylm.objectives.mlm import fill_masks
from babylm.objectives.prediction import predict
from babylm.tokenization.vocabulary import Vocabulary


@dataclass(frozen=True, kw_only=True)
class _RtdExamples(Examples):
    originals: Tensor
    sampling_noise: Tensor

    def counts(self) -> Tensor:
        assert self.maskable is not None
        return torch.cat([super().counts(), self.maskable.sum()[None]])


class Rtd(Objective):
    attention = BIDIRECTIONAL
    scorer = "rtd"
    uses_masking = True
    metrics = ("valid/masked_loss", "valid/rtd_loss")

    def __init__(self, discriminator_weight: PositiveFloat = 50.0) -> None:
        self.weights = (1.0, discriminator_weight)

    def build(self, architecture: Architecture, vocabulary: Vocabulary, max_seq_len: int) -> nn.Module:
        generator = architecture.shrunk().build(vocabulary, max_seq_len, attention=self.attention)
        discriminator = architecture.build(vocabulary, max_seq_len, attention=self.attention, head="replaced")
        pair = nn.ModuleDict({"generator": generator, "discriminator": discriminator})
        is_special = torch.zeros(vocabulary.size, dtype=torch.bool)
        is_special[list(vocabulary.special_ids)] = True
        pair.register_buffer("is_special", is_special, persistent=False)
        return pair

    def exported(self, model: Any) -> LanguageModel:
        return model["discriminator"]

    def examples(self, step: Step) -> Examples:
        masked = vars(fill_masks(step, 0))
        return _RtdExamples(**masked, originals=step.tokens, sampling_noise=step.noise("generator"))

    def loss(self, model: Any, examples: Examples, scoring: Scoring) -> Result:
        assert isinstance(examples, _RtdExamples) and examples.maskable is not None
        generated, positions, log_probs = predict(model["generator"], examples, scoring)
        probabilities = log_probs.detach().exp().masked_fill(model.is_special, 0)
        samples = _sample(probabilities, examples.sampling_noise.flatten()[positions])
        filled = examples.originals.flatten().index_copy(0, positions, samples).view_as(examples.originals)
        filled = torch.where(examples.targets == NO_TARGET, examples.originals, filled)
        # A sample that happens to be the original token counts as original.
        labels = (filled != examples.originals).long().masked_fill(~examples.maskable, NO_TARGET)
        logits = model["discriminator"].logits(examples.for_model(None)._replace(ids=filled)).float()
        detection = functional.cross_entropy(logits, labels.flatten(), ignore_index=NO_TARGET, reduction="sum")
        return generated._replace(losses=torch.cat([generated.losses, detection[None]]))


def _sample(probabilities: Tensor, noise: Tensor) -> Tensor:
    """One token for each row, by inverting its distribution at that row's uniform number."""
    cumulative = probabilities.cumsum(dim=1)
    drawn = torch.searchsorted(cumulative, noise[:, None] * cumulative[:, -1:], right=True)
    return drawn.flatten().clamp(max=probabilities.shape[1] - 1)
