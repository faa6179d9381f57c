"""The settings that every kind of run has."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from babylm.errors import require
from babylm.training.optimizers.recipe import OptimizerRecipe

Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Schedule:
    """Linear warm-up, a cosine down to `final_ratio`, then a linear cool-down. Lengths are shares of the run.

    With the shape "flat" the rate stays at its peak instead, and the cool-down goes from there to `final_ratio`.
    """

    warmup: Share = 0.016
    cooldown: Share = 0.016
    final_ratio: Share = 0.1
    shape: Literal["cosine", "flat"] = "cosine"

    def __post_init__(self) -> None:
        require(self.warmup + self.cooldown <= 1, "schedule.warmup and schedule.cooldown add up to over 1.")

    def factor(self, step: int, total_steps: int) -> float:
        """The share of the peak rate for `step`, counted from 0. No step is wasted at a rate of zero."""
        warmup, cooldown = round(self.warmup * total_steps), round(self.cooldown * total_steps)
        if step < warmup:
            return (step + 1) / warmup
        if self.shape == "flat":
            left = min(1, (total_steps - step) / cooldown) if cooldown else 1
            return self.final_ratio + (1 - self.final_ratio) * left
        if cooldown and step >= total_steps - cooldown:
            return self.final_ratio * (total_steps - step) / cooldown
        progress = (step - warmup) / max(1, total_steps - warmup - cooldown)
        return self.final_ratio + (1 - self.final_ratio) * (1 + math.cos(math.pi * progress)) / 2


@dataclass(frozen=True)
class Interval:
    """Something that happens every so many optimizer steps, and at the last one."""

    every_steps: PositiveInt | None = None

    def is_due(self, steps_done: int, total_steps: int) -> bool:
        return steps_done == total_steps or bool(self.every_steps and steps_done % self.every_steps == 0)


@dataclass(frozen=True)
class Optimization:
    """What a module needs for its steps, with the keys of `trainer` that it handles in Lightning's place."""

    optimizer: OptimizerRecipe
    schedule: Schedule
    seed: int
    validation: Interval
    max_steps: PositiveInt | None = None
    max_epochs: PositiveFloat | None = None
    gradient_clip_val: PositiveFloat | None = None
    gradient_clip_algorithm: Literal["norm", "value"] | None = None
    compile: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        require(self.max_steps or self.max_epochs, "set trainer.max_steps or trainer.max_epochs.")
