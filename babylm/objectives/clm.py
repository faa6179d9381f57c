"""Causal language modelling: each position predicts the next token."""

from babylm.models.base import CAUSAL
from babylm.objectives.base import NO_TARGET, Examples, Step, shift_left
from babylm.objectives.prediction import TokenObjective


class Clm(TokenObjective):
    attention = CAUSAL
    scorer = "causal"
    uses_masking = False
    metrics = ("valid/bits_per_byte",)

    def examples(self, step: Step) -> Examples:
        return look_ahead(step, 1)


def look_ahead(step: Step, distance: int) -> Examples:
    targets = shift_left(step.tokens_or_no_target(), distance, NO_TARGET)
    if step.documents is not None:
        targets = targets.masked_fill(shift_left(step.documents, distance, 0) != step.documents, NO_TARGET)
    return Examples(step.tokens, step.attention_mask, causal=True, targets=targets)
