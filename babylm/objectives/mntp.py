"""Masked next-token prediction: the position before a masked token predicts it."""

from babylm.objectives.base import Examples, Step
from babylm.objectives.mlm import Mlm, fill_masks


class Mntp(Mlm):
    scorer = "mntp"

    def examples(self, step: Step) -> Examples:
        return fill_masks(step, 1)
