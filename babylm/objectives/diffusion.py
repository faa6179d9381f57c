"""Masked diffusion, as in MDLM and Kosmopoulou et al. (2025): each row is masked at a rate of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from babylm.masking.standard import StandardMasker
from babylm.objectives.base import Examples, Objective, ScoringRule, Step
from babylm.objectives.mlm import Mlm, fill_masks
from babylm.objectives.prediction import Scored
from babylm.seeds import generator

# A token's weight is divided by the rate at which it was really masked, so this limit leaves the mean as it is.
_LOWEST_RATE = 1e-3


@dataclass(frozen=True)
class Bound(ScoringRule):
    """The lower bound on a text's log-probability. A draw masks k of its n tokens, and counts those n / k times."""

    draws: int = 32

    def log_probs(self, model: Any, input_ids: Tensor, scored: Tensor, mask_id: int) -> Tensor:
        count, total = scored.sum(dim=1, keepdim=True), torch.zeros(scored.shape, device=scored.device)
        for draw in range(self.draws):
            # The same for all texts, so that the sentences of a pair share their luck.
            luck = torch.from_numpy(generator("bound", draw).random(scored.shape[1])).float().to(scored.device)
            ranks = luck.where(scored, 2).argsort(dim=1).argsort(dim=1)
            chosen = ranks < (size := (count * ((draw + 0.5) / self.draws)).long() + 1)
            logits = model(input_ids=input_ids.masked_fill(chosen, mask_id)).logits[chosen]
            values = logits.log_softmax(dim=1).gather(1, input_ids[chosen][:, None])[:, 0]
            total[chosen] += values * (count / size).expand_as(chosen)[chosen]
        return total / self.draws


class Diffusion(Mlm):
    corruption = (1.0, 0.0)
    denominator = "tokens"
    draws_rates = True
    metrics = ("valid/diffusion_bound",)

    def __init__(
        self,
        schedule: Literal["linear", "cosine", "bimodal"] = "cosine",
        scoring: Literal["pseudo_likelihood", "bound"] = "pseudo_likelihood",
        draws: PositiveInt = 32,
    ) -> None:
        self.schedule, self.scorer = schedule, Bound(draws) if scoring == "bound" else "mlm"
        self._has_idle_draws = scoring != "bound" and draws != Bound.draws

    def examples(self, step: Step) -> Examples:
        # One time from each equal stretch, in a random order, since validation's rows are sorted by length.
        times = (step.noise("stretch")[:, 0].argsort() + step.noise("time")[:, 0]) / len(step.tokens)
        rates, slopes = self.rates_and_slopes(times, step)
        rates = rates.clamp(_LOWEST_RATE, 1)
        return fill_masks(step, rates=rates).attach(mask_rate=rates, loss_weight=slopes / rates)

    def rates_and_slopes(self, times: Tensor, step: Step) -> tuple[Tensor, Tensor]:
        if self.schedule == "linear":
            return times, torch.ones_like(times)
        if self.schedule == "cosine":
            return 1 - (times * math.pi / 2).cos(), math.pi / 2 * (times * math.pi / 2).sin()
        is_low, normal = step.noise("mode")[:, 0] < 0.6, torch.special.ndtri(times.clamp(1e-6, 1 - 1e-6))
        mean = torch.where(is_low, 0.12, 0.4 + 0.45 * (1 - math.exp(-step.number / step.total)))
        spread = torch.where(is_low, 0.02, 0.08)
        # The authors soften this slope by a power, so that this loss is no bound.
        return mean + spread * normal, (spread * math.sqrt(2 * math.pi) * (normal.square() / 2).exp()) ** 0.1

    def loss_terms(self, scored: Scored) -> dict[str, Tensor]:
        return {"diffusion": scored.attached["loss_weight"] * scored.cross_entropy}

    def validators(self) -> Sequence[Objective]:
        return [_EvenlyMasked("linear")]

    def idle_settings(self, batch_size: int, total_steps: int) -> list[str]:
        return ["objective.draws has no effect without objective.scoring=bound."] * self._has_idle_draws


class _EvenlyMasked(Diffusion):
    """The bound per token of text. It is the same measure whatever the schedule and the masker of training."""

    denominator = "maskable"

    def examples(self, step: Step) -> Examples:
        return super().examples(replace(step, masker=StandardMasker()))
