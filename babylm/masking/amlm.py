"""Adaptive masking: a little more of the tokens that the model has lately got wrong."""

from pydantic import PositiveInt
from torch import Tensor

from babylm.errors import require
from babylm.masking.adaptive import AdaptiveMasker, smoothed_accuracy


class AmlmMasker(AdaptiveMasker):
    def __init__(self, amlm_update_interval: PositiveInt = 200, amlm_lambda: float = 0.2, rescale: bool = True) -> None:
        require(0 <= amlm_lambda <= 1, f"masking.amlm_lambda={amlm_lambda}: it lies between 0 and 1.")
        super().__init__(amlm_update_interval, rescale)
        self._lambda = amlm_lambda

    def next_table(self, sums: Tensor, totals: Tensor, rate: float) -> Tensor:
        errors = 1 - smoothed_accuracy(sums, totals)
        raw = (errors * rate / errors.mean()).clamp(0.01, 0.80)
        return self._lambda * raw + (1 - self._lambda) * rate
