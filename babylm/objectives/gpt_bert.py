"""GPT-BERT (Charpentier and Samuel 2024): one model learns masked and causal next-token prediction."""

from typing import Literal

import torch
from pydantic import PositiveInt

from babylm.models.base import BIDIRECTIONAL, CAUSAL
from babylm.objectives.base import Examples, Step
from babylm.objectives.clm import Clm
from babylm.objectives.mntp import Mntp


class GptBertObjective(Mntp):
    attention = CAUSAL | BIDIRECTIONAL

    def __init__(self, mntp_ratio: PositiveInt = 15, mix: Literal["batches", "rows"] = "batches") -> None:
        self._cycle, self._mix = mntp_ratio + 1, mix

    def examples(self, step: Step) -> Examples:
        if self._mix == "rows":
            return self._mixed_rows(step)
        return Clm().examples(step) if (step.number + 1) % self._cycle == 0 else super().examples(step)

    def _mixed_rows(self, step: Step) -> Examples:
        masked, plain, rows = super().examples(step), Clm().examples(step), len(step.tokens)
        assert masked.was_masked is not None and masked.maskable is not None
        # The count runs on from step to step, so that the ratio holds for any batch size.
        causal = (torch.arange(rows, device=step.tokens.device) + step.number * rows + 1) % self._cycle == 0
        column = causal[:, None]
        return Examples(
            inputs=torch.where(column, plain.inputs, masked.inputs),
            attention_mask=step.attention_mask,
            causal=causal,
            targets=torch.where(column, plain.targets, masked.targets),
            density=masked.density,
            dense_when_causal=True,
            was_masked=masked.was_masked & ~column,
            showed_mask=masked.showed_mask,
            maskable=masked.maskable & ~column,
            attached=masked.attached,
        )

    def idle_settings(self, batch_size: int, total_steps: int) -> list[str]:
        ratio = f"objective.mntp_ratio={self._cycle - 1}"
        if self._mix == "rows" and batch_size < self._cycle:
            return [f"with {ratio}, not every batch of {batch_size} rows holds a causal one."]
        if self._mix == "batches" and total_steps < self._cycle:
            return [f"with {ratio}, a run of {total_steps} steps has no causal step."]
        return []
