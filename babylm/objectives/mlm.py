"""Masked language modelling: a masked position predicts its own token."""

from torch import Tensor

from babylm.models.base import BIDIRECTIONAL
from babylm.objectives.base import NO_TARGET, Examples, ScoringRule, Step, shift_left
from babylm.objectives.prediction import TokenObjective


class Mlm(TokenObjective):
    attention = BIDIRECTIONAL
    scorer: str | ScoringRule = "mlm"
    uses_masking = True

    def examples(self, step: Step) -> Examples:
        return fill_masks(step, 0)


def fill_masks(step: Step, distance: int = 0, rates: Tensor | None = None) -> Examples:
    """The position `distance` (0 or 1) before a masked token predicts it. `rates` are by row."""
    masked = step.mask(distance > 0, rates)
    return Examples(
        inputs=masked.inputs,
        attention_mask=step.attention_mask,
        causal=False,
        targets=shift_left(step.tokens.masked_fill(~masked.chosen, NO_TARGET), distance, NO_TARGET),
        density=step.masker.highest_share(max(step.rate, step.highest_rate)) if rates is None else 1.0,
        was_masked=shift_left(masked.chosen, distance, False),
        showed_mask=shift_left(masked.shows_mask, distance, False),
        maskable=masked.maskable,
        attached=dict(masked.attached),
    )
