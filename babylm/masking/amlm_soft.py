"""Adaptive masking by loss, as published by Edman and Fraser (2025)."""

import math

import torch
from torch import Tensor

from babylm.masking.adaptive import Outcome
from babylm.masking.amlm_paper import PaperAmlmMasker

_UNITS_PER_NAT = 2**16


class SoftAmlmMasker(PaperAmlmMasker):
    def measure(self, outcome: Outcome) -> tuple[Tensor, Tensor]:
        counted = outcome.was_masked & outcome.showed_mask
        return torch.where(counted, outcome.loss * _UNITS_PER_NAT, 0).round(), counted

    def scores(self, sums: Tensor, totals: Tensor) -> Tensor:
        losses = (sums / _UNITS_PER_NAT + math.log(len(sums))) / (totals + 1)
        lowest, highest = losses.aminmax()
        return 1 - (losses - lowest) / (highest - lowest).clamp(min=1e-9)
