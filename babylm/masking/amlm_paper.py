"""Adaptive masking by accuracy, as published by Edman and Fraser (2025)."""

from torch import Tensor

from babylm.masking.adaptive import AdaptiveMasker, smoothed_accuracy


class PaperAmlmMasker(AdaptiveMasker):
    def scores(self, sums: Tensor, totals: Tensor) -> Tensor:
        """How well the model knows each token, from 0 to 1."""
        return smoothed_accuracy(sums, totals)

    def next_table(self, sums: Tensor, totals: Tensor, rate: float) -> Tensor:
        table = (0.2 * self.table + 0.8 * rate * (1 - self.scores(sums, totals))).clamp(min=0.005)
        return table * rate / table.mean()
