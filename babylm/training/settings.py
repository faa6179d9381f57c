"""The settings that every kind of run has."""

from dataclasses import dataclass
from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from babylm.errors import require


@dataclass(frozen=True)
class TrainerSettings:
    max_steps: PositiveInt | None = None
    max_epochs: PositiveFloat | None = None
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: PositiveInt | Literal["auto"] = "auto"
    num_nodes: PositiveInt = 1
    precision: Literal["auto", 32, "32", "32-true", "bf16", "bf16-mixed", 16, "16", "16-mixed"] = "auto"
    compile: bool | Literal["auto"] = "auto"
    gradient_clip_val: PositiveFloat | None = 2.0
    log_every_n_steps: PositiveInt = 10

    def __post_init__(self) -> None:
        require(self.max_steps or self.max_epochs, "set trainer.max_steps or trainer.max_epochs.")


@dataclass(frozen=True)
class Interval:
    """Something that happens every so many optimizer steps, and at the last one."""

    every_steps: PositiveInt | None = None

    def is_due(self, steps_done: int, total_steps: int) -> bool:
        return steps_done == total_steps or bool(self.every_steps and steps_done % self.every_steps == 0)
