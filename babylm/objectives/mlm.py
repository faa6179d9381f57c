"""Masked language modelling: a masked position predicts its own token."""

from babylm.models.base import BIDIRECTIONAL
from babylm.objectives.base import NO_TARGET, Examples, Step, shift_left
from babylm.objectives.prediction import TokenObjective


class Mlm(TokenObjective):
    attention = BIDIRECTIONAL
    scorer = "mlm"
    uses_masking = True

    def examples(self, step: Step) -> Examples:
        return fill_masks(step, 0)


def fill_masks(step: Step, distance: int) -> Examples:
    """The position `distance` (0 or 1) before a masked token predicts it."""
    masked = step.mask(spare_first=distance > 0)
    return Examples(
        inputs=masked.inputs,
        attention_mask=step.attention_mask,
        causal=False,
        targets=shift_left(step.tokens.masked_fill(~masked.chosen, NO_TARGET), distance, NO_TARGET),
        density=step.masker.highest_share(max(step.rate, step.highest_rate)),
        was_masked=shift_left(masked.chosen, distance, False),
        showed_mask=shift_left(masked.shows_mask, distance, False),
        maskable=masked.maskable,
    )
