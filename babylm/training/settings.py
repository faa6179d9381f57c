"""The settings that every kind of run has."""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from babylm.errors import require
from babylm.training.optimizers.recipe import OptimizerRecipe
from babylm.training.schedule import Schedule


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
